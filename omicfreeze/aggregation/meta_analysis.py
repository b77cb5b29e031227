"""The registered conclusions across cohorts, with their leave-one-out checks and verdicts."""

from collections.abc import Iterator, Mapping, Sequence

from omicfreeze.aggregation.contrasts import SCORE_RESOLUTION
from omicfreeze.aggregation.evidence import CohortEvidence, get_max_difference, rescale_estimate, select_metric
from omicfreeze.aggregation.overlap import assign_units, combine_estimates
from omicfreeze.aggregation.random_effects import Estimates, RandomEffects, fit_random_effects
from omicfreeze.schemas.across_cohorts import LeaveOneOutRow, MetaAnalysisRow
from omicfreeze.schemas.manifest import FrozenConclusion, Manifest
from omicfreeze.schemas.results import ContrastRow

MAX_NAMED_COHORTS = 3
TESTED_COLUMNS = {"a", "b", "metric", "primary", "estimate", "p", "margin", "margin_p"}
VERDICT_COLUMNS = {"p_holm", "margin_p_holm", "q", "margin_q", "verdict"}


def compute_meta_analyses(
    manifest: Manifest, evidence: Mapping[str, CohortEvidence], contrasts: Sequence[ContrastRow]
) -> tuple[list[MetaAnalysisRow], list[LeaveOneOutRow]]:
    """Summarise each conclusion of `manifest`, without verdicts. A smoke run's `evidence` lacks some cohorts."""
    by_key = {(row.cohort, row.a, row.b): row for row in contrasts}
    summaries, checks = [], list[LeaveOneOutRow]()
    for number, conclusion in enumerate(manifest.conclusions, 1):
        metric = select_metric([manifest.cohorts[name].summary.get_task() for name in conclusion.cohorts])
        rows = [by_key[name, conclusion.a, conclusion.b] for name in conclusion.cohorts if name in evidence]
        analysis = MetaAnalysis(number, conclusion, metric, evidence, rows)
        summaries.append(analysis.build_row())
        checks += analysis.iter_leave_one_out_rows()
    return summaries, checks


class MetaAnalysis:
    """One `conclusion`, whose per-cohort contrasts are `rows`."""

    def __init__(
        self,
        number: int,
        conclusion: FrozenConclusion,
        metric: str,
        evidence: Mapping[str, CohortEvidence],
        rows: Sequence[ContrastRow],
    ) -> None:
        self.conclusion, self.metric, self.evidence, self.rows = conclusion, metric, evidence, rows
        self.labels = {"conclusion": number, "a": conclusion.a, "b": conclusion.b}
        self.cohorts = {
            row.cohort: rescale_estimate(difference, evidence[row.cohort].get_scale(metric))
            for row in rows
            if (difference := evidence[row.cohort].differences.get((row.a, row.b)))
        }
        self.estimates = combine_estimates(list(self.cohorts.values())) if self.cohorts else None

    def build_row(self) -> MetaAnalysisRow:
        conclusion, missing = self.conclusion, [name for name in self.conclusion.cohorts if name not in self.cohorts]
        failed = [self.evidence[row.cohort] for row in self.rows if self._has_failed(row)]
        columns = {**self.labels, "metric": self.metric, "cohort_count": len(self.cohorts)}
        columns |= {"primary": conclusion.primary, "margin": conclusion.margin}
        if missing:
            names = ", ".join(missing[:MAX_NAMED_COHORTS]) + ", ..." * (len(missing) > MAX_NAMED_COHORTS)
            columns["reason"] = f"no estimate in {len(missing)} of {len(conclusion.cohorts)} cohorts ({names})"
        if self.estimates is None:
            return MetaAnalysisRow.model_validate(columns | {"status": "failed" if failed else "non_estimable"})
        fit = fit_random_effects(self.estimates)
        # Dropping the cohorts in which a method fails must not be what gives the verdict.
        fits = [fit, fit_random_effects(self._impute_failures(self.estimates, failed))]
        columns |= self._describe_fit(fit) | {"p": _test_value(fits, 0), "standard_error": fit.standard_error}
        columns |= {"unit_count": fit.count, "effective_count": fit.effective_count}
        if fit.between_variance is not None:
            low, high = self._clip_interval(fit.compute_prediction_interval(), fit.mean)
            columns |= {"prediction_low": low, "prediction_high": high}
            columns |= {"heterogeneity": fit.heterogeneity, "tau": fit.between_variance**0.5}
        if conclusion.margin is not None:
            columns["margin_p"] = _test_value(fits, conclusion.margin) if fit.mean < conclusion.margin else 1.0
        return MetaAnalysisRow.model_validate(columns)

    def _has_failed(self, row: ContrastRow) -> bool:
        """Return whether a method of `row` failed, or declined a cohort in which the other has a score."""
        cohort = self.evidence[row.cohort]
        return row.status == "failed" or (not cohort.is_confounded and len({row.a, row.b} & cohort.scores.keys()) == 1)

    def _impute_failures(self, estimates: Estimates, failed: Sequence[CohortEvidence]) -> Estimates:
        """Add the `failed` cohorts to `estimates`, with the score of chance for a method that has none."""
        values = []
        for cohort in failed:
            a, b = (
                cohort.scores.get(name, cohort.task.chance_score) for name in (self.conclusion.a, self.conclusion.b)
            )
            values.append((a - b) * cohort.get_scale(self.metric))
        return estimates.append_values(values)

    def iter_leave_one_out_rows(self) -> Iterator[LeaveOneOutRow]:
        names, units = list(self.cohorts), assign_units([each.membership for each in self.cohorts.values()])
        by_cohort: dict[str, Mapping[str, object]] = {}
        for index, unit in enumerate(units):
            columns = {"weight": 1 / (len(units) * len(unit))}
            if self.estimates and len(units) > 1:
                columns |= self._describe_fit(fit_random_effects(self.estimates.omit_unit(index)))
            by_cohort |= {names[member]: columns for member in unit}
        for row in self.rows:
            problem = {"status": "failed" if row.status == "failed" else "non_estimable", "reason": row.reason}
            labels = {**self.labels, "cohort": row.cohort, "scale": self.evidence[row.cohort].get_scale(self.metric)}
            yield LeaveOneOutRow.model_validate({**labels, **by_cohort.get(row.cohort, problem)})

    def _clip_interval(self, interval: tuple[float, float], mean: float) -> tuple[float, float]:
        limit = max(get_max_difference(self.metric), abs(mean))
        return max(interval[0], -limit), min(interval[1], limit)

    def _describe_fit(self, fit: RandomEffects) -> dict[str, float]:
        low, high = self._clip_interval(fit.compute_interval(), fit.mean)
        return {"estimate": fit.mean, "low": low, "high": high, "p": _test_value([fit], 0)}


def _test_value(fits: Sequence[RandomEffects], value: float) -> float:
    """Return the largest p-value of `value` in `fits`, or 1 unless all their means are on the same side of it."""
    differences = [fit.mean - value for fit in fits]
    if min(differences) < SCORE_RESOLUTION and max(differences) > -SCORE_RESOLUTION:
        return 1.0
    return max(fit.compute_p(value) for fit in fits)


def to_contrast_row(row: MetaAnalysisRow) -> ContrastRow:
    """Return what `assign_verdicts` needs of `row`, so that conclusions and contrasts are adjusted as one family."""
    return ContrastRow(cohort="", purpose="registered", test="delong", **row.model_dump(include=TESTED_COLUMNS))


def copy_verdict(row: MetaAnalysisRow, tested: ContrastRow) -> MetaAnalysisRow:
    return row.model_copy(update=tested.model_dump(include=VERDICT_COLUMNS))
