"""The arguments and questions of `init`, the keys that it leaves open, and the table layouts that need a key."""

import tomllib
import zipfile

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import omicfreeze
from omicfreeze.cli import commands, drafts
from omicfreeze.drafting.cohort_choices import Arguments
from omicfreeze.drafting.draft import draft_protocol
from omicfreeze.errors import InputError
from tests.drafting.test_draft import PROTEIN, RNA, SAMPLES, get_feature_counts, make_layer
from tests.studies import get_finding_codes

IS_ILL = (SAMPLES["status"] == "ill").to_numpy()
TIMES = np.arange(40) * 7 % 40 + 1


def write_tables(directory, **frames):
    for name, frame in frames.items():
        frame.to_csv(directory / f"{name}.csv")


def init_and_check(directory, outcome="status", group="donor", **arguments):
    """Return the only drafted cohort table, and its summary from `check`."""
    path = omicfreeze.init(directory, outcome=outcome, group=group, **arguments)
    (cohort,) = omicfreeze.check(directory).manifest.cohorts.values()
    (table,) = tomllib.loads(path.read_text())["cohorts"].values()
    return table, cohort.summary


def test_command_reports_unused_files_and_drafts_a_margin(tmp_path):
    folds = SAMPLES[[]].assign(first=np.arange(40) % 2, second=np.arange(40) // 20)
    write_tables(tmp_path, samples=SAMPLES, rna=RNA, rna_copy=RNA.T, cv_splits=folds, other=RNA.add_prefix("x", axis=0))
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("protein.csv", PROTEIN.to_csv())
        archive.writestr("empty.csv", "")
    (tmp_path / "link.csv").symlink_to("absent.csv")
    result = CliRunner().invoke(commands.app, ["init", str(tmp_path), "--outcome", "STATUS", "--group", "donor"])
    for name in ("rna_copy.csv", "cv_splits.csv", "other.csv", "export.zip, empty.csv", "link.csv"):
        assert f"Left out {name}: " in result.stdout
        assert name in " ".join((tmp_path / "protocol.toml").read_text().replace("##", "").split())
    manifest = omicfreeze.check(tmp_path).manifest
    assert [get_feature_counts(cohort.summary) for cohort in manifest.cohorts.values()] == [{"protein": 7, "rna": 12}]
    assert [contrast.margin for contrast in manifest.contrasts if contrast.primary] == [0.03]


def test_prompts_show_counts_and_repeat_after_an_invalid_answer(tmp_path, monkeypatch, capsys):
    write_tables(tmp_path, samples=SAMPLES, rna=RNA)
    answers = iter(["7", "1", ""])
    monkeypatch.setattr(drafts.typer, "prompt", lambda *_, **__: next(answers))
    draft = draft_protocol(tmp_path, select=drafts.prompt_option)
    output = capsys.readouterr().out
    assert "status (binary): healthy (20), ill (20)" in output
    assert "donor: 20 groups of 2" in output
    ((name, cohort),) = tomllib.loads(draft.text)["cohorts"].items()
    assert (cohort["outcome"]["positive"], draft.open_keys) == (["ill"], [f"cohorts.{name}.group"])


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"outcome": "statsu"}, "Did you mean 'status'"),
        ({"group": "patient"}, "group='patient' is not a column"),
        ({"outcome": "stage"}, "--task regression or .* --task multiclass"),
        ({"outcome": "status", "task": "regression"}, "no valid regression outcome"),
        ({"task": "binary"}, "needs `outcome`"),
    ],
)
def test_invalid_argument_writes_no_protocol(tmp_path, arguments, expected_text):
    write_tables(tmp_path, samples=SAMPLES.assign(stage=np.arange(40) % 4), rna=RNA)
    with pytest.raises(InputError, match=expected_text):
        omicfreeze.init(tmp_path, **arguments)
    assert not (tmp_path / "protocol.toml").exists()


@pytest.mark.parametrize(
    ("layer", "key", "code"),
    [
        (RNA.set_axis([*RNA.columns[1:], "g1"], axis=1).T, "duplicates", "layer.repeated_features"),
        ((RNA * 50).round().mask(lambda values: values < 1), "blanks", "layer.blanks"),
        (pd.concat([RNA.T.add_prefix("raw "), RNA.T.add_prefix("norm ") / 2], axis=1), "id_pattern", "layer.no_match"),
    ],
    ids=["duplicates", "blanks", "id_pattern"],
)
def test_ambiguous_layer_key_stays_open_until_selected(tmp_path, layer, key, code):
    write_tables(tmp_path, samples=SAMPLES, rna=layer)
    with pytest.raises(InputError, match=key) as raised:
        init_and_check(tmp_path)
    assert get_finding_codes(raised) == {code}
    draft = draft_protocol(tmp_path, Arguments("status", "donor"), lambda _, choice: choice.options[0])
    (tmp_path / "protocol.toml").write_text(draft.text)
    assert omicfreeze.check(tmp_path).manifest.cohorts


@pytest.mark.parametrize(
    ("columns", "outcome"),
    [
        ({"months": TIMES, "censorship": (np.arange(40) >= 16) * 1}, "months"),
        ({"t": TIMES, "e": (np.arange(40) < 16) * 1}, "t,e"),
        (
            {
                "days_to_birth": -TIMES,
                "vital_status": ["Dead"] * 16 + ["Alive"] * 24,
                "days_to_death": [*TIMES[:16], *["'--"] * 24],
                "days_to_last_follow_up": [*["'--"] * 16, *TIMES[16:]],
            },
            "days_to_death",
        ),
    ],
    ids=["censoring indicator", "explicit", "two time columns"],
)
def test_survival_outcome_keeps_every_sample_and_the_direction(tmp_path, columns, outcome):
    write_tables(tmp_path, samples=SAMPLES[["donor"]].assign(**columns), rna=RNA)
    _, summary = init_and_check(tmp_path, outcome)
    assert (summary.task, summary.class_samples) == ("survival", (24, 16))


@pytest.mark.parametrize("columns", [{"cens": IS_ILL * 1}, {"status": IS_ILL + 1}])
def test_uncertain_event_direction_is_left_to_the_user(tmp_path, columns):
    write_tables(tmp_path, samples=SAMPLES[["donor"]].assign(time=TIMES, **columns), rna=RNA)
    with pytest.raises(InputError, match="`positive`"):
        init_and_check(tmp_path, "time")


def test_skewed_outcome_and_counts_get_transforms(tmp_path):
    rng = np.random.default_rng(0)
    counts = pd.DataFrame(rng.poisson(rng.lognormal(6, 1, (40, 30))), SAMPLES.index).add_prefix("g")
    write_tables(tmp_path, samples=SAMPLES.assign(load=rng.lognormal(0, 3, 40)), rna=counts)
    table, _ = init_and_check(tmp_path, "load")
    assert (table["outcome"]["transform"], table["layers"]["rna"]["transform"]) == ("log", "log_cpm")


@pytest.mark.parametrize("has_line_table", [False, True])
def test_drug_screen_gets_one_cohort_for_each_compound(tmp_path, has_line_table):
    responses = make_layer(SAMPLES, 6, "drug").rename_axis("cell_line").melt(None, None, "compound", "auc", None, False)
    write_tables(tmp_path, screen=responses[3:], rna=RNA.T)
    if has_line_table:
        write_tables(tmp_path, sample_info=SAMPLES)
    omicfreeze.init(tmp_path, outcome="auc", group="donor" if has_line_table else "cell_line")
    summaries = [cohort.summary for cohort in omicfreeze.check(tmp_path).manifest.cohorts.values()]
    assert [(summary.samples, list(summary.layers)) for summary in summaries] == [(37, ["rna"]), *[(40, ["rna"])] * 5]


def test_wide_table_with_one_row_per_compound_is_a_screen(tmp_path):
    responses = make_layer(SAMPLES, 3, "drug").melt(var_name="compound", value_name="auc", ignore_index=False)
    write_tables(tmp_path, screen=responses.join(RNA).rename_axis("cell_line"))
    omicfreeze.init(tmp_path, outcome="auc", group="cell_line")
    summaries = [cohort.summary for cohort in omicfreeze.check(tmp_path).manifest.cohorts.values()]
    assert [(summary.samples, get_feature_counts(summary)) for summary in summaries] == [(40, {"screen": 12})] * 3


def test_long_table_of_compounds_is_a_layer_and_not_a_screen(tmp_path):
    write_tables(tmp_path, table1=SAMPLES, peaks=RNA.melt(var_name="compound", value_name="area", ignore_index=False))
    table, summary = init_and_check(tmp_path)
    assert (table["layers"]["peaks"]["value"], get_feature_counts(summary)) == ("area", {"peaks": 12})


def test_subject_and_visit_form_the_key(tmp_path):
    key = pd.MultiIndex.from_arrays([SAMPLES["donor"], ["pre", "post"] * 20], names=["donor", "visit"])
    labelled = PROTEIN.set_axis(["_".join(parts) for parts in key]).T
    write_tables(tmp_path, samples=SAMPLES[["status"]].set_axis(key), rna=RNA.set_axis(key)[::-1], protein=labelled)
    table, summary = init_and_check(tmp_path)
    assert table["samples"]["id"] == ["donor", "visit"]
    assert {name: layer.samples for name, layer in summary.layers.items()} == {"protein": 40, "rna": 40}


def test_wide_table_with_suffixes_and_repeated_rows(tmp_path):
    wide = pd.concat([SAMPLES.assign(age=TIMES), RNA.add_suffix("_rna"), PROTEIN.add_suffix("_prot")], axis=1)
    write_tables(tmp_path, cohort=pd.concat([wide, wide[:9]]).assign(slide_id=[f"slide{row}" for row in range(49)]))
    _, summary = init_and_check(tmp_path)
    assert (summary.samples, get_feature_counts(summary)) == (40, {"prot": 7, "rna": 12})


def test_wide_table_ignores_the_source_of_the_outcome(tmp_path):
    change = np.where(IS_ILL, -1, 1) * np.abs(np.random.default_rng(0).normal(size=40))
    write_tables(tmp_path, urine=SAMPLES.join(RNA.assign(change=change)))
    table, summary = init_and_check(tmp_path)
    assert "change" in table["layers"]["urine"]["ignore"]
    assert get_feature_counts(summary) == {"urine": 12}


@pytest.mark.parametrize(
    "frames",
    [
        {"clinical": SAMPLES.assign(age=TIMES).T, "rna": RNA.T},
        {"rna": SAMPLES.join(RNA).T},
        {"samples": SAMPLES, "rna_plate1": RNA[:25], "rna": RNA[25:].T},
        {"a": SAMPLES[["status"]], "b": SAMPLES[[]].assign(donor=np.arange(40) // 2), "rna": RNA},
    ],
    ids=["transposed sample table", "class rows", "batches", "one column a table"],
)
def test_layout_gives_one_complete_layer(tmp_path, frames):
    write_tables(tmp_path, **frames)
    _, summary = init_and_check(tmp_path)
    assert (summary.groups, summary.layers["rna"].samples, get_feature_counts(summary)) == (20, 40, {"rna": 12})


def test_tables_without_headers_keep_their_first_row(tmp_path):
    np.savetxt(tmp_path / "labels.csv", IS_ILL)
    np.savetxt(tmp_path / "rna.csv", RNA, delimiter=",")
    _, summary = init_and_check(tmp_path, "@1", "@row")
    assert (summary.samples, get_feature_counts(summary)) == (40, {"rna": 12})


def test_numeric_subject_column_is_offered_and_the_sample_table_is_no_layer(tmp_path):
    write_tables(tmp_path, map=SAMPLES[["status"]].assign(month=[0, 6] * 20, studyid=np.arange(40) // 2), rna=RNA)
    text = draft_protocol(tmp_path).text
    assert '# group = "studyid"  # 20 groups of 2' in text
    assert [list(cohort["layers"]) for cohort in tomllib.loads(text)["cohorts"].values()] == [["rna"]]
