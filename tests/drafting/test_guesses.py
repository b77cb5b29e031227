import pytest

from omicfreeze.drafting.wide_tables import find_affixes


@pytest.mark.parametrize(("prefix", "expected"), [("miR-", []), ("rna_", [("prefix", "rna_")])])
def test_a_naming_scheme_is_not_taken_for_the_prefix_of_a_layer(prefix, expected):
    assert find_affixes([*(f"{prefix}{number}" for number in range(50)), "let-7a", "U6"]) == expected
