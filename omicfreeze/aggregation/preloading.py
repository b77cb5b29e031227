"""Import the statistics and compile their kernels while the main process would otherwise wait for its workers."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

import numpy as np

from omicfreeze.schemas.manifest import Manifest
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task

SAMPLE_COUNT = 40


@contextmanager
def preload_statistics(manifest: Manifest) -> Iterator[None]:
    """Load the frozen metrics of `manifest` in a thread. Its errors are ignored, since aggregation raises them too."""
    thread = ThreadPoolExecutor(1)
    try:
        thread.submit(import_module, "omicfreeze.aggregation.tables")
        for task in {manifest.cohorts[name].summary.get_task() for name in manifest.supervised_cohorts}:
            for metric in manifest.metrics[task.name]:
                thread.submit(load_metric, task, metric)
        yield
    finally:
        thread.shutdown(cancel_futures=True)


def load_metric(task: Task, metric: str) -> None:
    """Bootstrap `metric` on synthetic predictions, which compiles its kernels or loads them from the cache."""
    from omicfreeze.aggregation.bootstrap import bootstrap_metrics
    from omicfreeze.aggregation.metrics import MethodScorer

    stream, indices = RandomStream("preloading"), np.arange(SAMPLE_COUNT)
    y = np.column_stack([indices % (task.class_count or 5), np.ones(SAMPLE_COUNT)])[:, : len(task.outcome_columns)]
    scorer = MethodScorer(task, y.astype(np.float64), [stream.draw_uniform((2, SAMPLE_COUNT, task.output_count))])
    bootstrap_metrics(scorer, [metric], indices, stream, 2)
