"""For each fault, the mutation that removes the safeguard which catches it."""

from tests.fault_injection.mutation import Mutation

CHECKSUM = Mutation(
    "registry.pins", "if self.sha256 in (None, actual.sha256) and self.size in (None, actual.size)", "if True"
)
SOURCES_IN_AUDIT = Mutation("pipeline.verify", "fetcher.locate_sources(local)")
SOURCES_BEFORE_RUN = Mutation("pipeline.run", "preconditions.require_frozen_sources(")
RETRIES = Mutation("registry.download.endpoints", "failure_count += 1", "failure_count += MAX_FAILURES")
STATUS_CHECK = Mutation("registry.download.transfer", "check_status(response)")
EXCEPT_CLAUSE = "except (Exception, SystemExit) as error"
WATCHDOG_DEADLINE = Mutation("execution.watchdog", "self._deadline = time.monotonic()")
FAULTHANDLER_TIMER = Mutation("execution.watchdog", "faulthandler.dump_traceback_later")
ALARM = Mutation("aggregation.alarm", "total.concordance > limit", "False")
UNIT_CHECKSUM = Mutation("store.units", "if checksum == hash_bytes(key.encode() + body).encode()", "if True")
PINS_ON_READING = Mutation("store.serialization", '"file.changed"')
PINS_IN_AUDIT = Mutation("audit.files", "not is_matching_pin(inspection.directory / name, pin)", "False")
COVERAGE = Mutation("audit.runs", 'yield f"{name}.{code}"')
CODE_DRIFT = Mutation("env", "in diff_keys(frozen.code, current.code)", "in ()")
LIBRARY_DRIFT = Mutation("env", '"drift.library"')
ATOMIC_WRITES = Mutation("store.filesystem", 'path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")', "path")
MACHINE_ERROR_PROPAGATION = Mutation("execution.fits", "_raise_if_machine_error(error)")
OS_ERROR_CONVERSION = Mutation("errors", "except OSError as error", "except () as error")
CRASH_RECOVERY = Mutation("store.locking", "        publish_staged(study)\n        yield", "        yield")
RESULT_STAGING = (
    Mutation("pipeline.aggregate", "run, get_staging_directory(study))", "run, study)"),
    Mutation("pipeline.aggregate", "staging.publish_results("),
)
REFIT_COMPARISON = Mutation("pipeline.refit", "workload.find_refit_differences(")
TIMESTAMP_SIGNATURE = Mutation("audit.timestamps", "VerifierBuilder(roots=anchors)")
REFITS = Mutation("pipeline.verify", "check_refits(target")


def delete_finding(module, code):
    """Return the mutation that deletes the statement which reports `code`."""
    return Mutation(module, f'"{code}"')


RESULT_COMPARISON = Mutation("audit.recomputation", "<= TOLERANCE", "<= 1")

SAFEGUARDS = {
    "changed-value": CHECKSUM,
    "relabelled-after-the-run": SOURCES_IN_AUDIT,
    "truncated-source": CHECKSUM,
    "swapped-sources": CHECKSUM,
    "missing-source": SOURCES_BEFORE_RUN,
    "pointer-for-data": delete_finding("registry.pins", "source.lfs_pointer"),
    "shifted-rows": Mutation("registry.assembly", "check_row_shifts("),
    "repeated-id": delete_finding("registry.ids", "ids.repeated"),
    "misspelt-outcome": delete_finding("registry.outcomes", "outcome.unlisted"),
    "censoring-as-event": Mutation("registry.outcomes", "_INVERTED_NAME.search(name)", "False"),
    "blanks-for-zeros": Mutation("registry.layer_checks", "layer.blanks is not None", "True"),
    "missing-value-code": Mutation("registry.layer_checks", "code not in layer.levels", "False"),
    "batches-as-layers": delete_finding("registry.layer_checks", "layer.batches"),
    "clinical-column-in-a-layer": Mutation(
        "registry.layer_files", "find_clinical_variables(matrix, design_columns)", "()"
    ),
    "holdout-not-logged": delete_finding("registry.transport", "transport.scale"),
    "reader-changed": delete_finding("execution.layer_cache", "source.values"),
    # downloads
    "stalled-server": Mutation("registry.download.responses", "stream=True, timeout=timeout", "stream=True"),
    "reset-connection": delete_finding("registry.download.responses", "source.reset"),
    "short-download": (CHECKSUM, Mutation("registry.download.transfer", "the download ended early")),
    "error-page": CHECKSUM,
    "withdrawn-file": STATUS_CHECK,
    "empty-accepted-response": STATUS_CHECK,
    "rate-limited-download": Mutation(
        "registry.download.endpoints", "max(backoff, endpoint.error.retry_after)", "backoff"
    ),
    "interrupted-download": Mutation("registry.download.transfer", 'request_headers["Range"] ='),
    "stale-partial-download": CHECKSUM,
    "compressed-in-transit": Mutation("registry.download.transfer", "decode_content=True", "decode_content=False"),
    "download-with-permissive-umask": Mutation("registry.download.transfer", "flags, PRIVATE_MODE", "flags, 0o666"),
    "revised-upstream": CHECKSUM,
    "passing-outage": RETRIES,
    "damaged-cache": Mutation(
        "registry.fetching", " and self._compute_pin(path).sha256 == expected.sha256 else", " else"
    ),
    # partitions
    "group-on-both-sides": Mutation("partitions.rules", "elif _has_split_group(fold, groups)", "elif False"),
    "group-in-two-inner-folds": delete_finding("partitions.rules", "partition.inner_group_split"),
    "inner-fold-reaches-outside": delete_finding("partitions.rules", "partition.inner_outside"),
    "identical-repeats": Mutation(
        "partitions.rules", "setdefault(make_partition_key(fold)", "setdefault(fold.tobytes()"
    ),
    "fold-of-one-class": delete_finding("partitions.rules", "partition.unbalanced"),
    "sample-never-held-out": Mutation("pipeline.freeze", "raise IntegrityError(*findings)"),
    "forged-folds": Mutation("audit.freezes", "check_partitions(freeze, name)", "[]"),
    "patient-in-the-holdout-too": delete_finding("registry.transport", "transport.overlap"),
    "renamed-sample-in-the-holdout": Mutation("registry.transport", "check_duplicates("),
    "sample-under-two-patients": Mutation("registry.assembly", "check_duplicates("),
    # methods
    "exception": Mutation("execution.fits", EXCEPT_CLAUSE, "except () as error"),
    "exit-call": Mutation("execution.fits", EXCEPT_CLAUSE, "except Exception as error"),
    "hang": (WATCHDOG_DEADLINE, FAULTHANDLER_TIMER),
    "hang-in-compiled-code": FAULTHANDLER_TIMER,
    "crash": Mutation("execution.watchdog", "a fit crashed its process"),
    "exit-from-compiled-code": Mutation("execution.watchdog", "a fit ended its process"),
    "nan-prediction": delete_finding("comparators.plugins.contract", "method.not_finite"),
    "wrong-shape": delete_finding("comparators.plugins.contract", "method.shape"),
    "probability-out-of-range": Mutation(
        "comparators.plugins.contract", "task.find_prediction_error(prediction)", "None"
    ),
    "write-to-the-input": Mutation("comparators.interface", "writeable = False"),
    "unseeded-randomness": delete_finding("comparators.plugins.contract", "method.unseeded"),
    "normalising-over-held-out-rows": delete_finding("comparators.plugins.contract", "method.row_dependent"),
    # leaks
    "selection-on-all-rows": ALARM,
    "tuning-on-all-rows": ALARM,
    "fitting-on-all-rows": Mutation("report.sections.concerns", "if row.ringing", "if False"),
    "outcome-among-the-features": delete_finding("registry.outcome_checks", "design.outcome_copy"),
    "outcome-as-a-covariate": delete_finding("registry.sample_table", "covariate.outcome"),
    "outcome-in-the-missingness": Mutation("registry.assembly", "check_confounding(cohort)", "[]"),
    "outcome-in-the-batches": Mutation("registry.assembly", "check_confounding(cohort)", "[]"),
    "masks-not-applied": delete_finding("execution.fit_workload", "mask.mismatch"),
    "smoke-units-reused": (
        Mutation("execution.fit_workload", "[context.smoke, stream.names", "[stream.names"),
        Mutation("execution.fit_workload", "subset.outcomes.tobytes()", "subset.outcomes[0].tobytes()"),
        Mutation("execution.fit_workload", "split.fold, outcome_count, *rows", "split.fold, *rows"),
    ),
    "smoke-run-passed-off": Mutation("audit.studies", "if run and run[0].smoke", "if False"),
    "peek-at-the-holdout": Mutation("pipeline.run", "(study)), holdouts=holdouts", "(study))"),
    # machine
    "kills-while-freezing": CRASH_RECOVERY,
    "kills-while-fitting": Mutation(
        "store.staging", 'in (study, study / RUN_DIRECTORY, *(study / RUN_DIRECTORY).glob("*/"))', "in ()"
    ),
    "kills-while-sealing": Mutation("pipeline.run", "elif any(iter_pending_batches(plan.schedule))", "else"),
    "kills-while-reporting": RESULT_STAGING,
    "kills-while-aggregating-again": RESULT_STAGING,
    "kills-while-amending": CRASH_RECOVERY,
    "kill-after-a-smoke-run": CRASH_RECOVERY,
    "killed-worker": Mutation("execution.pool", "elif is_last_attempt:", "else:"),
    "workers-killed-again-and-again": Mutation("execution.pool", "except ProcessExitedError", "except ()"),
    "missing-program": Mutation("pipeline.run", "check_programs("),
    "program-removed-during-run": Mutation("execution.fits", "raise_if_program_unavailable(error)"),
    "unchecked-shell-status": Mutation("execution.fits", "monitor.check_last_command()"),
    "module-in-working-directory": Mutation("execution.process", " and not path.samefile(os.curdir)", ""),
    "no-memory-in-a-fit": MACHINE_ERROR_PROPAGATION,
    "full-disk-in-a-fit": MACHINE_ERROR_PROPAGATION,
    "full-disk-while-freezing": OS_ERROR_CONVERSION,
    "full-disk-while-fitting": OS_ERROR_CONVERSION,
    "full-disk-in-the-ledger": ATOMIC_WRITES,
    "full-disk-while-reporting": OS_ERROR_CONVERSION,
    "two-runs-at-once": Mutation("store.locking", "lock.acquire("),
    # storage
    "torn-unit": UNIT_CHECKSUM,
    "corrupted-unit": UNIT_CHECKSUM,
    "missing-unit": Mutation(
        "execution.units", "if self.store.read_unit(unit.key) is None", "if not self.store.list_keys()"
    ),
    "unit-vanishes-before-the-seal": Mutation(
        "execution.workload", 'raise MachineError(Finding("unit.missing", message))', "continue"
    ),
    "doubled-unit": UNIT_CHECKSUM,
    "units-from-another-freeze": Mutation(
        "execution.fit_workload",
        "digests[method.name], split_digest, has_importance, features_digest",
        "method.name, split.repeat, split.fold",
    ),
    "run-from-another-freeze": delete_finding("store.sealed", "run.foreign"),
    "corrupted-scratch-layer": Mutation("execution.layer_cache", " and hash_matrix(values) == path.stem", ""),
    "torn-partition": PINS_ON_READING,
    "torn-predictions": PINS_ON_READING,
    "torn-ledger": Mutation("store.ledger", ".splitlines(keepends=True)", ".splitlines(keepends=True)[:1]"),
    # drift
    "changed-seed": Mutation("pipeline.preconditions", "diff_protocols(freeze.manifest.protocol, protocol)", "[]"),
    "changed-primary-contrast": delete_finding("audit.user_files", "drift.protocol"),
    "primary-contrast-amended": Mutation(
        "pipeline.amend", '"results_existed": has_results', '"results_existed": False'
    ),
    "changed-built-in-method": CODE_DRIFT,
    "changed-statistics": CODE_DRIFT,
    "newer-procedure": delete_finding("pipeline.preconditions", "drift.procedure"),
    "upgraded-library": LIBRARY_DRIFT,
    "upgraded-python": Mutation("env", '"Python": each.python, ', ""),
    "changed-own-method": delete_finding("pipeline.preconditions", "drift.method"),
    "own-method-changed-mid-run": delete_finding("comparators.plugins.classes", "drift.method"),
    # tampering
    "edited-predictions": (PINS_IN_AUDIT, PINS_ON_READING),
    "edited-results": PINS_ON_READING,
    "edited-report": PINS_IN_AUDIT,
    "edited-manifest": delete_finding("store.sealed", "manifest.changed"),
    "edited-seal": delete_finding("store.sealed", "run.seal_changed"),
    "backdated-freeze": delete_finding("store.ledger", "ledger.edited"),
    "removed-ledger-line": Mutation("store.ledger", "does not follow the line before it"),
    "shortened-ledger": delete_finding("audit.events", "ledger.truncated"),
    "removed-file": (
        delete_finding("audit.files", "file.missing"),
        delete_finding("store.serialization", "file.missing"),
    ),
    "added-file": delete_finding("audit.files", "file.unlisted"),
    "second-definitive-run": Mutation("pipeline.run", 'if not _has_event(freeze, "seal"):', "if True:"),
    "removed-history": delete_finding("audit.studies", "stage.missing"),
    # forgery
    "forged-predictions": REFITS,
    "invented-failures": REFITS,
    "dropped-worst-prediction": COVERAGE,
    "unit-sealed-twice": COVERAGE,
    "unit-left-out-of-the-seal": COVERAGE,
    "outcomes-fitted-to-predictions": Mutation("audit.runs", 'yield f"predictions.{field}"'),
    "predicted-by-the-wrong-fold": Mutation("audit.runs", 'yield f"predictions.{field}"'),
    "fitted-on-other-masks": delete_finding("audit.runs", "mask.mismatch"),
    "forged-frozen-outcome": Mutation("audit.freezes", 'return "classes"'),
    "forged-result": Mutation("audit.recomputation", "<= TOLERANCE", "<= 1e-5"),
    "dropped-unfavourable-row": Mutation("audit.recomputation", 'yield f"results.{code}"'),
    "forged-report": Mutation("audit.recomputation", "check_report(inspection"),
    "opening-of-another-plan": delete_finding("store.disclosure", "manifest.opening"),
    "demoted-primary-contrast": delete_finding("audit.freezes", "manifest.contrasts"),
    "weakened-rival": delete_finding("audit.freezes", "manifest.methods"),
    "frozen-again-with-another-seed": Mutation("pipeline.verify", "check_expected_id("),
    "amended-since-the-deposit": Mutation("pipeline.verify", "check_expected_id("),
    "late-amendment-called-early": Mutation("audit.events", "entry.results_existed != has_fits", "False"),
    "hidden-amendment": delete_finding("audit.studies", "ledger.history"),
    # archives
    "member-outside-the-folder": Mutation(
        "audit.archives", "if not layout.is_safe_path(", "if False and not layout.is_safe_path("
    ),
    "member-that-is-a-link": delete_finding("audit.archives", "archive.link"),
    "oversized-member": delete_finding("audit.archives", "archive.too_large"),
    "two-members-for-one-file": Mutation("audit.archives", ".casefold()", ""),
    "code-in-the-archive": delete_finding("audit.files", "file.unlisted"),
    "torn-archive": delete_finding("audit.archives", "archive.unreadable"),
    "corrupted-member": delete_finding("audit.archives", "archive.damaged"),
    "forged-preregistration": Mutation("audit.deposit", "check_renderings(inspection"),
    # safety
    "digests-in-the-deposit": Mutation("store.disclosure", "if protocol.is_private(name) else", "if False else"),
    "folds-in-the-deposit": Mutation("store.disclosure", "manifest.protocol.is_public(name)", "True"),
    "token-in-a-url": Mutation("schemas.portable", "redact_url(source.url, is_private=is_private)", "source.url"),
    "data-file-of-a-method": Mutation("store.disclosure", "return is_declared or", "return True or"),
    "source-for-its-owner-only": Mutation(
        "store.filesystem", "os.open(name, flags, mode)", "os.open(name, flags, 0o777)"
    ),
    "code-of-a-stranger": Mutation("pipeline.refit", "and not allow_code", "and False"),
    "results-linked-elsewhere": delete_finding("store.locking", "study.link"),
    "work-directory-of-the-user": Mutation(
        "store.locking", "remove_directory(work_directory)", "remove_directory(work_directory.parent)"
    ),
    "reason-in-another-encoding": Mutation("pipeline.amend", "reason.encode()"),
    # analyses
    "changed-reference-graph": SOURCES_BEFORE_RUN,
    "changed-table-of-effects": SOURCES_IN_AUDIT,
    "cycle-in-the-assumed-graph": delete_finding("analyses.stress.graph_files", "graph.cycle"),
    "collinear-variables": delete_finding("analyses.causal.observations", "variables.collinear"),
    "failing-analysis": Mutation("execution.analysis_worker", "except Exception as error", "except () as error"),
    "kill-among-the-analyses": Mutation(
        "execution.scheduling",
        "batch.select_pending() for batches in schedule.values()",
        "batch if isinstance(workload, AnalysisWorkload) else batch.select_pending()"
        " for workload, batches in schedule.items()",
    ),
    "amended-analysis": Mutation("execution.analysis_workload", 'spec.model_dump(mode="json"), ', ""),
    "forged-factors": REFIT_COMPARISON,
    "forged-effect-bounds": REFIT_COMPARISON,
    "forged-discoveries": REFIT_COMPARISON,
    "forged-structure-scores": REFIT_COMPARISON,
    "forged-labelled-discoveries": REFIT_COMPARISON,
    "forged-robustness": REFIT_COMPARISON,
    "forged-correlations": REFIT_COMPARISON,
    "forged-subtypes": REFIT_COMPARISON,
    "forged-agreement": REFIT_COMPARISON,
    "forged-reference-graph": delete_finding("pipeline.source_loading", "source.resource"),
    "dropped-misses": delete_finding("audit.runs", "units.rows"),
    "dropped-attack": delete_finding("audit.runs", "units.mismatch"),
    "unregistered-attack": delete_finding("pipeline.source_loading", "manifest.units"),
    "rows-of-a-failed-unit": delete_finding("audit.runs", "units.unregistered"),
    "buried-analysis": REFIT_COMPARISON,
    "forged-discovery-rate": Mutation("audit.recomputation", "<= TOLERANCE", "<= 1"),
    "dropped-fragile-edge": Mutation("audit.recomputation", 'yield f"results.{code}"'),
    # preparation
    "combat-without-batches": Mutation("protocol.plan", "needs two or more batches"),
    "filter-that-removes-a-class": delete_finding("registry.layers", "cohort.too_incomplete"),
    "amended-batches": Mutation("execution.fit_workload", "training.batches.tolist() if any(", "0 if any("),
    "amended-step": Mutation("execution.fit_workload", "method.model_dump(),", "method.name,"),
    "skipped-step": delete_finding("audit.freezes", "manifest.methods"),
    "dropped-scrambled-layer": COVERAGE,
    "forged-reliance": Mutation("execution.fit_workload", '("predictions", "scrambled", ', '("predictions", '),
    # learning_curve
    "forged-learning-curve": RESULT_COMPARISON,
    "forged-training-size": Mutation("audit.runs", "sizes.get((repeat, fold, share), size) != size", "0"),
    "forged-subset-predictions": Mutation("execution.fit_workload", '"scrambled", "subsampled")', '"scrambled")'),
    # inference
    "forged-margin-verdict": Mutation("audit.recomputation", '"results.mismatch"'),
    "forged-unadjusted-score": RESULT_COMPARISON,
    "dropped-extra-repeats": COVERAGE,
    "permuted-across-batches": Mutation("partitions.registered", 'scoring == "within_fold"', 'scoring == ""'),
    # clinical
    "threshold-chosen-afterwards": RESULT_COMPARISON,
    "forged-confusion-matrix": RESULT_COMPARISON,
    "dropped-harmful-thresholds": Mutation("audit.recomputation", 'yield f"results.{code}"'),
    "forged-horizon": RESULT_COMPARISON,
    "forged-risk-groups": RESULT_COMPARISON,
    "forged-calibration": RESULT_COMPARISON,
    # conclusions
    "forged-conclusion": RESULT_COMPARISON,
    "forged-prediction-interval": RESULT_COMPARISON,
    "dropped-influential-cohort": Mutation("audit.recomputation", 'yield f"results.{code}"'),
    "cohort-left-out-of-a-conclusion": Mutation("audit.freezes", "!= manifest.conclusions", "is None"),
    "forged-leaderboard": RESULT_COMPARISON,
    "dropped-leader": Mutation("audit.recomputation", 'yield f"results.{code}"'),
    # registration
    "forged-timestamp": TIMESTAMP_SIGNATURE,
    "swapped-timestamp": delete_finding("audit.timestamps", "timestamp.other_freeze"),
    "foreign-timestamp": TIMESTAMP_SIGNATURE,
    "backdated-registration": delete_finding("audit.registrations", "timestamp.ledger"),
    "unregistered-amendment": delete_finding("audit.registrations", "timestamp.missing"),
    "replayed-timestamp": delete_finding("pipeline.register", "timestamp.replayed"),
    "registered-after-the-run": Mutation("pipeline.register", "aggregate_run(study, run)"),
    "forged-wheel": delete_finding("audit.deposit", "deposit.wheel"),
    "forgery-under-another-library": REFIT_COMPARISON,
    # screens
    "screen-cohort-with-one-class": Mutation("pipeline.screens", "warning=True", "warning=False"),
    "changed-screen-cohort": delete_finding("audit.freezes", "manifest.screens"),
    "hidden-screen-cohort": delete_finding("registry.assembly", "source.members"),
    # models
    "edited-model": delete_finding("models.files", "model.changed"),
    "resealed-model": delete_finding("pipeline.verify_model", "expect.mismatch"),
    "model-with-other-weights": delete_finding("models.files", "model.probe"),
    "truncated-model": Mutation("models.files", "zipfile.BadZipFile, zlib.error", "zlib.error,"),
    "model-with-code": delete_finding("pipeline.predict", "model.needs_code"),
    "unlogged-new-samples": delete_finding("models.scales", "predict.scale"),
}
