"""The command line: a thin layer over the Python API. It imports little, so that `--help` answers at once."""

import atexit
import gc
import os
import sys

GC_THRESHOLD = 200_000
"""Net allocations between collections. With the default, imports spend much of their time scanning live objects."""


def main() -> None:
    # Idle BLAS threads would spin on the workers' cores, and a fit in this process must give a worker's bytes.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(name, "1")
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # Skips the final garbage collection, which takes 0.3 s.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from omicfreeze.cli.commands import app
    from omicfreeze.errors import OmicfreezeError

    try:
        app(prog_name="omicfreeze")
    except OmicfreezeError as error:
        from omicfreeze.cli.terminal import print_findings

        print_findings(error.findings)
        sys.exit(error.exit_status)
