"""Cohorts of a screen that cannot run, or that are hidden or changed."""

from pathlib import Path
from unittest.mock import patch

import numpy as np

import omicfreeze
from omicfreeze.errors import Finding
from omicfreeze.fault_injection.catalogue import fault
from omicfreeze.fault_injection.context import FaultContext, run_study
from omicfreeze.fault_injection.findings import list_warnings, verify_study
from omicfreeze.fault_injection.fixtures import COHORT, SAMPLES, append_text, edit_table
from omicfreeze.fault_injection.resealing import edit_record, reseal_on_exit
from omicfreeze.registry.screens import ScreenReader
from omicfreeze.store import layout


def _create_screen(context: FaultContext, *, has_single_class: bool = False) -> Path:
    """Return a drafted screen over the sites `a` and `b`. With `has_single_class`, `b` has only ill patients."""
    study = context.create_study("drafted")
    with edit_table(study / SAMPLES) as samples:
        is_second_site = np.arange(len(samples)) >= len(samples) // 2
        samples["site"] = np.where(is_second_site, "b", "a")
        if has_single_class:
            samples.loc[is_second_site, "status"] = "ill"
    append_text(study / layout.PROTOCOL_FILE, 'for_each = "site"\n')
    return study


@fault("screen-cohort-with-one-class", "screen.excluded")
def remove_class_from_cohort(context: FaultContext) -> list[Finding]:
    """One cohort of a screen has a single class. The others run, and a warning names it."""
    return list_warnings(_create_screen(context, has_single_class=True))


@fault("changed-screen-cohort", "manifest.screens", layout.MANIFEST_FILE)
def change_cohort_of_screen(context: FaultContext) -> list[Finding]:
    """The manifest gives one cohort of a screen other samples than its declaration does."""
    omicfreeze.freeze(study := _create_screen(context))
    with reseal_on_exit(study), edit_record(study, layout.MANIFEST_FILE) as manifest:
        manifest["protocol"]["cohorts"][f"{COHORT}:b"]["samples"]["where"]["site"] = ["a"]
    return verify_study(study)


@fault("hidden-screen-cohort", "source.members", layout.MANIFEST_FILE)
def hide_cohort_of_screen(context: FaultContext) -> list[Finding]:
    """A value of `for_each` is left out of the freeze, which shrinks the family of tests. Only a refit detects it."""
    study, split_rows = _create_screen(context), ScreenReader.split_rows
    with patch.object(ScreenReader, "split_rows", lambda reader, name: {"a": split_rows(reader, name)["a"]}):
        omicfreeze.freeze(study)
    run_study(study)
    return verify_study(study, refit=1)
