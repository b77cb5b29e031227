"""Validate gene sets at the freeze, and score pathways. A unit is one cohort in one gene universe."""

from collections.abc import Iterator, Mapping
from typing import Any

from omicfreeze.analyses.batches import check_confounding
from omicfreeze.analyses.interface import Analysis, CohortData, PreparedResource, SourceFiles, UnitInputs, UnitKey
from omicfreeze.analyses.pathways.schema import PathwaysSpec
from omicfreeze.comparators.interface import Rows
from omicfreeze.comparators.neural.membership import MIN_LARGE_PATHWAY_GENES, GeneSets
from omicfreeze.errors import make_input_error
from omicfreeze.readers.gene_sets import read_gene_sets
from omicfreeze.readers.table import format_examples
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.summaries import Note
from omicfreeze.store import layout

MIN_GENES = {"large": MIN_LARGE_PATHWAY_GENES, "annotated": 1}
MIN_OVERLAP = 0.05


class PathwayAnalysis(Analysis[PathwaysSpec]):
    @property
    def libraries(self) -> Mapping[str, str]:
        return {"gseapy": "pathways"}

    def prepare_resource(self, cohorts: Mapping[str, CohortData], files: SourceFiles) -> PreparedResource:
        source, ignore_case = files["gene_sets"], self.spec.ignore_case
        parsed = read_gene_sets(source.path, source.name, self.spec.gene_sets.encoding)
        normalize = GeneSets({}, ignore_case).normalize_name
        gene_sets = GeneSets({name: sorted(set(map(normalize, genes))) for name, genes in parsed.items()}, ignore_case)
        notes = [note for name, data in cohorts.items() for note in self._check_cohort(name, data, gene_sets)]
        seconds = {name: self._estimate_seconds(name, data, gene_sets) for name, data in cohorts.items()}
        resource: dict[str, Any] = {"gene_sets": vars(gene_sets), "seconds": seconds}
        if self.adjusts_confounders:
            resource["within_batches"] = True
        return PreparedResource(resource, notes)

    def _check_cohort(self, cohort: str, data: CohortData, gene_sets: GeneSets) -> Iterator[Note]:
        task = data.summary.get_task()
        if not task.has_outcome:
            message = f'cohort {cohort!r} has task = "none", but pathways are scored against an outcome. Give it one.'
            raise make_input_error("pathways.no_outcome", message, layout.PROTOCOL_FILE)
        if task.is_one_vs_rest:
            message = f"In {cohort}, the class {data.summary.classes[-1]!r} is compared with all others"
            yield Note(code="pathways.classes", message=message)
        if data.summary.batches > 1:
            message = f"In {cohort}, pathways are scored and labels are permuted within {data.summary.batches} batches"
            yield Note(code="pathways.batches", message=message)
        yield from check_confounding(cohort, data.y, data.batches)
        annotated = set[str]().union(*gene_sets.sets.values())
        for layer in data.resolve_layers(self.spec.layers):
            features = data.features[layer]
            if not (shared := len(annotated.intersection(map(gene_sets.normalize_name, features)))):
                raise _make_overlap_error(f"layer {layer!r} of cohort {cohort!r}", features, annotated)
            message = f"In {cohort}, {shared:,} of the {len(features):,} features of {layer} are in a gene set"
            warning = shared < MIN_OVERLAP * min(len(features), len(annotated))
            yield Note(code="pathways.overlap", message=message, warning=warning)

    def _estimate_seconds(self, cohort: str, data: CohortData, gene_sets: GeneSets) -> dict[str, float]:
        """Return the estimated run time of each universe, and raise `InputError` if one is empty."""
        layers = data.resolve_layers(self.spec.layers)
        measured = {gene_sets.normalize_name(feature) for layer in layers for feature in data.features[layer]}
        gene_count = len(measured & set[str]().union(*gene_sets.sets.values()))
        sizes, seconds = [len(measured.intersection(members)) for members in gene_sets.sets.values()], {}
        for universe in self.spec.universes:
            if not (tested := [size for size in sizes if size >= MIN_GENES[universe]]):
                message = (
                    f"no gene set has {MIN_LARGE_PATHWAY_GENES} of the genes that cohort {cohort!r} measures, so the "
                    "universe `large` is"
                    ' empty. Set universes = ["annotated"].'
                )
                raise make_input_error("pathways.empty_universe", message, layout.PROTOCOL_FILE)
            list_seconds = (1 + self.spec.baselines) * (6e-5 * sum(tested) + 3e-7 * gene_count * len(tested))
            seconds[str(universe)] = round(
                list_seconds + 5e-8 * self.spec.permutations * (sum(tested) + 5 * gene_count), 1
            )
        return seconds

    def list_units(self, resource: Any) -> dict[UnitKey, float]:
        seconds = resource["seconds"]
        return {(cohort, universe): estimate for cohort in seconds for universe, estimate in seconds[cohort].items()}

    def run_unit(self, key: UnitKey, inputs: UnitInputs) -> Iterator[Record]:
        # GSEApy takes seconds to import, and `check` and `freeze` do not need it.
        from omicfreeze.analyses.pathways.enrichment import PathwayScorer, compare_approaches, generate_labellings

        cohort, universe = map(str, key)
        data, stream = inputs.cohorts[cohort], inputs.stream.derive_child(cohort)
        rows = Rows(data.layers, data.features).select_layers(data.resolve_layers(self.spec.layers))
        batches = data.batches * ("within_batches" in inputs.resource)
        scorer = PathwayScorer(rows, GeneSets(**inputs.resource["gene_sets"]), MIN_GENES[universe], stream, batches)
        labels = generate_labellings(data, batches, self.spec.permutations, stream.derive_child("labels"))
        return compare_approaches(scorer, labels, self.spec, cohort=cohort, universe=universe)


def _make_overlap_error(subject: str, features: tuple[str, ...], annotated: set[str]) -> Exception:
    advice = "Use gene sets with ids of the same kind, set the layer's `feature_id`, or leave it out of `layers`."
    if {gene.upper() for gene in annotated}.intersection(map(str.upper, features)):
        advice = "Some differ only in case: set ignore_case = true."
    message = (
        f"no feature of {subject} is in a gene set. The layer has {format_examples(features)}, and the sets have"
        f" {format_examples(sorted(annotated))}. {advice}"
    )
    return make_input_error("pathways.no_overlap", message, layout.PROTOCOL_FILE)


ANALYSIS = PathwayAnalysis
