"""Edits to the summaries across cohorts, after which every digest is rewritten to match."""

import omicfreeze
from omicfreeze.errors import Finding
from omicfreeze.fault_injection.catalogue import fault
from omicfreeze.fault_injection.context import FaultContext
from omicfreeze.fault_injection.findings import verify_study
from omicfreeze.fault_injection.resealing import edit_record, reseal_on_exit
from omicfreeze.store.layout import MANIFEST_FILE, get_result_table_file

META_ANALYSIS, LEAVE_ONE_OUT, LEADERBOARD = map(
    get_result_table_file, ("meta_analysis", "leave_one_out", "leaderboard")
)


@fault("forged-conclusion", "results.mismatch", META_ANALYSIS, fixture="cohorts")
def forge_conclusion(context: FaultContext) -> list[Finding]:
    """The p-values of the mean across cohorts are halved."""
    return verify_study(
        context.create_forged_study(META_ANALYSIS, lambda rows: rows.assign(p=rows["p"] / 2, p_holm=rows["p_holm"] / 2))
    )


@fault("forged-prediction-interval", "results.mismatch", META_ANALYSIS, fixture="cohorts")
def forge_prediction_interval(context: FaultContext) -> list[Finding]:
    """The interval of the mean is passed off as the interval for a new cohort."""
    return verify_study(
        context.create_forged_study(
            META_ANALYSIS, lambda rows: rows.assign(prediction_low=rows["low"], prediction_high=rows["high"])
        )
    )


@fault("dropped-influential-cohort", "results.row_missing", LEAVE_ONE_OUT, fixture="cohorts")
def drop_influential_cohort(context: FaultContext) -> list[Finding]:
    """The leave-one-out check loses the cohort without which the mean is lowest."""
    return verify_study(context.create_forged_study(LEAVE_ONE_OUT, lambda rows: rows.drop(rows["estimate"].idxmin())))


@fault("cohort-left-out-of-a-conclusion", "manifest.contrasts", MANIFEST_FILE, fixture="cohorts")
def forge_conclusion_cohorts(context: FaultContext) -> list[Finding]:
    """A cohort is removed from the manifest's conclusion, and the results are recomputed."""
    study = context.create_study("finished")
    with reseal_on_exit(study), edit_record(study, MANIFEST_FILE) as manifest:
        manifest["conclusions"][0]["cohorts"].pop()
    omicfreeze.aggregate(study)
    return verify_study(study)


@fault("forged-leaderboard", "results.mismatch", LEADERBOARD, fixture="cohorts")
def forge_leaderboard(context: FaultContext) -> list[Finding]:
    """Each method's mean rank is replaced with the best end of its interval."""
    return verify_study(
        context.create_forged_study(LEADERBOARD, lambda rows: rows.assign(mean_rank=rows["mean_rank_low"]))
    )


@fault("dropped-leader", "results.row_missing", LEADERBOARD, fixture="cohorts")
def drop_leader(context: FaultContext) -> list[Finding]:
    """The leaderboard loses its best method."""
    return verify_study(context.create_forged_study(LEADERBOARD, lambda rows: rows[1:]))
