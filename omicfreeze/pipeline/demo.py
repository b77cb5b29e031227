"""`demo`: write the tables and the protocol of a small synthetic study."""

from pathlib import Path

import numpy as np
import pandas as pd

from omicfreeze.errors import make_input_error
from omicfreeze.registry.synthetic import draw_cohort
from omicfreeze.schemas.cohorts import CohortSpec, Synthetic
from omicfreeze.store.filesystem import write_atomically
from omicfreeze.store.layout import PROTOCOL_FILE

SEED = 2027
POPULATION = Synthetic(samples=600, features=40)
SAMPLE_COUNT = 300
MIN_ABSOLUTE_LIABILITY = 0.5
LAYERS = ("rna", "protein", "metabolites")
PROTOCOL = f"""\
title = "Demonstration on synthetic data: a signal split across three layers"
seed = {SEED}

[cohorts.demo]
task = "binary"
samples = {{ path = "samples.csv", id = "sample" }}
outcome = {{ column = "status", positive = ["case"], negative = ["control"] }}
group = "patient"
batch = "batch"
""" + "".join(f'\n[cohorts.demo.layers.{layer}]\npath = "{layer}.csv"\n' for layer in LAYERS)


def _generate_files() -> dict[str, bytes]:
    """Sample cases and controls from the two tails of a continuous liability, which strengthens the signal."""
    cohort = draw_cohort("demo", CohortSpec(task="regression", synthetic=POPULATION), SEED)
    liability = cohort.y[:, 0]
    rows = np.flatnonzero(np.abs(liability) > MIN_ABSOLUTE_LIABILITY)[:SAMPLE_COUNT]
    ids = pd.Index([f"S{index:03}" for index in range(len(rows))], name="sample")
    samples = {
        "patient": [f"P{group:03}" for group in pd.factorize(np.asarray(cohort.groups)[rows])[0]],
        "batch": cohort.batches[rows] + 1,
        "status": np.where(liability[rows] > 0, "case", "control"),
    }
    tables = {"samples": pd.DataFrame(samples, ids)}
    for name, values in zip(LAYERS, cohort.layers.values(), strict=True):
        tables[name] = pd.DataFrame(values[rows], ids).add_prefix(f"{name}_").dropna(how="all")
    files = {f"{name}.csv": table.to_csv(float_format="%.3f", lineterminator="\n") for name, table in tables.items()}
    return {name: text.encode() for name, text in (files | {PROTOCOL_FILE: PROTOCOL}).items()}


def write_demo(study: Path) -> None:
    """Write the files of the demo to `study`. Raise `InputError` if one exists with other content."""
    files = _generate_files()
    for name, content in files.items():
        if study.is_file() or ((study / name).exists() and (study / name).read_bytes() != content):
            raise make_input_error("demo.occupied", "contains other files. Use a new directory.", str(study))
    for name, content in files.items():
        write_atomically(study / name, content)
