"""The public Python API: one function per command, and the types that they return and raise.

Every expected error is an `OmicfreezeError`. Any function raises `MachineError` for a full disk or a lack of memory,
and so does a command that finds the study locked by another. Implementations are imported on first use, so that
`verify` loads no model code and `--help` no NumPy.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from omicfreeze.errors import Finding, InputError, IntegrityError, MachineError, OmicfreezeError, convert_system_errors
from omicfreeze.store.filesystem import PathLike

if TYPE_CHECKING:
    from omicfreeze.aggregation.power import DetectableDifference
    from omicfreeze.audit.verification import Verification
    from omicfreeze.comparators.plugins.contract import check_method
    from omicfreeze.drafting.frames import create
    from omicfreeze.pipeline.aggregate import Results
    from omicfreeze.pipeline.check import Checked
    from omicfreeze.pipeline.fit import Fitted
    from omicfreeze.pipeline.predict import LayerInput, Predictions
    from omicfreeze.pipeline.register import Registration
    from omicfreeze.registry.fetching import Fetcher

__all__ = ["aggregate", "amend", "check", "demo", "export", "freeze", "init", "power", "run", "suite", "verify"]
__all__ += ["Checked", "DetectableDifference", "Finding", "Results", "Verification", "check_method", "create"]
__all__ += ["Fitted", "Predictions", "fit", "predict"]
__all__ += ["Registration", "register"]
__all__ += ["InputError", "IntegrityError", "MachineError", "OmicfreezeError"]

_LAZY_EXPORTS = {
    "Checked": "pipeline.check",
    "DetectableDifference": "aggregation.power",
    "Fitted": "pipeline.fit",
    "Predictions": "pipeline.predict",
    "Registration": "pipeline.register",
    "Results": "pipeline.aggregate",
    "Verification": "audit.verification",
    "check_method": "comparators.plugins.contract",
    "create": "drafting.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"omicfreeze.{_LAZY_EXPORTS[name]}:{name}")


def _to_optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _make_fetcher(study: Path, mirror: PathLike | None, progress: bool) -> Fetcher:
    from omicfreeze.registry.fetching import Fetcher

    return Fetcher(study, _to_optional_path(mirror), progress)


@convert_system_errors()
def demo(study: PathLike = "demo", *, jobs: int | None = None, progress: bool = False) -> Results:
    """Create, freeze and run a small synthetic study, offline.

    Parameters
    ----------
    study : path-like, default "demo"
        The directory to create the study in.
    jobs : int, optional
        The number of worker processes. The default is one per core, as memory allows.
    progress : bool, default False
        Whether to show a progress bar on standard error.

    Returns
    -------
    Results
        The result tables and the path of the report.

    Raises
    ------
    InputError
        If a file of the demo exists in `study` with other content. No file is overwritten.
    """
    from omicfreeze.pipeline.demo import write_demo

    write_demo(Path(study))
    freeze(study)
    return run(study, jobs=jobs, progress=progress)


@convert_system_errors()
def init(study: PathLike, *, outcome: str | None = None, group: str | None = None, task: str | None = None) -> Path:
    """Draft `protocol.toml` from the tables in a directory. A key that the data cannot settle is left for you to set.

    Parameters
    ----------
    study : path-like
        A directory with a sample table and one table per layer.
    outcome : str, optional
        The outcome column. For survival, ``"TIME,EVENT"`` or ``"TIME,CENSORING_TIME,EVENT"``. By default, the draft
        lists the candidates.
    group : str, optional
        The column whose value samples share if they must stay in one fold. The id column, or ``"@row"``, declares
        that all samples are independent. By default, the draft lists the candidates.
    task : {"binary", "multiclass", "regression", "survival"}, optional
        The type of `outcome`. It is required only if the column could be of several types.

    Returns
    -------
    Path
        The new protocol file. Its comments name each unused file, with the reason.

    Raises
    ------
    InputError
        If `study` already has a protocol or has no usable tables, no sample table has the column `outcome` or `group`,
        or `outcome` is ambiguous.
    """
    from omicfreeze.pipeline.init import init_study

    return init_study(Path(study), outcome=outcome, group=group, task=task)[0]


@convert_system_errors()
def suite(study: PathLike, *, name: str = "reference") -> Path:
    """Write the protocol of a packaged benchmark suite. Nothing is downloaded.

    Parameters
    ----------
    study : path-like
        The directory to write `protocol.toml` to. It is created if necessary.
    name : {"reference", "open"}
        The suite. The protocol gives the licence and citation of each cohort's data.

    Returns
    -------
    Path
        The new protocol file.

    Raises
    ------
    InputError
        If `study` already has a protocol, or `name` is not a suite.
    """
    from omicfreeze.pipeline.suite import write_suite

    return write_suite(Path(study), name)


@convert_system_errors()
def check(
    study: PathLike, *, mirror: PathLike | None = None, jobs: int | None = None, progress: bool = False
) -> Checked:
    """Read and validate a study as `freeze` would, without fitting or writing to the study directory.

    Parameters
    ----------
    study : path-like
        The study directory, which contains `protocol.toml`.
    mirror : path-like, optional
        A directory in which sources are found by checksum. With a mirror, the network is not used.
    jobs : int, optional
        The number of worker processes that the cost estimate assumes. The default is as for `run`.
    progress : bool, default False
        Whether to show download progress on standard error.

    Returns
    -------
    Checked
        The manifest that `freeze` would write, and the estimated cost of the run.

    Raises
    ------
    InputError
        If the protocol or a source is invalid.
    IntegrityError
        If a source does not match its declared checksum.
    """
    from omicfreeze.pipeline.check import check_study

    return check_study(Path(study), _make_fetcher(Path(study), mirror, progress), jobs)


@convert_system_errors()
def power(study: PathLike, *, mirror: PathLike | None = None, progress: bool = False) -> list[DetectableDifference]:
    """Estimate the smallest difference between two methods that each cohort detects with 80% power.

    The estimate uses only outcomes and groups. No method is fitted and no plug-in is imported.

    Parameters
    ----------
    study : path-like
        The study directory. It need not be frozen.
    mirror : path-like, optional
        A directory in which sources are found by checksum. With a mirror, the network is not used.
    progress : bool, default False
        Whether to show download progress on standard error.

    Returns
    -------
    list of DetectableDifference
        One item per cohort with an outcome and per assumed score.

    Raises
    ------
    InputError
        If the protocol or a source is invalid.
    """
    from omicfreeze.pipeline.power import estimate_power

    return estimate_power(Path(study), _make_fetcher(Path(study), mirror, progress))


@convert_system_errors()
def freeze(study: PathLike, *, mirror: PathLike | None = None, progress: bool = False) -> str:
    """Pin the sources, partitions, methods, tests and environment of a study in `freeze/`.

    Parameters
    ----------
    study : path-like
        The study directory, which contains `protocol.toml`.
    mirror : path-like, optional
        A directory in which sources are found by checksum. With a mirror, the network is not used.
    progress : bool, default False
        Whether to show download progress on standard error.

    Returns
    -------
    str
        The freeze id: the SHA-256 digest of the manifest. A frozen study that has not changed keeps its id.

    Raises
    ------
    InputError
        If the protocol or a source is invalid.
    IntegrityError
        If the study is frozen, and its protocol, sources or code have changed. Use `amend` to record the change.
    """
    from omicfreeze.pipeline.freeze import freeze_study

    directory = Path(study).absolute()
    return freeze_study(directory, _make_fetcher(directory, mirror, progress)).id


@convert_system_errors()
def register(
    study: PathLike, authority: str, *, doi: str | None = None, timestamp_root: PathLike | None = None
) -> Registration:
    """Obtain an RFC 3161 timestamp of the current freeze id, and record it. Only the id and a nonce are sent.

    Parameters
    ----------
    study : path-like
        The directory of a frozen study. If it has results, its report is written again.
    authority : str
        The URL of a timestamp authority.
    doi : str, optional
        The DOI under which the protocol archive is deposited. It is recorded, and not resolved.
    timestamp_root : path-like, optional
        A PEM or DER file of root certificates. A timestamp that chains to none of them is not stored.

    Returns
    -------
    Registration
        The attested time, the signer and the stored file.

    Raises
    ------
    InputError
        If the study is not frozen, an argument is invalid, or `authority` grants no timestamp.
    IntegrityError
        If the freeze has changed, or the timestamp has another digest, nonce or signer.
    MachineError
        If `authority` is unreachable. Nothing is recorded.
    """
    from omicfreeze.pipeline.register import register_study

    return register_study(Path(study).absolute(), authority, doi, _to_optional_path(timestamp_root))


@convert_system_errors()
def amend(study: PathLike, reason: str, *, mirror: PathLike | None = None, progress: bool = False) -> str:
    """Record a change to a frozen study, and freeze it again. The previous freeze, run and results move to `history/`.

    Parameters
    ----------
    study : path-like
        The directory of a frozen study.
    reason : str
        Why the study changed, in at most 10,000 characters. The ledger stores it and the report shows it.
    mirror : path-like, optional
        A directory in which sources are found by checksum. With a mirror, the network is not used.
    progress : bool, default False
        Whether to show download progress on standard error.

    Returns
    -------
    str
        The new freeze id.

    Raises
    ------
    InputError
        If `reason` is empty, nothing has changed, or the new protocol is invalid.
    IntegrityError
        If a sealed file of the previous freeze has changed.
    """
    from omicfreeze.pipeline.amend import amend_study

    directory = Path(study).absolute()
    return amend_study(directory, reason, _make_fetcher(directory, mirror, progress)).id


@convert_system_errors()
def run(
    study: PathLike,
    *,
    jobs: int | None = None,
    smoke: bool = False,
    holdouts: bool = False,
    scheduler: str | None = None,
    mirror: PathLike | None = None,
    progress: bool = False,
) -> Results:
    """Fit, seal, aggregate and report. An interrupted run resumes, and a finished run is only read back.

    Parameters
    ----------
    study : path-like
        The directory of a frozen study.
    jobs : int, optional
        The number of local worker processes. The default is one per core, as memory allows.
    smoke : bool, default False
        Whether to make a trial run, with the first repeat only and no permutations or mechanism analyses. It is
        recorded in the ledger and stored in `smoke/N`, and its fits are never reused.
    holdouts : bool, default False
        Whether a smoke run also predicts the holdout cohorts. That marks them as exploratory permanently.
    scheduler : str, optional
        The address of a Dask scheduler whose workers share the study directory.
    mirror : path-like, optional
        A directory in which sources are found by checksum. With a mirror, the network is not used.
    progress : bool, default False
        Whether to show a progress bar on standard error.

    Returns
    -------
    Results
        The result tables and the path of the report. A failed fit raises no error: see `Results.failed_fits`.

    Raises
    ------
    InputError
        If the study is not frozen, or an option is invalid.
    IntegrityError
        If the protocol, a source, the code or a sealed file has changed since the freeze.
    MachineError
        If workers are killed repeatedly, or the scheduler is lost. Call `run` again to resume.
    """
    from omicfreeze.pipeline.run import RunOptions, run_study

    directory = Path(study).absolute()
    options = RunOptions(_make_fetcher(directory, mirror, progress), jobs, scheduler, progress)
    return run_study(directory, options, smoke=smoke, holdouts=holdouts)


@convert_system_errors()
def fit(
    study: PathLike, *, cohort: str, method: str, out: PathLike, mirror: PathLike | None = None, progress: bool = False
) -> Fitted:
    """Train a frozen method on a whole cohort, and write it with its preprocessing and model card to one file.

    Parameters
    ----------
    study : path-like
        The directory of a study with a finished run.
    cohort : str
        The cohort to train on. For a holdout, that is its training cohort, with the features that both have.
    method : str
        A method that was frozen for `cohort`.
    out : path-like
        The model file to write. An existing file with other content is not overwritten.
    mirror : path-like, optional
        A directory in which sources are found by checksum. With a mirror, the network is not used.
    progress : bool, default False
        Whether to show download progress on standard error.

    Returns
    -------
    Fitted
        The path, id and card of the model. `predict` and `verify` accept it as a path.

    Raises
    ------
    InputError
        If the study has no finished run, a name is unknown, or the method cannot be fitted.
    IntegrityError
        If the protocol, a source, the code or a sealed file has changed since the freeze.
    """
    from omicfreeze.pipeline.fit import fit_model

    directory = Path(study).absolute()
    return fit_model(directory, cohort, method, Path(out), _make_fetcher(directory, mirror, progress))


@convert_system_errors()
def predict(
    model: PathLike, layers: Mapping[str, LayerInput], *, out: PathLike | None = None, allow_code: bool = False
) -> Predictions:
    """Predict new samples with a model file. Each prediction depends only on its own sample.

    Parameters
    ----------
    model : path-like
        A file that `fit` wrote.
    layers : mapping of str to path-like, DataFrame or dict
        For some of the model's layers: a file, a DataFrame indexed by sample id, or a dict with `path` and the other
        keys of a protocol's layer in which the file differs from the training file.
    out : path-like, optional
        A CSV file to write. An existing file with other content is not overwritten.
    allow_code : bool, default False
        Whether to accept the model of a plug-in. That executes code from the file.

    Returns
    -------
    Predictions
        The predictions, and what was missing or shifted.

    Raises
    ------
    InputError
        If a file is unreadable, has none of the model's features, or is on another scale than the training data.
    IntegrityError
        If the model file is damaged or has been altered.
    """
    from omicfreeze.pipeline.predict import predict_samples

    return predict_samples(Path(model), layers, _to_optional_path(out), allow_code=allow_code)


@convert_system_errors()
def aggregate(study: PathLike) -> Results:
    """Rebuild `results/` from the sealed run, without reading a source.

    Parameters
    ----------
    study : path-like
        The directory of a study with a finished run.

    Returns
    -------
    Results
        The result tables and the path of the report.

    Raises
    ------
    InputError
        If the study has no finished run.
    IntegrityError
        If a file of the freeze or the run has changed.
    """
    from omicfreeze.pipeline.aggregate import aggregate_study

    return aggregate_study(Path(study).absolute())


@convert_system_errors()
def verify(
    study_or_archive: PathLike,
    *,
    expect: str | None = None,
    refit: int = 0,
    allow_code: bool = False,
    mirror: PathLike | None = None,
    report: PathLike | None = None,
    timestamp_root: PathLike | None = None,
) -> Verification:
    """Check every digest and recompute every result of a study or an archive.

    Parameters
    ----------
    study_or_archive : path-like
        A study directory, or a protocol or audit archive, packed or unpacked. It may also be a model file.
    expect : str, optional
        The freeze id that was deposited, or the id of a model.
    refit : int, default 0
        The number of randomly selected units to compute again from the sources.
    allow_code : bool, default False
        Whether `refit` may select the study's plug-in methods. That executes their code, so read it first.
    mirror : path-like, optional
        A directory in which sources are found by checksum. An archive contains no sources.
    report : path-like, optional
        A file to write a report to, rendered from the verified tables.
    timestamp_root : path-like, optional
        A PEM or DER file of root certificates. The current freeze must have a timestamp, and every timestamp must
        chain to one of them.

    Returns
    -------
    Verification
        The findings, and what was and was not checked. A failed check is a finding, and raises no error.

    Raises
    ------
    InputError
        If the path is neither a frozen study nor an archive, or an option is invalid.
    """
    from omicfreeze.pipeline.verify import verify_study

    return verify_study(
        Path(study_or_archive),
        expect=expect,
        refit=refit,
        allow_code=allow_code,
        mirror=_to_optional_path(mirror),
        report=_to_optional_path(report),
        timestamp_root=_to_optional_path(timestamp_root),
    )


@convert_system_errors()
def export(
    study: PathLike,
    *,
    kind: str,
    out: PathLike,
    mirror: PathLike | None = None,
    allow_unredacted: bool = False,
    labels: PathLike | None = None,
) -> Path:
    """Write an archive of a study, or its folds.

    Parameters
    ----------
    study : path-like
        The directory of a frozen study.
    kind : {"protocol", "audit", "folds", "paper"}
        "protocol" is a ZIP file to deposit, without identifiers, outcomes or results. "audit" is a ZIP file of the
        sealed files, with outcomes by row. "folds" is a CSV file of sample ids, for predictions made elsewhere.
        "paper" is a ZIP file of the figures, tables and methods paragraph, and needs the `paper` extra.
    out : path-like
        The file to write. An existing file with other content is not overwritten.
    mirror : path-like, optional
        A directory in which sources are found by checksum. Only "folds" reads sources.
    allow_unredacted : bool, default False
        Whether to export a manifest of format 1 or 2 that may contain a credential or a local path.
    labels : path-like, optional
        For "paper", a TOML file whose `[labels]` table overrides that of the protocol.

    Returns
    -------
    Path
        The path `out`.

    Raises
    ------
    InputError
        If `kind` or `out` is invalid, or `kind` is "audit" or "paper" and the study has no results.
    IntegrityError
        If the study does not verify.
    """
    from omicfreeze.pipeline.export import export_study

    export_study(
        Path(study).absolute(),
        kind,
        Path(out),
        _to_optional_path(mirror),
        allow_unredacted=allow_unredacted,
        labels=_to_optional_path(labels),
    )
    return Path(out)
