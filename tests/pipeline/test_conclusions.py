import json

import pandas as pd
import pytest

import omicfreeze
from omicfreeze.aggregation.overlap import read_links
from omicfreeze.errors import InputError
from omicfreeze.report.charts.ranks import find_cliques
from omicfreeze.store.layout import LINKS_FILE, MANIFEST_FILE
from omicfreeze.store.sealed import Freeze
from tests.studies import replace_text, write_cohort, write_study

ACROSS = "[[contrasts]]\nacross_cohorts = true\n"
COVARIATES = 'covariates = ["age"]'


def write_cohorts(study, keys_by_name, contrasts=ACROSS):
    tables = [write_cohort(study, name, seed=n, keys=keys) for n, (name, keys) in enumerate(keys_by_name.items(), 1)]
    return write_study(study, extra_toml="".join(tables) + contrasts)


def test_each_shared_default_pair_is_one_conclusion(tmp_path):
    study = write_cohorts(tmp_path, {"b": "", "c": COVARIATES, "d": COVARIATES, "e": 'role = "control"'})
    replace_text(study / "protocol.toml", "repeats = 2", "repeats = 2\ncontrast_repeats = 4")
    manifest = omicfreeze.check(study).manifest
    expected = {("late_fusion", ("b", "main")), ("covariates_plus_omics", ("c", "d"))}
    assert {(each.a, each.cohorts) for each in manifest.conclusions} == expected
    assert (manifest.family_size, any(each.primary for each in manifest.contrasts)) == (2, False)
    assert [manifest.count_repeats(name)["late_fusion"] for name in ("b", "c", "e")] == [4, 2, 2]
    assert LINKS_FILE not in manifest.files


def test_a_default_pair_of_one_cohort_stays_primary(tmp_path):
    manifest = omicfreeze.check(write_cohorts(tmp_path, {"b": "", "c": COVARIATES})).manifest
    assert ([each.cohort for each in manifest.contrasts if each.primary], manifest.family_size) == (["c"], 2)


def test_one_cohort_is_refused(tmp_path):
    with pytest.raises(InputError, match="across_cohorts needs two or more cohorts"):
        omicfreeze.check(write_cohorts(tmp_path, {}))


def test_an_amendment_keeps_a_conclusion_as_context(tmp_path):
    omicfreeze.freeze(study := write_cohorts(tmp_path, {"b": "", "c": ""}))
    replace_text(study / "protocol.toml", ACROSS, ACROSS + 'cohorts = ["b", "c"]\n')
    omicfreeze.amend(study, "Fewer cohorts.")
    actual = [(len(c.cohorts), c.primary, c.purpose) for c in Freeze.from_directory(study).manifest.conclusions]
    assert actual == [(2, True, "registered"), (3, False, "former_primary")]
    assert not omicfreeze.verify(study).findings


def test_outcomes_of_one_table_are_linked_privately_and_verify(tmp_path):
    level = write_cohort(tmp_path, "main", task="regression").replace("cohorts.main", "cohorts.level")
    study = write_cohorts(tmp_path, {"other": ""}, level + '[cohorts.variant]\nlike = "main"\n' + ACROSS)
    omicfreeze.freeze(study)
    assert pd.read_parquet(study / LINKS_FILE).nunique().tolist() == [96, 48]
    assert LINKS_FILE not in json.loads((study / MANIFEST_FILE).read_bytes())["files"]
    results = omicfreeze.run(study, jobs=1)
    row = results.tables["meta_analysis"].iloc[0]
    assert (row["cohort_count"], row["unit_count"]) == (4, 3)
    links = read_links(Freeze.from_directory(study))
    assert links["level"].tolist() == links["main"].tolist() != links["other"].tolist()
    assert results.tables["leaderboard"]["cpu_seconds"].gt(0).all()
    figures = {path.stem for path in (study / "results/figures").iterdir()}
    assert figures >= {"conclusion_1", "ranks", "leaderboard_cost"}
    assert "on average over 4 cohorts" in results.report.read_text()
    assert not omicfreeze.verify(omicfreeze.export(study, kind="audit", out=tmp_path / "audit.zip")).findings


def test_cliques_are_maximal():
    assert find_cliques([1, 1.5, 2.2, 2.4, 5], 1) == [(0, 1), (1, 3)]
