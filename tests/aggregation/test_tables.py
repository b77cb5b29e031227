import csv
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omicfreeze.aggregation.tables import RECORDS, build_table, format_result_csv, parse_result_csv
from omicfreeze.errors import InputError, IntegrityError
from omicfreeze.schemas.clinical import CLINICAL_TABLES
from omicfreeze.schemas.record import Proportion, Record
from omicfreeze.schemas.results import RESULT_TABLES, AlarmRow
from omicfreeze.schemas.rows import CostRow, ImportanceRow
from tests.aggregation.builders import compute_tables, make_contrast, make_failure, make_noisy_cohort

HEADER = "cohort,method,permutations,concordance,limit,ringing,status,reason\n"


def test_the_public_columns_come_first():
    intervals = "conditional_low conditional_high"
    metrics = f"cohort method metric estimate {intervals} low high status reason".split()
    tests = "conditional_p conditional_p_holm conditional_verdict low high p p_holm verdict status reason"
    contrasts = f"cohort a b metric primary estimate {intervals} {tests}".split()
    assert list(build_table("metrics", []))[: len(metrics)] == metrics
    assert list(build_table("contrasts", []))[: len(contrasts)] == contrasts


def test_holm_spans_cohorts_and_counts_failed_contrasts():
    cohorts = {
        "z": make_noisy_cohort("survival", strengths=(9, 0)),
        "failing": make_noisy_cohort("survival", fits={("a", 0, 0, 0): make_failure()}),
    }
    contrasts = [
        make_contrast(cohort="z"),
        make_contrast("b", "a", cohort="z", primary=False),
        make_contrast(cohort="failing"),
    ]
    failed, primary, context = compute_tables(cohorts, contrasts)["contrasts"].itertuples()
    assert (failed.cohort, failed.status, context.verdict) == ("failing", "failed", "context")
    assert (primary.p_holm, primary.conditional_p_holm) == (2 * primary.p, 2 * primary.conditional_p)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_cohort_in_which_everything_failed_has_all_its_rows(task):
    fits = {(method, *fit): make_failure() for method in "ab" for fit in np.ndindex(2, 2, 2)}
    tables = compute_tables(make_noisy_cohort(task, permutations=1, fits=fits), [make_contrast()])
    assert list(tables) == [*RESULT_TABLES, *CLINICAL_TABLES]
    for name in ("metrics", "contrasts", "permutations", "alarms", "failures"):
        assert set(tables[name]["status"]) == {"failed"}


def test_costs_and_importance_are_summarised_if_sealed():
    tables = {
        "costs": pd.DataFrame([("a", 0, 0, 1, 2.0, 1.0, 0.0, 0.0, 5)], columns=list(CostRow.model_fields)),
        "importance": pd.DataFrame([("a", 0, 0, "rna", "TP53", 1.0)], columns=list(ImportanceRow.model_fields)),
    }
    actual = compute_tables(make_noisy_cohort("survival", tables=tables))
    assert (actual["costs"]["method"].tolist(), actual["importance"]["feature"].tolist()) == (["a", ""], ["TP53"])


def test_results_are_independent_of_other_methods_and_their_order():
    cohort = make_noisy_cohort("binary", 10, repeats=1, strengths=(0.5, 0.2, 0.1))
    fewer = replace(cohort, predictions={name: cohort.predictions[name] for name in "cb"})
    all_tables, subset_tables = (compute_tables(variant, [make_contrast("b", "c")]) for variant in (cohort, fewer))
    assert format_result_csv(all_tables["contrasts"]) == format_result_csv(subset_tables["contrasts"])
    assert format_result_csv(all_tables["metrics"].query("method != 'a'")) == format_result_csv(
        subset_tables["metrics"]
    )


def test_an_unknown_procedure_is_rejected():
    with pytest.raises(InputError, match="statistical procedure"):
        compute_tables(make_noisy_cohort("survival"), procedures={})


@given(st.text("a'\"=+-@,;\r\n\t 0é"), st.none() | st.floats(allow_nan=False, allow_infinity=False), st.booleans())
def test_csv_round_trips_and_escapes_formulas(text, number, flag):
    table = build_table("alarms", [AlarmRow(cohort=text, method="NA", limit=number, ringing=flag, reason=text)])
    content = format_result_csv(table)
    pd.testing.assert_frame_equal(parse_result_csv("alarms", content), table, check_exact=True)
    cell = list(csv.reader(io.StringIO(content.decode(), newline="")))[1][0]
    assert not cell.lstrip().startswith(tuple("=+-@"))


def test_the_csv_encoding_of_a_row():
    row = AlarmRow(cohort="=1+1", method="a-b", permutations=3, concordance=-0.0, limit=-0.1, reason="x, y")
    table = build_table("alarms", [row, AlarmRow(cohort="é", method="b", ringing=True)])
    assert (
        format_result_csv(table).decode()
        == HEADER + '\'=1+1,a-b,3,0.0,-0.1,False,estimated,"x, y"\né,b,0,,,True,estimated,\n'
    )
    assert table.dtypes.astype(str).tolist()[2:6] == ["int64", "float64", "float64", "bool"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff",
        HEADER.replace("limit", "other").encode(),
        *(
            f"{HEADER}c,a,{cells}\n".encode()
            for cells in (
                "1,,,True,estimated",
                "1,nan,,True,estimated,",
                f"{2**70},,,True,estimated,",
                '1,,,True,estimated,"',
            )
        ),
    ],
)
def test_the_error_for_a_corrupt_table_names_its_file(content):
    with pytest.raises(IntegrityError, match=r"results/alarms\.csv: is not a valid result table") as caught:
        parse_result_csv("alarms", content)
    assert caught.value.findings[0].code == "file.invalid"


def test_an_optional_float_with_bounds_is_stored_as_a_number(monkeypatch):
    class Bounded(Record):
        share: Proportion | None = None

    monkeypatch.setitem(RECORDS, "bounded", Bounded)
    content = format_result_csv(build_table("bounded", [Bounded(share=0.5), Bounded()]))
    assert content == b"share\n0.5\n\n"
