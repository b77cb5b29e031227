import numpy as np

from omicfreeze.registry.sample_checks import find_duplicates


def test_samples_with_few_taxa_are_not_duplicates_after_clr_but_a_copy_is():
    rng = np.random.default_rng(0)
    counts = np.exp(rng.normal(5, 2, (130, 90))) * (rng.random((130, 90)) < np.linspace(0.05, 0.6, 90))
    counts[:6] = 0
    counts[:6, -8:] = np.exp(rng.normal(5, 1, (6, 8)))
    counts[-1] = counts[-2]
    logs = np.log(np.where(counts > 0, counts, np.where(counts > 0, counts, np.inf).min(axis=1, keepdims=True) / 2))
    values = (logs - logs.mean(axis=1, keepdims=True)).astype(np.float32)
    partners = find_duplicates({"taxa": [values]}, np.arange(130)).partners
    assert np.flatnonzero(partners >= 0).tolist() == [128, 129]
