import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omicfreeze.partitions.masks import compute_mask_digest
from omicfreeze.partitions.registered import build_outcomes, compute_registered_mask_digests, permute_outcome
from omicfreeze.streams import RandomStream
from tests.partitions.builders import GROUPS, ROWS, SAMPLES, FakeFreeze, make_holdout

MASKED = SAMPLES.assign(**{"mask:cna": ROWS + 100, "mask:rna": ROWS + 200})


@pytest.mark.parametrize(("scoring", "batches"), [("pooled", None), ("within_fold", SAMPLES["batch"].to_numpy())])
def test_observed_outcome_is_first_and_each_permutation_has_a_child_stream(scoring, batches):
    y = ROWS[:, None] * 1.0
    permuted = [
        permute_outcome(y, GROUPS, RandomStream(5, "permutation", "original", number), batches) for number in (1, 2)
    ]
    np.testing.assert_array_equal(
        build_outcomes(FakeFreeze(samples=SAMPLES.assign(y=y), scoring=scoring), "c", 2), [y, *permuted]
    )


def test_each_fit_registers_the_masks_of_its_own_rows_and_layers():
    digests = compute_registered_mask_digests(
        FakeFreeze(samples=MASKED, methods={"one": ["rna"], "both": ["cna", "rna"]}), "c"
    )
    assert len(set(digests.values())) == len(digests) == 8
    assert digests["one", 1, 0] == compute_mask_digest({"rna": ROWS[8:] + 200}, {"rna": ROWS[:8] + 200})


def test_a_holdout_registers_its_training_cohorts_masks():
    digests = compute_registered_mask_digests(make_holdout(MASKED[:3], MASKED + 1, methods={"one": ["cna"]}), "c")
    assert digests == {("one", 0, 0): compute_mask_digest({"cna": ROWS + 101}, {"cna": ROWS[:3] + 100})}


SIZES = st.lists(st.integers(1, 4), min_size=4, max_size=20)


def make_shuffled_groups(sizes):
    return np.repeat(np.arange(len(sizes)), sizes)[RandomStream("rows").draw_permutation(sum(sizes))]


@given(SIZES, st.integers(0, 99))
def test_group_level_outcomes_are_permuted_across_groups_of_any_size(sizes, seed):
    groups = make_shuffled_groups(sizes)
    permuted = permute_outcome(groups[:, None] * 1.0, groups, RandomStream(seed))[:, 0]
    pairs = set(zip(groups, permuted, strict=True))
    assert len(pairs) == len(sizes)
    assert sorted(label for _, label in pairs) == list(range(len(sizes)))


@given(SIZES, st.integers(0, 99))
def test_sample_level_outcomes_are_permuted_across_groups_of_equal_size(sizes, seed):
    groups = make_shuffled_groups([*sizes, 2])
    y = np.column_stack([np.arange(len(groups)), groups]).astype(float)
    permuted = permute_outcome(y, groups, RandomStream(seed))
    assert sorted(map(tuple, permuted)) == sorted(map(tuple, y))
    for group in np.unique(groups):
        (source_group,) = set(permuted[groups == group, 1])
        assert (groups == source_group).sum() == (groups == group).sum()


def test_outcomes_are_also_permuted_within_groups():
    groups, visit = np.divmod(np.arange(51), 3)
    y = np.column_stack([visit, groups]).astype(float)
    draws = np.array([permute_outcome(y, groups, RandomStream(seed)) for seed in range(200)])
    assert abs((draws[..., 0] == visit).mean() - 1 / 3) < 0.03
    assert abs((draws[..., 1] == groups).mean() - 1 / 17) < 0.02


def test_labels_cross_between_groups_of_different_sizes():
    groups = np.repeat(np.arange(4), [1, 2, 3, 4])
    labels = {permute_outcome(groups[:, None] * 1.0, groups, RandomStream(seed))[0, 0] for seed in range(40)}
    assert labels == {0, 1, 2, 3}


RELEASED_GROUPS = np.repeat(np.arange(12), [1, 2, 3, 1, 1, 2, 4, 1, 2, 1, 1, 1])


@pytest.mark.parametrize(
    ("y", "recorded"), [(RELEASED_GROUPS, "0336662599BBBB14478A"), (np.arange(20), "021345E6GFBDCA798HIJ")]
)
def test_permutations_match_released_values(y, recorded):
    """An auditor redraws the permuted outcomes, so no release may change them."""
    permuted = permute_outcome(y[:, None] * 1.0, RELEASED_GROUPS, RandomStream(1))
    assert permuted[:, 0].tolist() == [int(digit, 36) for digit in recorded]
