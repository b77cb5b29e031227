"""Resolve the conclusions that `across_cohorts` registers."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from omicfreeze.protocol.plan import iter_declared_contrasts
from omicfreeze.schemas.manifest import CURRENT_FORMAT, FrozenConclusion
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.summaries import CohortSummary


def plan_conclusions(
    protocol: Protocol,
    summaries: Mapping[str, CohortSummary],
    methods: Mapping[str, Collection[str]],
    previous: Sequence[FrozenConclusion],
    manifest_format: int = CURRENT_FORMAT,
) -> tuple[FrozenConclusion, ...]:
    """Return one conclusion for each pair of methods of each table, then those of `previous` that were ever primary.

    An amendment thus cannot hide a conclusion, which stays as context over those of its cohorts that remain.
    """
    cohorts = defaultdict(set)
    for contrast, table in iter_declared_contrasts(protocol, summaries, methods, manifest_format):
        if contrast.across_cohorts:
            cohorts[table, contrast.a, contrast.b].add(contrast.cohort)
    registered = [
        FrozenConclusion(a=a, b=b, cohorts=tuple(sorted(names)), primary=table.primary, margin=table.margin)
        for (table, a, b), names in cohorts.items()
    ]
    # Of two tables that ask the same question, the primary one with the larger margin holds, as for contrasts.
    ranked = sorted(registered, key=lambda each: (each.primary, each.margin or 0))
    planned = dict.fromkeys((each.a, each.b, each.cohorts) for each in registered)
    by_key = {(each.a, each.b, each.cohorts): each for each in ranked}
    for former in (each for each in previous if each.primary or each.purpose == "former_primary"):
        names = tuple(name for name in former.cohorts if {former.a, former.b} <= set(methods.get(name, ())))
        key = former.a, former.b, names
        if names and not (key in by_key and by_key[key].primary):
            planned[key] = None
            by_key[key] = former.model_copy(update={"cohorts": names, "primary": False, "purpose": "former_primary"})
    return tuple(by_key[key] for key in planned)
