import re
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import omicfreeze
from omicfreeze.drafting import toml_lines
from omicfreeze.drafting.draft import draft_protocol
from omicfreeze.drafting.layers import suggest_scaling
from omicfreeze.drafting.toml_lines import format_value
from omicfreeze.errors import InputError
from tests.prerequisites import import_with_h5py
from tests.studies import get_finding_codes

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def select_proposals(draft, outcome, group):
    """Uncomment the lines for the columns `outcome` and `group` in `draft`, as the tutorial instructs."""
    cohort_count = len(tomllib.loads(draft)["cohorts"])
    pair = rf"# (task = .*)\n# (outcome = {{ \w+ = {re.escape(format_value(outcome))})"
    draft, outcomes = re.subn(pair, r"\1\n\2", draft, count=cohort_count)
    draft, groups = re.subn(rf"# (group = {re.escape(format_value(group))})", r"\1", draft)
    assert outcomes == groups == cohort_count
    return draft


def draft_and_check(directory, outcome, group):
    """Run `init`, select `outcome` and `group`, and return the cohort summaries of `check`."""
    path = omicfreeze.init(directory)
    path.write_text(select_proposals(path.read_text(), outcome, group))
    return {name: cohort.summary for name, cohort in omicfreeze.check(directory).manifest.cohorts.items()}


def get_feature_counts(summary):
    return {name: layer.features for name, layer in summary.layers.items()}


def make_samples(prefix="S", sample_count=40):
    rows = np.arange(sample_count)
    return pd.DataFrame(
        {"donor": [f"{prefix}-person{row // 2}" for row in rows], "status": np.where(rows // 2 % 2, "ill", "healthy")},
        pd.Index([f"{prefix}{row:03}" for row in rows], name="sample"),
    )


def make_layer(samples, features, stem="f"):
    rng = np.random.default_rng([features, *samples.index[0].encode()])
    return pd.DataFrame(rng.normal(size=(len(samples), features)), samples.index).add_prefix(stem)


SAMPLES = make_samples()
RNA, PROTEIN = make_layer(SAMPLES, 12, "g"), make_layer(SAMPLES, 7, "p")

PUBLIC = {
    "cptac_ucec": ("MSI_status", "Proteomics_Participant_ID", {"cptac_ucec": (95, 6)}),
    "franzosa_ibd": ("diseaseCat", "Subject_ID", {"discovery": (155, 2), "validation": (65, 2)}),
    "he_infants": ("diet", "Subject", {"he_infants": (277, 2)}),
    "pregnancy_ghaemi": ("gestational_age_weeks", "subjectID", {"pregnancy_ghaemi": (51, 7)}),
    "breast_tcga_mixomics": ("subtype", "sample_id", {"train": (150, 3), "test": (70, 2)}),
    "sle_pathmed": ("group", "sample_id", {f"dataset{number}": (30, 1) for number in range(1, 5)}),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_cohort_passes_check_after_selecting_outcome_and_group(shared_data, tmp_path, name):
    outcome, group, expected = PUBLIC[name]
    directory = shutil.copytree(shared_data / name, tmp_path / name, copy_function=shutil.copyfile)
    for path in (directory, *directory.rglob("*/")):
        path.chmod(0o700)
    summaries = draft_and_check(directory, outcome, group)
    assert {name: (cohort.samples, len(cohort.layers)) for name, cohort in summaries.items()} == expected
    assert {name for name, cohort in summaries.items() if cohort.transport} == {"validation", "test"} & set(expected)


def test_he_infants_proposes_the_infant_first_and_shows_no_id(shared_data):
    draft = draft_protocol(shared_data / "he_infants").text
    assert re.findall(r'# group = "(\w+)"', draft)[0] == "Subject"
    metadata = pd.read_csv(shared_data / "he_infants" / "metadata.tsv", sep="\t")
    assert not [sample_id for sample_id in (*metadata["Sample"], *metadata["Subject"]) if sample_id in draft]
    layers = tomllib.loads(draft)["cohorts"]["he_infants"]["layers"]
    assert {name: layer["transform"] for name, layer in layers.items()} == {"genera": "clr", "mtb": "log2p1"}


def test_check_rejects_draft_without_outcome_or_group(tmp_path):
    SAMPLES.to_csv(tmp_path / "samples.csv")
    RNA.to_csv(tmp_path / "rna.csv")
    path = omicfreeze.init(tmp_path)
    with pytest.raises(InputError, match=r"`outcome` is not set.*`group` is not set"):
        omicfreeze.check(tmp_path)
    path.write_text(re.sub(r"# (task|outcome) =", r"\1 =", path.read_text()))
    with pytest.raises(InputError, match="`group` is not set"):
        omicfreeze.check(tmp_path)


def write_uninformative_names(directory):
    SAMPLES.reset_index()[["status", "donor", "sample"]].to_csv(directory / "table1.txt", sep=";", index=False)
    RNA.T.to_csv(directory / "rna.tsv.gz", sep="\t")
    PROTEIN.join(SAMPLES["status"]).to_parquet(directory / "protein.parquet")
    pd.DataFrame({"gene": RNA.columns, "kind": "coding"}).to_csv(directory / "gene_info.csv", index=False)


def write_subdirectories(directory):
    (directory / "omics").mkdir()
    (directory / "meta").mkdir()
    SAMPLES[["donor"]].to_csv(directory / "meta" / "samples.csv")
    SAMPLES.drop_duplicates().to_csv(directory / "meta" / "clinical.csv", index=False)
    RNA.to_csv(directory / "omics" / "rna.csv")
    PROTEIN.to_csv(directory / "omics" / "protein.csv")


def write_workbook(directory):
    with pd.ExcelWriter(directory / "study.xlsx") as writer:
        for name, frame in {"rna": RNA.T, "Sheet 2": SAMPLES, "protein": PROTEIN}.items():
            frame.to_excel(writer, sheet_name=name)


def write_wide_table(directory):
    wide = pd.concat([SAMPLES, RNA.add_prefix("rna_"), PROTEIN.add_prefix("protein.")], axis=1)
    wide.to_csv(directory / "all.csv", index=False)


@pytest.mark.parametrize("write", [write_uninformative_names, write_subdirectories, write_workbook, write_wide_table])
def test_cohort_is_detected_in_each_directory_layout(tmp_path, write):
    write(tmp_path)
    (cohort,) = draft_and_check(tmp_path, "status", "donor").values()
    assert (cohort.samples, cohort.groups, cohort.classes) == (40, 20, ("healthy", "ill"))
    assert get_feature_counts(cohort) == {"protein": 7, "rna": 12}


def test_one_table_with_the_outcome_beside_unprefixed_features(tmp_path):
    SAMPLES.join(RNA).to_csv(tmp_path / "metabolites.csv")
    PROTEIN.to_csv(tmp_path / "protein.csv")
    (cohort,) = draft_and_check(tmp_path, "status", "donor").values()
    assert get_feature_counts(cohort) == {"metabolites": 12, "protein": 7}


def test_tables_with_no_ids_are_matched_by_position_with_a_warning(tmp_path):
    for name, frame in {"y": SAMPLES[["status"]], "rna": RNA, "protein": PROTEIN}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    (cohort,) = draft_and_check(tmp_path, "status", "@row").values()
    assert get_feature_counts(cohort) == {"protein": 7, "rna": 12}
    assert "MAKE SURE" in (tmp_path / "protocol.toml").read_text()


def test_a_sample_table_of_an_id_and_a_number(tmp_path):
    SAMPLES[[]].assign(ic50=np.arange(40) / 7).to_csv(tmp_path / "drug.csv")
    RNA.to_csv(tmp_path / "rna.csv")
    (cohort,) = draft_and_check(tmp_path, "ic50", "sample").values()
    assert (cohort.task, get_feature_counts(cohort)) == ("regression", {"rna": 12})


def make_anndata(frame, obs):
    obs = obs.loc[frame.index].astype(object).set_axis(frame.index.astype(object))
    return import_with_h5py("anndata").AnnData(
        frame.to_numpy(), obs=obs, var=pd.DataFrame(index=frame.columns.astype(object))
    )


def test_mudata_with_one_modality_reversed_and_one_a_subset(tmp_path):
    with pd.option_context("future.infer_string", False):
        modalities = {"rna": make_anndata(RNA[::-1], SAMPLES), "protein": make_anndata(PROTEIN[:30], SAMPLES[[]])}
        import_with_h5py("mudata").MuData(modalities).write(tmp_path / "study.h5mu")
    (cohort,) = draft_and_check(tmp_path, "rna:status", "rna:donor").values()
    assert {name: layer.samples for name, layer in cohort.layers.items()} == {"protein": 30, "rna": 40}
    protocol = tmp_path / "protocol.toml"
    protocol.write_text(protocol.read_text().replace('"rna:status"', '"status"'))
    with pytest.raises(InputError, match="Did you mean 'rna:status'"):
        omicfreeze.check(tmp_path)


def test_anndata_file_is_drafted(tmp_path):
    with pd.option_context("future.infer_string", False):
        make_anndata(RNA, SAMPLES).write(tmp_path / "rna.h5ad")
    (cohort,) = draft_and_check(tmp_path, "status", "donor").values()
    assert get_feature_counts(cohort) == {"rna": 12}


def test_gct_annotation_rows_serve_as_sample_table(tmp_path):
    body = SAMPLES.join(RNA).T.to_csv(sep="\t", index_label="id")
    (tmp_path / "rna.gct").write_text(f"#1.3\n12\t40\t0\t2\n{body}")
    (cohort,) = draft_and_check(tmp_path, "status", "donor").values()
    assert get_feature_counts(cohort) == {"rna": 12}


def test_cbioportal_study_directory_is_drafted(tmp_path):
    patients = [f"TCGA-AA-{number:04}" for number in range(40)]
    ids = [f"{patient}-01" for patient in patients]
    clinical = {
        "sample": {"PATIENT_ID": patients, "SAMPLE_ID": ids, "SAMPLE_TYPE": "Primary"},
        "patient": {"PATIENT_ID": patients, "OS_STATUS": ["0:LIVING", "1:DECEASED"] * 20, "OS_MONTHS": range(1, 41)},
    }
    for kind, columns in clinical.items():
        preamble = "".join("#" + "\t".join([word] * 3) + "\n" for word in ("Name", "About", "STRING", "1"))
        table = pd.DataFrame(columns).to_csv(sep="\t", index=False)
        (tmp_path / f"data_clinical_{kind}.txt").write_text(preamble + table)
    genes = pd.DataFrame({"Hugo_Symbol": RNA.columns, "Entrez_Gene_Id": ["1", "1", "", *map(str, range(2, 11))]})
    matrix = genes.join(RNA.set_axis(ids).T.reset_index(drop=True))
    for name in ("data_log2_cna.txt", "data_mrna_zscores_ref_all_samples.txt"):
        matrix.to_csv(tmp_path / name, sep="\t", index=False)
    segments = pd.DataFrame({"ID": ids * 3, "chrom": 1, "start": 5, "end": 9, "marks": 2, "mean": 0.5})
    segments.to_csv(tmp_path / "data_cna_hg19.seg", sep="\t", index=False)
    (tmp_path / "meta_study.txt").write_text("type_of_cancer: brca\n")
    (cohort,) = draft_and_check(tmp_path, "OS_MONTHS", "PATIENT_ID").values()
    assert (cohort.task, cohort.class_samples, get_feature_counts(cohort)) == ("survival", (20, 20), {"log2_cna": 10})
    assert "TCGA" not in (tmp_path / "protocol.toml").read_text()


def test_holdout_inherits_positive_class_of_training_cohort(tmp_path):
    for part, rare, common in (("train", "A", "B"), ("test", "B", "A")):
        samples = make_samples(part, 60).assign(status=[rare] * 20 + [common] * 40)
        samples.to_csv(tmp_path / f"samples_{part}.csv")
        make_layer(samples, 12).to_csv(tmp_path / f"rna_{part}.csv")
    summaries = draft_and_check(tmp_path, "status", "donor")
    assert summaries["samples_test"].transport["rna"].shared_features == 12
    assert summaries["samples_test"].classes == summaries["samples_train"].classes


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("version https://git-lfs.github.com/spec/v1\n", "file.lfs_pointer"),
        (PROTEIN.astype(object).mask(PROTEIN < -2, "<LOD").to_csv(), "layer.not_a_number"),
    ],
    ids=["pointer", "stray text"],
)
def test_unreadable_layer_is_drafted_and_reported_by_check(tmp_path, content, code):
    SAMPLES.to_csv(tmp_path / "samples.csv")
    RNA.to_csv(tmp_path / "rna.csv")
    (tmp_path / "protein.csv").write_text(content)
    with pytest.raises(InputError) as raised:
        draft_and_check(tmp_path, "status", "donor")
    assert get_finding_codes(raised) <= {code, "source.lfs_pointer"}
    assert "S0" not in (tmp_path / "protocol.toml").read_text()


@pytest.mark.parametrize(
    "label",
    [
        "{0}.bam",
        "/me/{0}.sorted.bam",
        "D:\\me\\{0}.raw",
        "me/{0}/Aligned.bam",
        "{0}_S{1}_L001",
        "Area: {0} (F{1})",
    ],
)
def test_inferred_id_pattern_contains_no_id_or_directory_name(tmp_path, label):
    SAMPLES.assign(age=range(40)).to_csv(tmp_path / "samples.csv")
    labelled = RNA.set_axis([label.format(sample_id, index) for index, sample_id in enumerate(RNA.index)])
    labelled.add_prefix("t").T.to_csv(tmp_path / "transposed.csv")
    labelled.add_prefix("l").to_csv(tmp_path / "labelled.csv")
    RNA.to_csv(tmp_path / "plain.csv")
    (cohort,) = draft_and_check(tmp_path, "status", "donor").values()
    sizes = {name: (layer.samples, layer.features) for name, layer in cohort.layers.items()}
    assert sizes == dict.fromkeys(("labelled", "plain", "transposed"), (40, 12))
    assert not re.search(r"S0\d\d|\bme\b", (tmp_path / "protocol.toml").read_text())


def test_maxquant_gives_its_lfq_intensities_without_decoys_and_with_zeros_missing(tmp_path):
    SAMPLES.to_csv(tmp_path / "samples.csv")
    lfq = np.exp(2 * make_layer(SAMPLES, 120) + 16).round().mask(lambda values: values < 1e6, 0).T
    lfq = lfq.rename(index={"f0": "REV__f0", "f1": "CON__f1"}).rename_axis("Protein IDs")
    parts = {"Peptides": (lfq > 0) * 3, "Intensity": lfq + 5, "LFQ intensity": lfq}
    table = pd.concat([part.add_prefix(f"{kind} ") for kind, part in parts.items()], axis=1)
    table.assign(Reverse=["+"] + [""] * 119, id=range(120)).to_csv(tmp_path / "proteinGroups.txt", sep="\t")
    (cohort,) = draft_and_check(tmp_path, "status", "donor").values()
    assert "81 of its 121 labels do not match `id_pattern`" in cohort.notes[0].message
    layer = cohort.layers["proteinGroups"]
    assert (layer.features, layer.missing_share) == (118, pytest.approx((lfq[2:] == 0).mean(axis=None)))
    assert layer.highest == pytest.approx(np.log2(lfq[2:].max(axis=None)), abs=0.06)


@pytest.mark.parametrize(
    ("layer", "expected_text"),
    [
        (RNA.rename(index=lambda sample_id: sample_id.replace("S", "run")).T, "id_pattern"),
        (RNA.melt(ignore_index=False).assign(limit=0.5), "long table"),
    ],
    ids=["other ids", "long"],
)
def test_mismatched_table_is_drafted_and_reported_by_check(tmp_path, layer, expected_text):
    SAMPLES.assign(age=range(40)).to_csv(tmp_path / "samples.csv")
    layer.to_csv(tmp_path / "rna.csv")
    with pytest.raises(InputError, match=expected_text):
        draft_and_check(tmp_path, "status", "donor")


def test_levels_that_differ_by_case_are_proposed_as_one(tmp_path):
    SAMPLES.assign(status=["ILL", *SAMPLES["status"][1:]]).to_csv(tmp_path / "samples.csv")
    RNA.to_csv(tmp_path / "rna.csv")
    (cohort,) = draft_and_check(tmp_path, "status", "donor").values()
    assert (cohort.classes, cohort.class_samples) == (("healthy", "ill"), (19, 21))


def test_skipped_files_are_named_unless_named_after_a_sample(tmp_path):
    SAMPLES.assign(who=[f"P{row % 6}7" for row in range(40)], twin=SAMPLES["donor"]).to_csv(tmp_path / "samples.csv")
    RNA.to_csv(tmp_path / "rna.csv")
    for name in ("README.md", "S001_qc.pdf"):
        (tmp_path / name).write_text("text")
    draft = draft_protocol(tmp_path).text
    assert "README.md" in draft
    assert not re.search(r"S001|person\d|P\d7", draft)


def test_directory_without_cohort_raises_input_error(tmp_path):
    RNA.T.to_csv(tmp_path / "rna.csv")
    (tmp_path / "samples.csv").write_text("<html>\n<body>Log in</body></html>")
    with pytest.raises(InputError) as raised:
        draft_protocol(tmp_path)
    assert get_finding_codes(raised) == {"draft.no_cohort", "file.html"}
    with pytest.raises(InputError, match="is not a directory"):
        draft_protocol(tmp_path / "nowhere")


def test_toml_syntax_in_names_is_escaped(tmp_path):
    injected_name = 'a"\\\n[cohorts.x]\ngroup = "sample"\x7f #'
    SAMPLES.rename(columns={"status": injected_name}).replace("ill", f"{injected_name}!").to_csv(
        tmp_path / "samples.csv"
    )
    RNA.to_csv(tmp_path / 'r"na\n].csv')
    (tmp_path / "notes\nseed = 2.md").write_text("words")
    (drafted,) = tomllib.loads(draft_protocol(tmp_path).text)["cohorts"].values()
    assert set(drafted) == {"samples", "layers"}
    (cohort,) = draft_and_check(tmp_path, injected_name, "donor").values()
    assert cohort.classes == ("healthy", f"{injected_name}!")


@given(st.text(), st.text())
def test_any_text_round_trips_as_key_value_and_comment(name, text):
    line = toml_lines.format_setting(toml_lines.format_key(name), {name: [text]}, text)
    assert tomllib.loads("\n".join([*toml_lines.format_comment(text), line])) == {name: {name: [text]}}
    assert tomllib.loads(toml_lines.format_proposal("a", text, text)) == {}


@pytest.mark.parametrize(
    ("draw", "transform"),
    [
        (lambda rng, size: rng.dirichlet(np.ones(size[1]), size[0]), "clr"),
        (lambda rng, size: 100 * rng.dirichlet(np.ones(size[1]), size[0]), "clr"),
        (lambda rng, size: rng.lognormal(4, 2, size).round(), "log_cpm"),
        (lambda rng, size: rng.lognormal(4, 2, size), "log2p1"),
        (lambda rng, size: rng.normal(20, 3, size), None),
        (lambda rng, size: rng.normal(0, 500, size), None),
        (lambda rng, size: rng.beta(0.5, 0.5, size), None),
        (lambda rng, size: rng.integers(0, 3, size), None),
    ],
    ids=["proportions", "percentages", "counts", "abundances", "logged", "centred", "methylation", "genotypes"],
)
def test_transform_is_proposed_only_for_compositions_counts_and_abundances(draw, transform):
    proposed = suggest_scaling(draw(np.random.default_rng(0), (30, 200)).astype(np.float32))
    assert proposed.get("transform", [None])[0] == transform
