"""Edits to margins, batch adjustment and extra repeats, after which every digest is rewritten to match."""

import pandas as pd

from omicfreeze.errors import Finding
from omicfreeze.fault_injection.catalogue import fault
from omicfreeze.fault_injection.context import FaultContext
from omicfreeze.fault_injection.findings import verify_study
from omicfreeze.fault_injection.fixtures import COHORT, CONTRASTS, FITS, METRICS, PREDICTIONS
from omicfreeze.fault_injection.resealing import reseal_on_exit, rewrite_table
from omicfreeze.partitions.registered import build_outcomes, permute_outcome
from omicfreeze.store.layout import get_run_file
from omicfreeze.store.sealed import Freeze
from omicfreeze.streams import RandomStream


@fault("forged-margin-verdict", "results.mismatch", CONTRASTS, fixture="inference")
def forge_margin_verdict(context: FaultContext) -> list[Finding]:
    """An inconclusive contrast claims to rule out a gain as large as its margin."""

    def rule_out_margin(rows: pd.DataFrame) -> pd.DataFrame:
        rows.loc[rows["primary"], ["margin_p", "margin_p_holm", "verdict"]] = 0.01, 0.01, "below_margin"
        return rows

    return verify_study(context.create_forged_study(CONTRASTS, rule_out_margin))


@fault("forged-unadjusted-score", "results.mismatch", METRICS, fixture="inference")
def forge_unadjusted_score(context: FaultContext) -> list[Finding]:
    """The score without regard to batches is replaced with the score within them, which hides a batch effect."""
    return verify_study(
        context.create_forged_study(
            METRICS, lambda rows: rows.assign(unadjusted=rows["estimate"].where(rows["unadjusted"].notna()))
        )
    )


@fault("dropped-extra-repeats", "fits.missing", FITS, fixture="inference")
def drop_extra_repeats(context: FaultContext) -> list[Finding]:
    """The repeats that only the contrasted methods have are dropped from the sealed run."""
    study = context.create_study("finished")
    shared_count = Freeze.from_directory(study).manifest.count_shared_repeats(COHORT)
    with reseal_on_exit(study):
        for name in (FITS, PREDICTIONS, get_run_file("costs", COHORT)):
            rewrite_table(study, name, lambda rows: rows[rows["repeat"] < shared_count])
    return verify_study(study)


@fault("permuted-across-batches", "predictions.outcome", PREDICTIONS, fixture="inference")
def permute_across_batches(context: FaultContext) -> list[Finding]:
    """The sealed permutation exchanges outcomes between batches, although the freeze registers one within them."""
    freeze = Freeze.from_directory(context.get_fixture("finished"))
    stream = RandomStream(freeze.manifest.protocol.seed, "permutation", COHORT).derive_child(1)
    groups = freeze.read_samples(COHORT)["group"].to_numpy()
    permuted = permute_outcome(build_outcomes(freeze, COHORT, 0)[0], groups, stream)[:, 0]
    return verify_study(
        context.create_forged_study(
            PREDICTIONS, lambda rows: rows.assign(y=rows["y"].where(rows["permutation"] == 0, permuted[rows["row"]]))
        )
    )
