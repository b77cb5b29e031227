"""The public form of a manifest, and the files that each kind of archive may contain.

Any digest of private data lets someone who holds the sample ids test a guess of the outcomes, and so would a freeze id
that depended on the data alone. The stored manifest therefore holds one salted commitment in their place.
`conceal_manifest` is part of format 3: `verify` applies it again.
"""

import secrets
from pathlib import PurePosixPath, PureWindowsPath

from omicfreeze.errors import make_integrity_error
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.manifest import FILE_PREFIX, FrozenCohort, Manifest, MethodSpec, Opening
from omicfreeze.schemas.portable import NO_URLS, map_sources
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.store.filesystem import hash_bytes
from omicfreeze.store.layout import MANIFEST_FILE, METHOD_FILES_PREFIX, OPENING_FILE, PROTOCOL_FILE, get_partition_file

SOURCE_CODE_SUFFIXES = frozenset({".awk", ".c", ".cpp", ".h", ".jl", ".js", ".m", ".pl", ".py", ".r", ".sh", ".stan"})
PARAMETERS_PIN = f"parameters:{PROTOCOL_FILE}"
"""The key in `MethodSpec.code` for the digest of parameters that the manifest holds only in redacted form."""
WITHHELD = "withheld"
WITHHELD_ID = "0" * 64


def is_published(protocol: Protocol, file_name: str) -> bool:
    """Return whether an archive may hold `file_name`, a file of a plug-in method."""
    declared = (name for method in protocol.methods.values() for name in (method.file, *method.publish) if name)
    is_declared = file_name in (PureWindowsPath(name).as_posix() for name in declared)
    return is_declared or PurePosixPath(file_name).suffix.lower() in SOURCE_CODE_SUFFIXES


def list_withheld_files(manifest: Manifest) -> list[str]:
    """Return the data files of plug-in methods that no archive holds."""
    copies = (name for name in manifest.files if name.startswith(METHOD_FILES_PREFIX))
    return [name for name in copies if not is_published(manifest.protocol, name.removeprefix(METHOD_FILES_PREFIX))]


def list_deposited_cohorts(manifest: Manifest) -> list[str]:
    """Return the cohorts whose outer partitions a deposit holds. Before format 3, that was all of them."""
    return [name for name in manifest.supervised_cohorts if manifest.format < 3 or manifest.protocol.is_public(name)]


def list_deposited_files(manifest: Manifest) -> list[str]:
    """Return the files of `freeze/` that a deposit holds. Before format 3, no method file was withheld."""
    partitions = {get_partition_file(cohort, "outer") for cohort in list_deposited_cohorts(manifest)}
    withheld = () if manifest.format < 3 else list_withheld_files(manifest)
    return [
        name
        for name in manifest.files
        if name in partitions or (name.startswith(METHOD_FILES_PREFIX) and name not in withheld)
    ]


def generate_salt() -> str:
    return secrets.token_hex(32)


def serialize_manifest(manifest: Manifest, salt: str) -> dict[str, bytes]:
    """Return the files that store the complete `manifest`. Without private data there is no opening, and no salt."""
    if not _has_private_data(manifest):
        return {MANIFEST_FILE: manifest.to_canonical_json()}
    opening = Opening(salt=salt, manifest=manifest).to_canonical_json()
    concealed = conceal_manifest(manifest, hash_bytes(opening))
    return {OPENING_FILE: opening, MANIFEST_FILE: concealed.to_canonical_json()}


def open_manifest(stored: Manifest, opening: Opening, opening_digest: str) -> Manifest:
    """Return the complete manifest, if it is the one that `stored` commits to and states."""
    if opening_digest != stored.opening:
        raise make_integrity_error(
            "file.changed", "has changed since it was sealed. Restore it from a copy.", OPENING_FILE
        )
    if conceal_manifest(opening.manifest, opening_digest) != stored:
        raise make_integrity_error("manifest.opening", f"does not match {MANIFEST_FILE}.", OPENING_FILE)
    return opening.manifest


def conceal_manifest(manifest: Manifest, opening_digest: str) -> Manifest:
    """Return `manifest` without the digests, sizes, URLs, class counts and notes of private data."""
    protocol = manifest.protocol
    cohorts = {}
    for name, cohort in manifest.cohorts.items():
        cohort = cohort.model_copy(update={"methods": tuple(_conceal_method(protocol, m) for m in cohort.methods)})
        cohorts[name] = _conceal_cohort(cohort) if protocol.is_private(name) else cohort
    mechanisms = {}
    for name, analysis in manifest.mechanisms.items():
        sources = {} if protocol.mechanisms[name].reads_participant_data else analysis.sources
        mechanisms[name] = analysis.model_copy(update={"sources": sources, "notes": ()})
    return manifest.model_copy(
        update={
            "protocol": map_sources(protocol, _conceal_source),
            "cohorts": cohorts,
            "mechanisms": mechanisms,
            "files": {name: manifest.files[name] for name in list_deposited_files(manifest)},
            "amends": WITHHELD_ID if manifest.withholds_amends else manifest.amends,
            "opening": opening_digest,
        }
    )


def _has_private_data(manifest: Manifest) -> bool:
    protocol = manifest.protocol
    methods = (method for cohort in manifest.cohorts.values() for method in cohort.methods)
    return (
        manifest.withholds_amends
        or any(map(protocol.is_private, protocol.cohorts))
        or any(spec.reads_participant_data for spec in protocol.mechanisms.values())
        or any(_conceal_method(protocol, method) != method for method in methods)
        or bool(list_withheld_files(manifest))
    )


def _conceal_source(source: Source, is_private: bool) -> Source:
    locators = {**NO_URLS, "sha256": None, "size": None}
    path = source.path or source.name or WITHHELD
    return source.model_copy(update={"path": path, **locators}) if is_private else source


def _conceal_method(protocol: Protocol, method: MethodSpec) -> MethodSpec:
    withheld = [
        key
        for key in method.code
        if key == PARAMETERS_PIN
        or (key.startswith(FILE_PREFIX) and not is_published(protocol, key.removeprefix(FILE_PREFIX)))
    ]
    return method.model_copy(update={"code": method.code | dict.fromkeys(withheld, WITHHELD)})


def _conceal_cohort(cohort: FrozenCohort) -> FrozenCohort:
    summary = cohort.summary
    concealed = {
        **dict.fromkeys(("class_samples", "class_groups", "flow", "notes"), ()),
        "sources": {},
        "layers": {name: layer.model_copy(update={"digest": None}) for name, layer in summary.layers.items()},
        "transport": {name: t.model_copy(update={"training_digest": None}) for name, t in summary.transport.items()},
    }
    return cohort.model_copy(
        update={"summary": summary.model_copy(update=concealed), "identity": None, "features": None}
    )
