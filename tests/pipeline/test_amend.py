import shutil
import signal

import pytest

import omicfreeze
from omicfreeze.pipeline import run
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.protocol import Design, Protocol
from omicfreeze.store.ledger import read_ledger
from tests.studies import QUICK_DESIGN, append_text, get_finding_codes, replace_text, write_study

pytestmark = pytest.mark.usefixtures("shared_worker")

SLOW_METHOD = """import time
class Slow:
    def fit(self, layers, y, context): time.sleep(0.3)
    def predict(self, layers): return [0.5] * len(layers["rna"])
"""


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory, shared_worker):
    study = write_study(tmp_path_factory.mktemp("study"), keys='batch = "site"\nanalyses = ["leave_batch_out"]')
    omicfreeze.freeze(study)
    omicfreeze.run(study, jobs=1)
    return study


@pytest.fixture
def study(finished_study, tmp_path):
    return shutil.copytree(finished_study, tmp_path / "copy")


@pytest.fixture
def changed_defaults(monkeypatch):
    """Simulate a release with other protocol defaults."""
    validate = Protocol.model_validate
    defaults = {Design: {"time_limit": 60.0}, CohortSpec: {"require": "all"}, Layer: {"duplicates": "mean"}}

    def validate_with_new_defaults(document):
        protocol = validate(document)
        cohort = protocol.cohorts["main"]
        for record in (protocol.design, cohort, *cohort.layers.values()):
            vars(record).update(defaults[type(record)])
        return protocol

    monkeypatch.setattr(Protocol, "model_validate", validate_with_new_defaults)


def test_a_later_change_of_defaults_needs_no_amendment(study, changed_defaults):
    assert omicfreeze.check(study).manifest.protocol.design.time_limit == 60
    assert omicfreeze.verify(study).findings == ()
    assert not omicfreeze.run(study).fresh


def test_a_removed_key_does_not_keep_its_frozen_value(study):
    replace_text(study / "protocol.toml", "repeats = 2\n", "")
    assert "drift.protocol" in {finding.code for finding in omicfreeze.verify(study).findings}
    with pytest.raises(omicfreeze.IntegrityError, match="repeats changed from 2 to 3"):
        omicfreeze.run(study)


def test_an_edited_comment_can_be_recorded(study):
    append_text(study / "protocol.toml", "# Published.\n")
    assert [finding.code for finding in omicfreeze.verify(study).findings] == ["protocol.changed"]
    omicfreeze.amend(study, "A comment")
    assert "only in its comments" in read_ledger(study)[-1].changes[0]
    assert omicfreeze.verify(study).findings == ()


def test_only_intact_results_move_to_the_history(study):
    replace_text(study / "protocol.toml", "seed = 7", "seed = 8")
    append_text(study / "results/metrics.csv", "\n")
    with pytest.raises(omicfreeze.IntegrityError) as raised:
        omicfreeze.amend(study, "Another seed")
    assert get_finding_codes(raised) == {"file.changed"}
    shutil.rmtree(study / "results")
    omicfreeze.amend(study, "Another seed")
    assert len(list(study.glob("history/*/results/metrics.csv"))) == 1
    assert omicfreeze.verify(study).findings == ()


def test_a_longer_time_limit_retries_the_failed_fits_of_an_unfinished_run(tmp_path, monkeypatch):
    design = QUICK_DESIGN.replace("folds = 3\nrepeats = 2", "folds = 2\nrepeats = 1").replace("tions = 2", "tions = 0")
    extra_toml = '[methods.slow]\nfile = "slow.py"\nobject = "Slow"\n'
    write_study(tmp_path, methods='["slow"]', design=f"{design}time_limit = 0.1\n", extra_toml=extra_toml)
    (tmp_path / "slow.py").write_text(SLOW_METHOD)
    omicfreeze.freeze(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(run, "_seal_run", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt):
            omicfreeze.run(tmp_path, jobs=1)
    assert all(b"method.timeout" in path.read_bytes() for path in tmp_path.glob("run/units/*"))
    replace_text(tmp_path / "protocol.toml", "time_limit = 0.1", "time_limit = 100")
    omicfreeze.amend(tmp_path, "The limit was too short")
    assert omicfreeze.run(tmp_path, jobs=1).failed_fits == 0
