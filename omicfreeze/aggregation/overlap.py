"""The covariance between estimates from cohorts that share samples."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omicfreeze.aggregation.random_effects import Estimates, tabulate_models
from omicfreeze.aggregation.repeat_covariance import SamplingModel
from omicfreeze.arrays import Floats, Ints
from omicfreeze.errors import make_integrity_error
from omicfreeze.store.layout import LINKS_FILE
from omicfreeze.store.sealed import Freeze
from omicfreeze.store.serialization import parse_table, read_pinned_file


@dataclass(frozen=True)
class Membership:
    """The samples of one cohort."""

    groups: Ints
    """`[sample]`: dense codes within the cohort."""
    links: Ints
    """`[2, sample]`: the study-wide codes of the sample id and of the group label."""
    unit: bytes
    """Equal for cohorts with the same outcome on the same samples, which count as one."""

    @classmethod
    def from_arrays(cls, groups: Ints, links: Ints, y: Floats) -> Membership:
        return cls(groups, links, hashlib.sha256(links[0].tobytes() + y.tobytes()).digest())


@dataclass(frozen=True)
class CohortEstimate:
    model: SamplingModel
    influence: Floats
    """`[group]`: each group's term in the error of the estimate, up to a factor."""
    membership: Membership


def read_links(freeze: Freeze) -> dict[str, Ints]:
    """Return `Membership.links` for each cohort that has an outcome. Without `LINKS_FILE`, no code is shared."""
    manifest = freeze.manifest
    sizes = {name: manifest.cohorts[name].summary.samples for name in sorted(manifest.supervised_cohorts)}
    links = np.tile(np.arange(row_count := sum(sizes.values())), (2, 1))
    if LINKS_FILE in manifest.files:
        table = parse_table(read_pinned_file(freeze.directory, LINKS_FILE, manifest.files), LINKS_FILE)
        links = table[["sample", "group"]].to_numpy(np.int64).T
        if links.shape[1] != row_count or links.max() >= row_count:
            message = f"must have {row_count} rows, with codes under {row_count}. Restore it from a copy."
            raise make_integrity_error("samples.mismatch", message, LINKS_FILE)
    return dict(zip(sizes, np.split(links, np.cumsum(list(sizes.values()))[:-1], axis=1), strict=True))


def assign_units(memberships: Sequence[Membership]) -> list[list[int]]:
    """Return the indices into `memberships` of each unit, in order of first appearance."""
    units = defaultdict(list)
    for index, membership in enumerate(memberships):
        units[membership.unit].append(index)
    return list(units.values())


def _sum_by_code(codes: Ints, terms: Floats) -> tuple[Ints, Floats]:
    distinct_codes, indices = np.unique(codes, return_inverse=True)
    return distinct_codes, np.asarray(np.bincount(indices, terms), np.float64)


def _compute_error_terms(members: Sequence[CohortEstimate], link: int) -> tuple[Ints, Floats]:
    """Return the codes of row `link` of the links, and their terms in the error of the mean of `members`.

    A cohort's terms are scaled to its whole variance, which takes the training role of a sample to be as correlated
    between cohorts as its test role.
    """
    all_codes, all_terms = [], []
    for member in members:
        groups, codes = member.membership.groups, member.membership.links[link]
        # A group's term is divided among its codes so that the sum of squares is unchanged.
        rows = np.unique(groups * (codes.max() + 1) + codes, return_index=True)[1]
        terms = (member.influence / np.sqrt(np.bincount(groups[rows])))[groups[rows]]
        codes, terms = _sum_by_code(codes[rows], terms)
        all_codes.append(codes)
        all_terms.append(terms * np.sqrt(member.model.variance / max((terms**2).sum(), 1e-24)) / len(members))
    return _sum_by_code(np.concatenate(all_codes), np.concatenate(all_terms))


def _compute_covariances(units: Sequence[Sequence[CohortEstimate]], link: int) -> Floats:
    """Return each unit's summed covariance with the others, in time linear in the total number of samples."""
    errors = [_compute_error_terms(members, link) for members in units]
    totals = np.bincount(*map(np.concatenate, zip(*errors, strict=True)))
    return np.array([(terms * (totals[codes] - terms)).sum() for codes, terms in errors])


def combine_estimates(cohorts: Sequence[CohortEstimate]) -> Estimates:
    """Average `cohorts` within the units of `assign_units`, and estimate the covariance between the units.

    Cohorts are matched by sample id and by group label, and the match that gives more covariance is used.
    """
    units = [[cohorts[index] for index in unit] for unit in assign_units([each.membership for each in cohorts])]
    means = np.array([tabulate_models([each.model for each in unit]).mean(axis=0) for unit in units])
    by_sample, by_group = (_compute_covariances(units, link) for link in range(2))
    # The tolerance stops rounding error from choosing differently on another machine.
    covariances = by_group if by_group.sum() > by_sample.sum() + 1e-9 * means[:, 1].sum() else by_sample
    return Estimates(means, covariances)
