"""`verify MODEL`: check a model file, without executing any code that it holds."""

from pathlib import Path

from omicfreeze.audit.verification import Inspection, Verification
from omicfreeze.models.files import StoredModel, read_model


def _check_expected_id(inspection: Inspection, stored: StoredModel, expected_id: str | None) -> None:
    if expected_id == stored.id:
        inspection.record_check("the model id against the expected one")
        return
    if expected_id == stored.model.header.freeze_id:
        inspection.record_check("the freeze id that the model states against the expected one")
    elif expected_id:
        message = f"has model id {stored.id} and freeze id {stored.model.header.freeze_id}; expected {expected_id}."
        inspection.add_finding("expect.mismatch", message, inspection.root.name)
        return
    inspection.record_skip("that this is the model that `fit` wrote (give the model id that it printed with --expect)")


def verify_model(path: Path, expected_id: str | None) -> Verification:
    """Check the file `path`. `expected_id` is a model id or a freeze id."""
    inspection, freeze_id = Inspection(path), None
    with inspection.capture_errors(path.name):
        stored = read_model(path)
        freeze_id = stored.model.header.freeze_id
        inspection.record_check(f"the digest of every member of model {stored.id}")
        if stored.model.executes_code:
            inspection.record_skip("the predictions, because that would run the plug-in's code")
        else:
            inspection.record_check("that it reproduces its recorded predictions for synthetic samples")
        _check_expected_id(inspection, stored, expected_id)
    return inspection.to_verification(freeze_id)
