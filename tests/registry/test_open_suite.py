import pytest

import omicfreeze
from omicfreeze.errors import InputError
from omicfreeze.protocol.loading import load_protocol
from omicfreeze.protocol.plan import check_names
from omicfreeze.schemas.sources import list_sources
from tests.studies import invoke_cli


def test_the_open_suite_pins_every_source_and_prints_every_credit(tmp_path):
    process = invoke_cli("suite", tmp_path, "--name", "open")
    protocol = load_protocol(tmp_path)
    check_names(protocol)
    assert (process.returncode, len(protocol.cohorts)) == (0, 18)
    for source in list_sources(protocol).values():
        assert source.sha256
        assert source.size
        assert len(source.url.split("/")[5]) == 40  # A commit, not a branch.
    for name, spec in protocol.cohorts.items():
        assert spec.public
        assert all(text in process.stdout for text in (name, spec.samples.licence, spec.samples.citation))
    assert [(each.a, each.b) for each in protocol.contrasts if each.across_cohorts] == [
        ("joint_linear", "best_layer"),
        ("covariates_plus_omics", "covariates_only"),
    ]


def test_an_unknown_suite_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="expected one of open, reference"):
        omicfreeze.suite(tmp_path / "study", name="closed")
    assert not (tmp_path / "study").exists()
