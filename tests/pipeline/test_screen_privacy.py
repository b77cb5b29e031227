import pandas as pd
import pytest

import omicfreeze
from tests.studies import get_finding_codes, write_study


def test_for_each_rejects_a_column_of_identifying_text(tmp_path):
    write_study(tmp_path, task="regression", patients=60, keys='for_each = "comment"')
    samples = pd.read_csv(tmp_path / "main_samples.csv")
    samples["comment"] = [f"record {row}" if row < 70 else "blank" for row in range(len(samples))]
    samples.to_csv(tmp_path / "main_samples.csv", index=False)
    with pytest.raises(omicfreeze.InputError) as raised:
        omicfreeze.freeze(tmp_path)
    assert get_finding_codes(raised) == {"samples.identifying"}
