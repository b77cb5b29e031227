import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omicfreeze.errors import InputError
from omicfreeze.protocol.loading import parse_protocol
from omicfreeze.protocol.screens import collapse_screens, expand_as_frozen, expand_screens
from omicfreeze.schemas.portable import make_portable
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.record import MAX_COHORTS
from omicfreeze.store.layout import get_samples_file, is_safe_path

DECLARED = parse_protocol(b"""
title = "A screen"
seed = 1
[[contrasts]]
cohorts = "drugs"
[cohorts.drugs]
task = "regression"
samples = { path = "/private/directory/long.csv", id = "line" }
for_each = "drug"
outcome.columns = ["auc", "AUC"]
group = "line"
layers.rna.path = "rna.csv"
""")


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.sets(
        st.text("a./\\%: \x00\u202e\xe9", min_size=1) | st.text("aA:\n", min_size=1).map(lambda text: "x" * 80 + text),
        min_size=1,
    )
)
def test_any_values_give_distinct_safe_names_and_expansion_is_reversible(values):
    protocol = expand_screens(DECLARED, {"drugs": list(values)}, {})
    files = {get_samples_file(name).casefold() for name in protocol.cohorts}
    assert len(files) == 2 * len(values)
    assert all(is_safe_path(file) and file.count("/") == 2 for file in files)
    assert protocol.contrasts[0].cohorts == tuple(protocol.cohorts)
    assert collapse_screens(protocol) == DECLARED
    assert expand_as_frozen(DECLARED, Protocol.model_validate_json(protocol.to_canonical_json())) == protocol


def test_the_stored_declaration_has_no_local_directory():
    assert b"private" not in make_portable(expand_screens(DECLARED, {"drugs": ["a"]}, {})).to_canonical_json()


@pytest.mark.parametrize(("value_count", "repeats"), [(5, 20), (12, 8), (500, 3)])
def test_automatic_repeats_fall_with_the_size_of_the_screen(value_count, repeats):
    protocol = expand_screens(DECLARED, {"drugs": list(map(str, range(value_count)))}, {})
    assert protocol.count_contrast_repeats("drugs:0:auc", 100) == repeats


def test_too_many_cohorts_are_rejected():
    with pytest.raises(InputError, match="limit of a study"):
        expand_screens(DECLARED, {"drugs": list(map(str, range(MAX_COHORTS)))}, {})
