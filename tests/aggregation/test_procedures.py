import pytest

from omicfreeze.aggregation.procedures import (
    CURRENT_PROCEDURES,
    INTERVAL_PROCEDURES,
    RELEASED_PROCEDURES,
    require_released_procedures,
)
from omicfreeze.errors import InputError


def test_every_released_method_level_procedure_is_implemented():
    require_released_procedures(CURRENT_PROCEDURES)
    assert tuple(INTERVAL_PROCEDURES.values()) == RELEASED_PROCEDURES["method_level"]


@pytest.mark.parametrize(
    ("procedures", "message"),
    [
        (CURRENT_PROCEDURES | {"alarm": "later-2"}, "alarm='later-2'.*within-fold-concordance-1"),
        (CURRENT_PROCEDURES | {"power": "later-2"}, r"power='later-2'.*\(none\)"),
        ({}, "method_level=None"),
    ],
)
def test_an_unknown_procedure_is_named(procedures, message):
    with pytest.raises(InputError, match=message) as caught:
        require_released_procedures(procedures)
    assert caught.value.findings[0].code == "procedure.unknown"
