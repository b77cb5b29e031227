import tomllib

import pandas as pd
import tomli_w

import omicfreeze
from omicfreeze.protocol.loading import load_protocol
from omicfreeze.registry.download.endpoints import list_figshare_urls
from omicfreeze.registry.suite import read_suite_protocol
from omicfreeze.schemas.protocol import REFERENCE_METHODS, Design
from omicfreeze.schemas.sources import list_cohort_sources
from tests.registry.standins import TITLE, make_standin_protocol, serve_files, write_files

PRIMARY = ["brca", "depmap", "kirc", "lgg", "ucec"]


def test_the_suite_is_an_ordinary_protocol_with_every_source_pinned_and_credited(tmp_path):
    omicfreeze.suite(tmp_path)
    protocol = load_protocol(tmp_path)
    assert protocol.design == Design(
        methods=REFERENCE_METHODS, repeats=3, scoring="pooled", interval="adaptive_variance"
    )
    sources = [source for spec in protocol.cohorts.values() for source in list_cohort_sources(spec).values()]
    assert len({source.sha256 for source in sources}) == len(sources) == 24
    assert all(
        source.url.startswith("https://") and source.size and source.licence and source.citation for source in sources
    )
    figshare_sources = [source for source in sources if "figshare" in source.url]
    assert len(figshare_sources) == 4
    assert all([source.url, *source.fallback] == list_figshare_urls(source.url) for source in figshare_sources)
    assert all(layer.scale for spec in protocol.cohorts.values() for layer in spec.layers.values())


def test_the_suite_runs_from_download_to_report_on_stand_ins(tmp_path, monkeypatch):
    files, study = tmp_path / "files", tmp_path / "study"
    monkeypatch.setattr("omicfreeze.registry.fetching.get_cache_directory", lambda: tmp_path / "cache")
    write_files(files)
    study.mkdir()
    with serve_files(files) as base_url:
        protocol = make_standin_protocol(files, base_url)
        protocol["design"] |= {"folds": 3, "repeats": 1, "inner_folds": 2, "bootstraps": 50, "permutations": 1}
        for cohort in protocol["cohorts"].values():
            cohort.get("synthetic", {}).update(samples=40, features=10)
        (study / "protocol.toml").write_text(tomli_w.dumps(protocol))
        assert "https:" not in tomli_w.dumps(protocol)
        omicfreeze.freeze(study)
    omicfreeze.run(study, jobs=1)

    metrics, contrasts, anchors = (pd.read_csv(study / f"results/{n}.csv") for n in ("metrics", "contrasts", "anchors"))
    assert set(metrics.cohort) == set(tomllib.loads(read_suite_protocol())["cohorts"])
    assert set(metrics.method[metrics.status == "estimated"]) >= set(REFERENCE_METHODS)
    assert "failed" not in set(metrics.status)
    primary = contrasts[contrasts.primary]
    assert sorted(zip(primary.cohort, primary.a, primary.b, strict=True)) == [
        (cohort, "masked_fusion", "early_neural") for cohort in PRIMARY
    ]
    auroc = metrics[metrics.metric == "auroc"].set_index(["cohort", "method"])
    assert auroc.estimate["cptac", "early_linear"] > 0.8
    assert auroc.status["ucec", "missingness_only"] == "estimated"
    assert auroc.status["ucec_complete", "missingness_only"] == "non_estimable"
    assert set(anchors.cohort) >= {*PRIMARY, "cptac"}
    assert set(anchors.status) == {"estimated"}
    assert TITLE in (study / "results/report.html").read_text(encoding="utf-8")
