"""Edits to a learning curve and to its sealed predictions, after which every digest is rewritten to match."""

from omicfreeze.errors import Finding
from omicfreeze.fault_injection.catalogue import fault
from omicfreeze.fault_injection.context import FaultContext
from omicfreeze.fault_injection.findings import verify_by_refit, verify_study
from omicfreeze.fault_injection.fixtures import COHORT
from omicfreeze.store import layout

CURVE, SUBSAMPLED = layout.get_result_table_file("learning_curve"), layout.get_run_file("subsampled", COHORT)


@fault("forged-learning-curve", "results.mismatch", CURVE, fixture="learning_curve")
def forge_learning_curve(context: FaultContext) -> list[Finding]:
    """The scores on small training sets are lowered, so that more samples seem to help."""
    return verify_study(
        context.create_forged_study(CURVE, lambda rows: rows.assign(estimate=rows["estimate"] * rows["share"]))
    )


@fault("forged-training-size", "subsampled.size", SUBSAMPLED, fixture="learning_curve")
def forge_training_size(context: FaultContext) -> list[Finding]:
    """The training subsets are reported as half their size, so that the methods seem to need few samples."""
    return verify_study(
        context.create_forged_study(
            SUBSAMPLED, lambda rows: rows.assign(training_samples=rows["training_samples"] // 2)
        )
    )


@fault("forged-subset-predictions", "refit.mismatch", SUBSAMPLED, fixture="learning_curve")
def forge_subset_predictions(context: FaultContext) -> list[Finding]:
    """The predictions from the training subsets are reversed, so that the curve seems steep."""
    return verify_by_refit(
        context.create_forged_study(SUBSAMPLED, lambda rows: rows.assign(prediction=1 - rows["prediction"]))
    )
