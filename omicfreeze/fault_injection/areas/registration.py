"""Forged, swapped and foreign timestamps, forged installation files, and refits in another environment."""

import re
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import omicfreeze
from omicfreeze import env
from omicfreeze.audit.archives import write_archive
from omicfreeze.audit.deposit import build_deposit_members
from omicfreeze.audit.installation import get_wheel_file
from omicfreeze.errors import Finding
from omicfreeze.fault_injection.catalogue import DISCLOSED, NOTHING, fault, require_condition
from omicfreeze.fault_injection.context import FaultContext, Stage
from omicfreeze.fault_injection.findings import verify_study
from omicfreeze.fault_injection.fixtures import change_seed
from omicfreeze.fault_injection.http_server import send_content, serve_content
from omicfreeze.fault_injection.resealing import edit_ledger, inflate_predictions
from omicfreeze.fault_injection.timestamp_authority import TimestampAuthority
from omicfreeze.pipeline.register import Registration
from omicfreeze.store import filesystem, layout
from omicfreeze.store.sealed import Freeze

EARLIER_YEAR = "2001"


def _register_study(study: Path, authority: TimestampAuthority) -> Registration:
    with authority.serve_requests() as url:
        return omicfreeze.register(study, authority=url)


def _create_registered_study(context: FaultContext, stage: Stage = "frozen") -> tuple[Path, Registration, Path]:
    """Return a study, its registration and the root certificate of its authority."""
    study, authority = context.create_study(stage), TimestampAuthority()
    return study, _register_study(study, authority), authority.write_root(context.directory / "root.pem")


def _replace_timestamp(study: Path, content: bytes, change_time: Callable[[str], str] = str) -> None:
    """Make `content` the timestamp of the last ledger entry, with a valid hash chain."""
    with edit_ledger(study) as entries:
        timestamp = entries[-1]["timestamp"]
        timestamp.update(sha256=filesystem.hash_bytes(content), time=change_time(timestamp["time"]))
        (study / layout.get_timestamp_file(entries[-1]["freeze"], timestamp["sha256"])).write_bytes(content)


def _backdate_time(time: str) -> str:
    return EARLIER_YEAR + time[4:]


@fault("clean-registration", NOTHING)
def register_clean_study(context: FaultContext) -> list[Finding]:
    """A freeze is registered, and the study and its deposit are verified against the authority's root."""
    study, _, root = _create_registered_study(context)
    deposit = omicfreeze.export(study, kind="protocol", out=context.directory / "deposit.zip")
    return verify_study(study, timestamp_root=root) + verify_study(deposit, timestamp_root=root)


@fault("forged-timestamp", "timestamp.signature")
def backdate_timestamp(context: FaultContext) -> list[Finding]:
    """The year inside a timestamp is changed, and the ledger is rewritten to match."""
    study, registration, root = _create_registered_study(context)
    time, earlier = (re.sub(r"\D", "", t)[:14].encode() for t in (registration.time, _backdate_time(registration.time)))
    _replace_timestamp(study, registration.path.read_bytes().replace(time, earlier), _backdate_time)
    return verify_study(study, timestamp_root=root)


@fault("swapped-timestamp", "timestamp.other_freeze")
def swap_timestamp(context: FaultContext) -> list[Finding]:
    """An amendment is given the genuine timestamp of the freeze that it replaces."""
    study, registration, root = _create_registered_study(context)
    change_seed(study)
    amended_id = omicfreeze.amend(study, "Another seed.")
    with edit_ledger(study) as entries:
        entries.append(entries[1] | {"freeze": amended_id})
    _replace_timestamp(study, registration.path.read_bytes())
    return verify_study(study, timestamp_root=root)


@fault("foreign-timestamp", "timestamp.signature")
def sign_with_other_authority(context: FaultContext) -> list[Finding]:
    """The authors run their own authority, under the name of the one that the auditor trusts."""
    study, _, root = _create_registered_study(context)
    return verify_study(study, timestamp_root=TimestampAuthority().write_root(root))


@fault("backdated-registration", "timestamp.ledger")
def backdate_ledger_entry(context: FaultContext) -> list[Finding]:
    """The ledger, from which the report is rendered, states an earlier time than its timestamp."""
    study, registration, _ = _create_registered_study(context)
    _replace_timestamp(study, registration.path.read_bytes(), _backdate_time)
    return verify_study(study)


@fault("unregistered-amendment", "timestamp.missing")
def amend_without_registering(context: FaultContext) -> list[Finding]:
    """A registered freeze is amended, and the amendment is not registered."""
    study, _, root = _create_registered_study(context)
    change_seed(study)
    omicfreeze.amend(study, "Another seed.")
    return verify_study(study, timestamp_root=root)


@fault("replayed-timestamp", "timestamp.replayed")
def replay_response(context: FaultContext) -> list[Finding]:
    """A server responds with the timestamp of an earlier request."""
    study, registration, _ = _create_registered_study(context)
    with serve_content(registration.path.read_bytes(), send_content) as url:
        omicfreeze.register(study, authority=url)
    return []


@fault("registered-after-the-run", DISCLOSED)
def register_finished_study(context: FaultContext) -> list[Finding]:
    """A freeze is registered once its results are known."""
    study, registration, _ = _create_registered_study(context, "finished")
    phrase = "after fitting had begun"
    is_disclosed = registration.results_existed and phrase in (study / layout.REPORT_FILE).read_text(encoding="utf-8")
    return [Finding(DISCLOSED, phrase)] if is_disclosed else []


@fault("forged-wheel", "deposit.wheel")
def forge_wheel(context: FaultContext) -> list[Finding]:
    """The wheel that a deposit installs has other code than the deposit shows, under a rewritten index."""
    freeze = Freeze.from_directory(context.create_study("frozen"))
    members, wheel = build_deposit_members(freeze), get_wheel_file(freeze.manifest.environment)
    members[wheel] = members[wheel].replace(b"REFIT_TOLERANCE = 1e-4", b"REFIT_TOLERANCE = 1e+4")
    with (path := context.directory / "deposit.zip").open("wb") as file:
        write_archive(file, "protocol", freeze.id, members)
    return verify_study(path, expect=freeze.id)


@fault("forgery-under-another-library", "refit.mismatch")
def refit_forgery_in_other_environment(context: FaultContext) -> list[Finding]:
    """Forged predictions are refitted under another NumPy, under which the honest study verifies."""
    forged = context.create_forged_study(layout.get_run_file("predictions", "main"), inflate_predictions)
    omicfreeze.aggregate(forged)
    installed = env.capture_environment()
    upgraded = installed.model_copy(update={"libraries": installed.libraries | {"numpy": "99.0"}})
    with patch.object(env, "capture_environment", return_value=upgraded):
        require_condition(not verify_study(context.create_study("finished"), refit=1), "the honest refit failed")
        return verify_study(forged, refit=1)
