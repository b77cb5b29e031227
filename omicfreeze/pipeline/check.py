"""`check`: validate a study and estimate its cost."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from omicfreeze.execution.estimate import Estimate, estimate_cost
from omicfreeze.execution.pool import validate_jobs
from omicfreeze.pipeline.manifest import draft_freeze
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.report.notebook import render_summary
from omicfreeze.schemas.manifest import Manifest


@dataclass(frozen=True)
class Checked:
    """The result of `check`.

    Attributes
    ----------
    manifest : Manifest
        The manifest that `freeze` would write now: cohorts, methods, contrasts and every default.
    estimate : Estimate
        The cost of the run: the number of `fits` and `jobs`, the wall time in `seconds`, and `peak_bytes` of memory.
    """

    manifest: Manifest = field(repr=False)
    estimate: Estimate

    def _repr_html_(self) -> str:
        summaries = {name: cohort.summary for name, cohort in self.manifest.cohorts.items()}
        cohorts = [
            {"cohort": name, **each.model_dump(include={"task", "samples", "groups"})}
            for name, each in summaries.items()
        ]
        layers = [
            {"cohort": name, "layer": layer, **summary.model_dump(exclude={"role", "digest"})}
            for name, each in summaries.items()
            for layer, summary in each.layers.items()
        ]
        warnings = [
            f"{name}: {note.message}" for name, each in summaries.items() for note in each.notes if note.warning
        ]
        cost = f"Estimated cost: {self.estimate.fits:,} fits in about {self.estimate.seconds:,.0f} s."
        tables = {"Cohorts": pd.DataFrame(cohorts), "Layers": pd.DataFrame(layers)}
        return render_summary(self.manifest.protocol.title, [cost], warnings, tables)


def check_study(study: Path, fetcher: Fetcher, jobs: int | None) -> Checked:
    validate_jobs(jobs)
    manifest = draft_freeze(study, fetcher).manifest
    return Checked(manifest, estimate_cost(manifest, jobs))
