"""`init`: write a draft protocol."""

from pathlib import Path

from omicfreeze.drafting.choices import Selector
from omicfreeze.drafting.cohort_choices import Arguments
from omicfreeze.drafting.draft import Draft, draft_protocol
from omicfreeze.errors import convert_system_errors
from omicfreeze.store.destinations import reject_existing_protocol, write_protocol


@convert_system_errors()
def init_study(
    study: Path, *, outcome: str | None, group: str | None, task: str | None, select: Selector | None = None
) -> tuple[Path, Draft]:
    reject_existing_protocol(study)  # Before any question is asked.
    draft = draft_protocol(study, Arguments(outcome, group, task), select)
    return write_protocol(study, draft.text), draft
