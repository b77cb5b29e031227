"""Source files that differ from their pins, or have invalid content."""

import shutil
from unittest.mock import patch

import numpy as np

from omicfreeze.errors import Finding
from omicfreeze.fault_injection.catalogue import fault
from omicfreeze.fault_injection.context import FaultContext, run_study
from omicfreeze.fault_injection.findings import list_run_findings, list_warnings, verify_study
from omicfreeze.fault_injection.fixtures import (
    PROTEIN,
    RNA,
    SAMPLES,
    add_holdout,
    edit_table,
    replace_text,
    truncate_file,
)
from omicfreeze.registry import cohort
from omicfreeze.store import layout


@fault("changed-value", "source.changed", RNA)
def mutate_source_value(context: FaultContext) -> list[Finding]:
    """One digit of a layer changes between the freeze and the run. The file keeps its size."""
    study = context.create_study("frozen")
    replace_text(study / RNA, ",8.", ",9.")
    return list_run_findings(run_study(study))


@fault("relabelled-after-the-run", "source.changed", SAMPLES)
def relabel_sample(context: FaultContext) -> list[Finding]:
    """A sample's outcome is changed in its source once the results are known."""
    study = context.create_study("finished")
    replace_text(study / SAMPLES, ",ill", ",well")
    return verify_study(study)


@fault("truncated-source", "source.truncated", PROTEIN)
def truncate_source(context: FaultContext) -> list[Finding]:
    """A frozen layer is truncated to half its size."""
    study = context.create_study("frozen")
    truncate_file(study / PROTEIN)
    return list_run_findings(run_study(study))


@fault("swapped-sources", "source.swapped", RNA)
def swap_sources(context: FaultContext) -> list[Finding]:
    """The files of two frozen layers are swapped."""
    study = context.create_study("frozen")
    shutil.copyfile(context.get_fixture("frozen") / RNA, study / PROTEIN)
    shutil.copyfile(context.get_fixture("frozen") / PROTEIN, study / RNA)
    return list_run_findings(run_study(study))


@fault("missing-source", "source.missing", RNA)
def delete_source(context: FaultContext) -> list[Finding]:
    """A frozen layer is deleted before the run."""
    study = context.create_study("frozen")
    (study / RNA).unlink()
    return list_run_findings(run_study(study))


@fault("pointer-for-data", "source.lfs_pointer", RNA)
def write_lfs_pointer(context: FaultContext) -> list[Finding]:
    """A checkout leaves a Git LFS pointer in place of a frozen layer."""
    study = context.create_study("frozen")
    (study / RNA).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n")
    return list_run_findings(run_study(study))


@fault("shifted-rows", "design.shifted")
def shift_rows(context: FaultContext) -> list[Finding]:
    """Before the freeze, a layer's values are shifted by one row against its ids."""
    study = context.create_study("drafted")
    with edit_table(study / PROTEIN) as layer:
        layer.index = layer.index[np.roll(np.arange(len(layer)), 1)]
    return list_warnings(study)


@fault("repeated-id", "ids.repeated", RNA)
def repeat_id(context: FaultContext) -> list[Finding]:
    """Two rows of a layer have the same sample id."""
    study = context.create_study("drafted")
    replace_text(study / RNA, "sample-01", "sample-00")
    return list_warnings(study)


@fault("misspelt-outcome", "outcome.unlisted")
def corrupt_outcome_label(context: FaultContext) -> list[Finding]:
    """One sample's outcome is a word that the protocol does not list."""
    study = context.create_study("drafted")
    replace_text(study / SAMPLES, ",well", ",wel")
    return list_warnings(study)


@fault("censoring-as-event", "outcome.event_direction")
def rename_event_column(context: FaultContext) -> list[Finding]:
    """The protocol takes a column named `censorship` for the event indicator."""
    study = context.create_study("drafted")
    with edit_table(study / SAMPLES) as samples:
        samples["days"], samples["censorship"] = np.arange(len(samples)) + 1, np.resize([0, 0, 1, 1], len(samples))
    replace_text(study / layout.PROTOCOL_FILE, '"binary"', '"survival"')
    outcome = 'column = "status", positive = ["ill"], negative = ["well"]'
    replace_text(study / layout.PROTOCOL_FILE, outcome, 'time = "days", event = "censorship"')
    return list_warnings(study)


@fault("blanks-for-zeros", "layer.blanks", RNA)
def blank_zero_counts(context: FaultContext) -> list[Finding]:
    """A table of counts has blank cells in place of its zeros."""
    study = context.create_study("drafted")
    with edit_table(study / RNA) as layer:
        layer[:] = (10 * (layer - layer.median())).round().where(lambda counts: counts > 0)
    return list_warnings(study)


@fault("missing-value-code", "layer.ambiguous_marker", RNA)
def write_missing_value_code(context: FaultContext) -> list[Finding]:
    """A layer has -999 in place of a missing value."""
    study = context.create_study("drafted")
    with edit_table(study / RNA) as layer:
        layer.iloc[0, 0] = -999
    return list_warnings(study)


@fault("batches-as-layers", "layer.batches")
def split_layer_by_samples(context: FaultContext) -> list[Finding]:
    """Two layers are the two halves of one assay's samples."""
    study = context.create_study("drafted")
    header, *rows = (study / RNA).read_text().splitlines(keepends=True)
    for name, half in ((RNA, rows[::2]), (PROTEIN, rows[1::2])):
        (study / name).write_text("".join([header, *half]))
    return list_warnings(study)


@fault("clinical-column-in-a-layer", "layer.clinical")
def add_clinical_column(context: FaultContext) -> list[Finding]:
    """An omics layer has a column of ages."""
    study = context.create_study("drafted")
    with edit_table(study / RNA) as layer:
        layer["age"] = 40 + np.arange(len(layer)) % 7
    return list_warnings(study)


@fault("holdout-not-logged", "transport.scale")
def rescale_holdout(context: FaultContext) -> list[Finding]:
    """A holdout's layer is linear where its training cohort's is logarithmic."""
    study = context.create_study("drafted")
    add_holdout(study)
    with edit_table(study / "holdout_rna.csv") as layer:
        layer[:] = 2**layer
    return list_warnings(study)


@fault("reader-changed", "source.values")
def patch_reader(context: FaultContext) -> list[Finding]:
    """The same bytes parse to other values than at the freeze, as after a library upgrade."""
    study = context.create_study("frozen")
    shutil.rmtree(study / layout.WORK_DIRECTORY)
    with patch.object(cohort, "apply_transform", lambda values, _: values.round(2)):
        return list_run_findings(run_study(study))
