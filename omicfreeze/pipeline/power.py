"""`power`: estimate the differences that a study can detect, before it is frozen."""

from pathlib import Path

import numpy as np

from omicfreeze.aggregation.power import DetectableDifference, PowerSimulation
from omicfreeze.pipeline.manifest import draft_freeze
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.store.layout import get_samples_file
from omicfreeze.store.serialization import parse_table


def estimate_power(study: Path, fetcher: Fetcher) -> list[DetectableDifference]:
    draft = draft_freeze(study, fetcher, allow_code=False)
    manifest, differences = draft.manifest, list[DetectableDifference]()
    family_size = max(1, manifest.family_size)
    for name in manifest.supervised_cohorts:
        task, file = manifest.cohorts[name].summary.get_task(), get_samples_file(name)
        samples, is_holdout = parse_table(draft.files[file], file), bool(manifest.protocol.cohorts[name].trained_on)
        y, groups = samples[list(task.outcome_columns)].to_numpy(np.float64), samples["group"].to_numpy(np.int64)
        batches = samples["batch"].to_numpy(np.int64) * (manifest.protocol.design.scoring == "within_fold")
        differences += PowerSimulation(
            name, task, y, groups, batches, manifest.cohorts[name].folds, is_holdout
        ).iter_detectable_differences(family_size)
    return differences
