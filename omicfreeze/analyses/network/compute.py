"""Test pairwise correlations. A unit tests a range of variables against all later ones."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from omicfreeze.analyses.interface import (
    Analysis,
    CohortData,
    PreparedResource,
    SourceFiles,
    UnitInputs,
    UnitKey,
    get_draw_range,
)
from omicfreeze.analyses.network.correlations import MIN_SAMPLES, PAIR_STATISTICS
from omicfreeze.analyses.network.independence import compute_p_values
from omicfreeze.analyses.network.references import BLOCK_COUNT, AdjustedVariables, SelectedParts, adjust_variables
from omicfreeze.analyses.network.schema import BINS_PER_DECADE, NetworkSpec, SealedPair, SealedTally
from omicfreeze.analyses.variables.adjustments import (
    Adjustments,
    is_binarized,
    iter_adjustment_notes,
    iter_compositions,
    plan_adjustments,
)
from omicfreeze.analyses.variables.compute import (
    COVARIATES,
    Variable,
    extract_values,
    get_covariate_name,
    make_variables_error,
    select_variables,
)
from omicfreeze.analyses.variables.schema import FeatureSelection
from omicfreeze.arrays import Floats, Ints
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.summaries import Note

MAX_VARIABLES = 30_000
MAX_VALUES = 50_000_000
MAX_UNITS = 32
MAX_SEALED_PAIRS = 4_000_000
UNIT_SECONDS = 5
PAIRS_PER_BLOCK = 400_000
"""The approximate number of pairs that are tested at once, which bounds memory."""
MIN_TALLIED_P = 1e-20
MIN_RECOMMENDED_GROUPS = 20
HEAVY_TAIL_KURTOSIS = 10
"""The excess kurtosis above which a variable counts as heavy-tailed."""
PAIR_FIELDS = ("a", "b", *PAIR_STATISTICS)

type PairBlock = tuple[Ints, Ints, int]
"""The two variable indices of each pair to test, and the number of pairs that screening rejected."""


class NetworkAnalysis(Analysis[NetworkSpec]):
    def prepare_resource(self, cohorts: Mapping[str, CohortData], files: SourceFiles) -> PreparedResource:
        data, summary = cohorts[self.spec.cohort], cohorts[self.spec.cohort].summary
        defaults = {name: FeatureSelection() for name, layer in summary.layers.items() if layer.role != "noise"}
        spec = self.spec.model_copy(update={"variables": self.spec.variables or defaults})
        max_count = min(MAX_VARIABLES, MAX_VALUES // summary.samples)
        variables = select_variables(spec, data, max_count, with_outcome=spec.with_outcome)
        if summary.samples < MIN_SAMPLES:
            message = f"The cohort has {summary.samples} samples, and a test needs {MIN_SAMPLES}."
            raise make_variables_error("samples", message)
        adjustments = plan_adjustments(spec, data, variables) if self.adjusts_confounders else {}
        part_count = sum(variable["layer"] in adjustments.get("compositions", {}) for variable in variables)
        if (value_count := (len(variables) + BLOCK_COUNT * part_count) * summary.samples) > MAX_VALUES:
            message = (
                f"The network has {value_count:,} values, as a part of a composition counts {BLOCK_COUNT + 1} times. "
                f"The limit is {MAX_VALUES:,}. Choose fewer variables with `prevalence` or `most_variable`."
            )
            raise make_variables_error("count", message)
        resource = {"variables": variables, "samples": summary.samples, **adjustments}
        layers = len({variable["layer"] for variable in variables})
        sealed = min(math.comb(len(variables), 2), spec.edges * layers * (len(self.list_units(resource)) + layers // 2))
        if sealed > MAX_SEALED_PAIRS:
            message = f"With edges = {spec.edges}, up to {sealed:,} pairs are sealed."
            raise make_variables_error("edges", f"{message} The limit is {MAX_SEALED_PAIRS:,}. Lower `edges`.")
        return PreparedResource(resource, list(self._check_data(data, variables, adjustments)))

    def _check_data(self, data: CohortData, variables: list[Variable], adjustments: Adjustments) -> Iterator[Note]:
        if data.summary.groups < MIN_RECOMMENDED_GROUPS:
            message = f"With {data.summary.groups} groups, only a very strong correlation can be told from chance"
            yield Note(code="network.few_groups", message=message)
        yield from iter_adjustment_notes(self.spec, data, variables, adjustments)
        variables = [each for each in variables if each["layer"] not in adjustments.get("compositions", {})]
        if self.spec.correlation == "pearson" and variables:
            kurtosis = pd.DataFrame(extract_values(self.spec, data, variables)).kurt()
            if (heavy := int((kurtosis > HEAVY_TAIL_KURTOSIS).sum())) > len(variables) / 4:
                message = (
                    f"A few samples dominate {heavy:,} of the {len(variables):,} variables, so Pearson's correlation "
                    "can show little. Take logarithms, or use Spearman's"
                )
                yield Note(code="network.heavy_tails", message=message, warning=True)

    def list_units(self, resource: Any) -> dict[UnitKey, float]:
        count = len(resource["variables"])
        seconds = math.comb(count, 2) * (1e-7 + 2e-9 * resource["samples"])
        unit_count = min(math.ceil(seconds / UNIT_SECONDS), MAX_UNITS)
        bounds = sorted({round(count * (1 - math.sqrt(1 - unit / unit_count))) for unit in range(unit_count + 1)})
        return dict.fromkeys(pairwise(bounds), seconds / unit_count)

    def run_unit(self, key: UnitKey, inputs: UnitInputs) -> Iterator[Record]:
        data, selected = inputs.cohorts[self.spec.cohort], inputs.resource["variables"]
        values = extract_values(self.spec, data, selected)
        compositions = {
            start: SelectedParts(composition, columns, is_binarized(self.spec, layer))
            for layer, start, composition, columns in iter_compositions(data, selected, inputs.resource)
        }
        batches = data.batches * ("batches" in inputs.resource)
        variables = adjust_variables(
            values, data.groups, batches, compositions, ranked=self.spec.correlation == "spearman"
        )
        sources = np.unique([_get_source_column(variable) for variable in selected], return_inverse=True)[1]
        names = np.array([variable["layer"] for variable in selected])
        layers = [(name, np.flatnonzero(names == name)) for name in dict.fromkeys(names.tolist())]
        for index, (layer_a, indices) in enumerate(layers):
            a_indices = np.intersect1d(indices, get_draw_range(key))
            for layer_b, b_indices in layers[index:] if len(a_indices) else ():
                blocks = self._iter_blocks(variables, a_indices, b_indices, sources)
                top, tally = self._select_top_pairs(variables, blocks)
                yield from (SealedPair(**dict(zip(PAIR_FIELDS, pair, strict=True))) for pair in top.tolist())
                for depth, pairs in sorted((+tally).items()):
                    yield SealedTally(layer_a=layer_a, layer_b=layer_b, depth=depth, pairs=pairs)

    def _iter_blocks(
        self, variables: AdjustedVariables, a_indices: Ints, b_indices: Ints, sources: Ints
    ) -> Iterator[PairBlock]:
        """Yield each pair of the contiguous `a_indices` and `b_indices` once, unless its `sources` are equal."""
        for chunk in np.array_split(a_indices, math.ceil(len(a_indices) * len(b_indices) / PAIRS_PER_BLOCK)):
            rows, columns = slice(chunk[0], chunk[-1] + 1), slice(max(chunk[0], b_indices[0]), b_indices[-1] + 1)
            eligible = (chunk[:, None] < np.r_[columns]) & (sources[rows, None] != sources[columns])
            weak = eligible & variables.screen_weak_pairs(rows, columns, self.spec.false_discovery_rate)
            a, b = np.divmod(np.flatnonzero(eligible ^ weak), eligible.shape[1])
            yield a + rows.start, b + columns.start, int(np.count_nonzero(weak))

    def _select_top_pairs(
        self, variables: AdjustedVariables, blocks: Iterator[PairBlock]
    ) -> tuple[Floats, Counter[int]]:
        """Return `[pair, field]` for the `spec.edges` smallest p-values, and the count of the other pairs by depth."""
        rate, tally = self.spec.false_discovery_rate, Counter[int]()
        threshold = min(ndtri(rate / 2) ** 2, 2)  # A pair whose r² n is smaller fails even the t test.
        top, top_p = np.empty((0, len(PAIR_FIELDS))), np.empty(0)
        for a, b, weak_count in blocks:
            statistics = variables.correlate_pairs(a, b)
            by_name = dict(zip(PAIR_STATISTICS, statistics, strict=True))
            passing = np.flatnonzero(by_name["correlation"] ** 2 * by_name["effective_samples"] > threshold)
            p = compute_p_values({name: values[passing] for name, values in by_name.items()})
            passing, p = passing[p <= rate], p[p <= rate]
            tally[0] += weak_count + int(np.isfinite(by_name["correlation"]).sum()) - len(p)
            top = np.vstack([top, np.column_stack([a[passing], b[passing], statistics.T[passing]])])
            top_p = np.concatenate([top_p, p])
            selected, surplus = np.split(np.argsort(top_p, kind="stable"), [self.spec.edges])
            log_p = np.log10(np.maximum(top_p[surplus], MIN_TALLIED_P))
            depths = np.bincount((-BINS_PER_DECADE * log_p).astype(int))
            tally.update(dict(enumerate(depths.tolist())))
            top, top_p = top[selected], top_p[selected]
        return top, tally


def _get_source_column(variable: Variable) -> str:
    """Return the source column of `variable`. A covariate's levels are mutually exclusive, so are never paired."""
    name = get_covariate_name(variable["name"]) if variable["layer"] == COVARIATES else variable["name"]
    return f"{variable['layer']}:{name}"


ANALYSIS = NetworkAnalysis
