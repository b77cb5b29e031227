import pandas as pd

import omicfreeze
from tests.studies import invoke_cli, write_study


def test_power_follows_the_cohorts_size_and_not_its_features(tmp_path):
    small, large = (write_study(tmp_path / str(patients), patients=patients) for patients in (24, 96))
    before = omicfreeze.power(small)
    for layer in small.glob("main_[rp]*.csv"):
        table = pd.read_csv(layer, index_col=0)
        table.set_axis(table.index[::-1]).to_csv(layer)
    assert omicfreeze.power(small) == before
    assert [(row.cohort, row.metric, row.score) for row in before] == [("main", "auroc", s) for s in (0.6, 0.75, 0.9)]
    larger = omicfreeze.power(large)[1]
    assert 1.6 < before[1].different / larger.different < 2.7
    # For similar methods, much of the variance is proportional to the difference, so it falls up to fourfold.
    assert 2 < before[1].similar / larger.similar < 4
    assert not (small / "freeze").exists()


def test_the_command_prints_each_difference(tmp_path):
    study = write_study(tmp_path, task="regression")
    result = invoke_cli("power", study)
    assert result.returncode == 0
    assert all(f"{row.similar:.3f}" in result.stdout for row in omicfreeze.power(study))
