"""The synthetic studies that faults are injected into, and edits to their files."""

import inspect
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from omicfreeze.fault_injection.catalogue import require_condition
from omicfreeze.store import layout
from omicfreeze.streams import RandomStream

COHORT = "main"
SAMPLES, RNA, PROTEIN = (f"{COHORT}_{table}.csv" for table in ("samples", "rna", "protein"))
OUTER, INNER = (layout.get_partition_file(COHORT, name) for name in ("outer", "inner"))
PREDICTIONS, FITS = (layout.get_run_file(table, COHORT) for table in ("predictions", "fits"))
METRICS, CONTRASTS = map(layout.get_result_table_file, ("metrics", "contrasts"))
METHOD, METHOD_FILE = "mine", "mine.py"
PATIENT_COUNT, FACTOR_COUNT = 32, 4

PROTOCOL = """title = "A study for fault injection"
seed = 1

[design]
folds = 2
repeats = 2
inner_folds = 2
bootstraps = 20
sign_flips = 19
permutations = 1
methods = ["late_fusion", "single_linear:rna"]

[[contrasts]]
a = "late_fusion"
b = "single_linear:rna"
primary = true
"""
COHORT_TABLE = """
[cohorts.{name}]
task = "binary"
samples = {{ path = "{name}_samples.csv", id = "id" }}
outcome = {{ column = "status", positive = ["ill"], negative = ["well"] }}
group = "patient"
layers.rna.path = "{name}_rna.csv"
layers.protein.path = "{name}_protein.csv"
"""


def write_study(study: Path) -> None:
    study.mkdir()
    (study / layout.PROTOCOL_FILE).write_text(PROTOCOL)
    add_cohort(study, COHORT)


def write_survival_study(study: Path) -> None:
    """Write the basic study with a censored outcome, whose events are earlier in the ill patients."""
    write_study(study)
    samples = pd.read_csv(study / SAMPLES, index_col="id")
    patient = np.arange(len(samples)) // 2
    days = 10 + 3 * patient + 50 * (samples["status"] == "well")
    samples.assign(days=days, died=(patient % 4 > 0).astype(int)).to_csv(study / SAMPLES)
    replace_text(study / layout.PROTOCOL_FILE, '"binary"', '"survival"')
    outcome = 'column = "status", positive = ["ill"], negative = ["well"]'
    replace_text(study / layout.PROTOCOL_FILE, outcome, 'time = "days", event = "died"')


def add_cohort(study: Path, name: str) -> None:
    """Add a cohort with two samples per patient. Its two layers share factors, one of which depends on the outcome."""
    stream, patient = RandomStream("faults", name), np.repeat(np.arange(PATIENT_COUNT), 2)
    is_ill = stream.derive_child("ill").draw_permutation(PATIENT_COUNT)[patient] % 2
    ids = pd.Index([f"{name}-sample-{row:02}" for row in range(len(patient))], name="id")
    samples = {"patient": [f"{name}-patient-{code:02}" for code in patient], "status": np.where(is_ill, "ill", "well")}
    pd.DataFrame(samples, ids).to_csv(study / f"{name}_samples.csv")
    factors = stream.derive_child("factors").draw_normal((len(ids), FACTOR_COUNT))
    factors[:, 0] += 1.5 * is_ill
    for layer, feature_count in (("rna", 40), ("protein", 24)):
        loadings, shape = (
            RandomStream("faults", layer).draw_normal((FACTOR_COUNT, feature_count)),
            (len(ids), feature_count),
        )
        values = 8 + 0.5 * factors @ loadings + stream.derive_child(layer).draw_normal(shape)
        values[stream.derive_child(layer, "missing").draw_uniform(shape) < 0.05] = np.nan
        pd.DataFrame(values.round(3), ids).add_prefix(layer).to_csv(study / f"{name}_{layer}.csv")
    append_text(study / layout.PROTOCOL_FILE, COHORT_TABLE.format(name=name))


def add_holdout(study: Path) -> None:
    add_cohort(study, "holdout")
    append_text(study / layout.PROTOCOL_FILE, f'trained_on = "{COHORT}"\n')


def add_method(study: Path, method_class: type) -> None:
    """Copy the module of `method_class`, from `faulty_methods/`, into `study`, and declare the class as a plug-in."""
    shutil.copyfile(inspect.getfile(method_class), study / METHOD_FILE)
    declaration = f'\n[methods.{METHOD}]\nfile = "{METHOD_FILE}"\nobject = "{method_class.__name__}"\n'
    append_text(study / layout.PROTOCOL_FILE, declaration)


def read_ill_mask(study: Path) -> pd.Series[bool]:
    return pd.read_csv(study / SAMPLES, index_col="id")["status"] == "ill"


def change_seed(study: Path) -> None:
    replace_text(study / layout.PROTOCOL_FILE, "seed = 1", "seed = 2")


def append_text(path: Path, text: str) -> None:
    path.write_text(path.read_text() + text)


def replace_text(path: Path, old: str, new: str) -> None:
    """Replace the first occurrence of `old` in `path` with `new`."""
    content = path.read_bytes()
    require_condition(old.encode() in content, f"{path.name} has no {old!r} to replace")
    path.write_bytes(content.replace(old.encode(), new.encode(), 1))


def truncate_file(path: Path) -> None:
    """Truncate `path` to half its size."""
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@contextmanager
def edit_table(path: Path) -> Iterator[pd.DataFrame]:
    """Yield the source table at `path`, indexed by id, and write it back on exit."""
    table = pd.read_csv(path, index_col="id")
    yield table
    table.to_csv(path)


EFFECTS, REFERENCE = "effects.csv", "reference.csv"
PREPARED_METHOD = "cleaned"

ANALYSIS_SETTINGS = {
    "factors": f'cohort = "{COHORT}"',
    "ida": f"""cohort = "{COHORT}"
variables.rna.features = ["rna0", "rna1", "rna2"]
resamples = 30""",
    "ida_simulation": """scenarios = ["A"]
directions = ["forward"]
samples = [50]
taxa = 8
models = 30""",
    "ldag": f"""cohort = "{COHORT}"
variables.rna = {{ features = ["rna0", "rna1"], above = 8 }}
with_outcome = true
resamples = 10""",
    "ldag_simulation": """examples = ["two_taxa"]
alphas = [0.4]
risk_ratios = [8]
samples = [200]
models = 10""",
    "stress": f"""cohort = "{COHORT}"
variables.rna.features = ["rna0", "rna1", "rna2"]
reference.path = "{REFERENCE}"
learners = ["pc"]
attacks = ["confounding"]
strengths = [0, 1]
data_sets = 2""",
    "network": f"""cohort = "{COHORT}"
variables.rna = {{}}""",
    "clusters": f"""cohort = "{COHORT}"
k = [2]
resamples = 20
references = 19""",
    "agreement": f'table.path = "{EFFECTS}"',
}
"""The settings of each analysis kind that needs no optional dependency. An analysis is named after its kind."""

PREPARATION = f"""batch = "plate"
max_missing = 0.5

[methods.{PREPARED_METHOD}]
builtin = "early_linear"
prepare = ["combat", {{ step = "impute_neighbours", neighbours = 5 }}]

[scrambling]
shares = [1.0]
"""


def write_analysis_study(study: Path, kinds: Iterable[str] = ANALYSIS_SETTINGS) -> None:
    write_study(study)
    (study / REFERENCE).write_text("source,target\nrna0,rna1\nrna1,rna2\n")
    effects = RandomStream("faults", "effects").draw_normal((8, 2)).cumsum(axis=1).round(3)
    pd.DataFrame(effects, columns=["predicted", "observed"]).rename("effect{}".format).to_csv(study / EFFECTS)
    for kind in kinds:
        append_text(
            study / layout.PROTOCOL_FILE, f'\n[mechanisms.{kind}]\nkind = "{kind}"\n{ANALYSIS_SETTINGS[kind]}\n'
        )


def write_preparation_study(study: Path) -> None:
    write_study(study)
    with edit_table(study / SAMPLES) as samples:
        samples["plate"], samples["day"] = (np.resize(list(pattern), len(samples)) for pattern in ("ab", "abba"))
    append_text(study / layout.PROTOCOL_FILE, PREPARATION)


def write_learning_curve_study(study: Path) -> None:
    write_study(study)
    append_text(study / layout.PROTOCOL_FILE, 'analyses = ["learning_curve"]\n')


def write_cohorts_study(study: Path) -> None:
    """Write the basic study with two more cohorts, and one conclusion across all three."""
    write_study(study)
    replace_text(study / layout.PROTOCOL_FILE, "primary = true", "across_cohorts = true")
    for name in ("second", "third"):
        add_cohort(study, name)


def write_inference_study(study: Path) -> None:
    """Write the basic study with two batches, a margin, and one more repeat for the contrasted methods."""
    write_study(study)
    with edit_table(study / SAMPLES) as samples:
        samples["site"] = np.resize(list("aabb"), len(samples))
    protocol = study / layout.PROTOCOL_FILE
    replace_text(protocol, "repeats = 2", "repeats = 2\ncontrast_repeats = 3\npermutation_repeats = 1")
    replace_text(protocol, "primary = true", "primary = true\nmargin = 0.01")
    append_text(protocol, 'batch = "site"\n')


STUDY_WRITERS: dict[str, Callable[[Path], None]] = {
    "basic": write_study,
    "survival": write_survival_study,
    "cohorts": write_cohorts_study,
    "inference": write_inference_study,
    "preparation": write_preparation_study,
    "learning_curve": write_learning_curve_study,
    "analyses": write_analysis_study,
    **{kind: partial(write_analysis_study, kinds=[kind]) for kind in ANALYSIS_SETTINGS},
}
"""The fixtures by name. `analyses` has every kind; a fault that needs one kind runs faster on that kind's fixture."""
