"""Altered model files, and new samples that a model must refuse."""

import io
import json
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import omicfreeze
from omicfreeze.errors import Finding
from omicfreeze.fault_injection.catalogue import fault
from omicfreeze.fault_injection.context import FaultContext
from omicfreeze.fault_injection.fixtures import COHORT, RNA, truncate_file
from omicfreeze.models.detection import GRAPH_MEMBER, HEADER_MEMBER
from omicfreeze.models.files import INDEX_MEMBER, read_members, write_members
from omicfreeze.pipeline.fit import Fitted

type Members = dict[str, bytes]


def _fit_model(context: FaultContext) -> Fitted:
    study, out = context.create_study("finished"), context.directory / "model.zip"
    return omicfreeze.fit(study, cohort=COHORT, method="single_linear:rna", out=out)


def _alter_model(context: FaultContext, alter: Callable[[Members], None], *, reseal: bool) -> Fitted:
    """Fit a model and apply `alter` to its members. With `reseal`, the index is rewritten to match."""
    fitted = _fit_model(context)
    members = read_members(fitted.path)[1]
    alter(members)
    if reseal:
        with fitted.path.open("wb") as file:
            write_members(file, members)
        return fitted
    with zipfile.ZipFile(fitted.path) as archive:
        members[INDEX_MEMBER] = archive.read(INDEX_MEMBER)
    with zipfile.ZipFile(fitted.path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return fitted


def _raise_performance(members: Members) -> None:
    header = json.loads(members[HEADER_MEMBER])
    header["performance"][0]["estimate"] = 0.99
    members[HEADER_MEMBER] = json.dumps(header).encode()


def _negate_slopes(members: Members) -> None:
    operators = json.loads(members[GRAPH_MEMBER])["operators"]
    name = next(each["fields"]["slopes"]["array"] for each in operators if each["operator"] == "affine")
    np.save(buffer := io.BytesIO(), -np.load(io.BytesIO(members[name])))
    members[name] = buffer.getvalue()


def _append_pickled_operator(members: Members) -> None:
    """Replace the output with a pickled array of zeros that is added to it."""
    graph = json.loads(members[GRAPH_MEMBER])
    np.save(buffer := io.BytesIO(), np.frombuffer(pickle.dumps(np.zeros(1)), np.uint8))
    members["arrays/state.npy"] = buffer.getvalue()
    fields = {
        "state": {"array": "arrays/state.npy"},
        "function": "__add__",
        "sources": [{"operator": len(graph["operators"]) - 1}],
    }
    graph["operators"].append(
        {"operator": "pickled_plugin", "fields": fields | {"names": [], "file_names": [], "file_contents": []}}
    )
    members[GRAPH_MEMBER] = json.dumps(graph).encode()


def _predict_file(context: FaultContext, model: Fitted, path: Path | None = None) -> list[Finding]:
    omicfreeze.predict(model, {"rna": path or context.get_fixture("finished") / RNA})
    return []


@fault("edited-model", "model.changed")
def edit_model_performance(context: FaultContext) -> list[Finding]:
    """The performance that a model file states is raised."""
    return list(omicfreeze.verify(_alter_model(context, _raise_performance, reseal=False)).findings)


@fault("resealed-model", "expect.mismatch")
def reseal_model_performance(context: FaultContext) -> list[Finding]:
    """The performance that a model file states is raised, and its index is rewritten to match."""
    fitted = _alter_model(context, _raise_performance, reseal=True)
    return list(omicfreeze.verify(fitted, expect=fitted.model_id).findings)


@fault("model-with-other-weights", "model.probe")
def reseal_model_weights(context: FaultContext) -> list[Finding]:
    """A model's coefficients are negated, and its index is rewritten to match."""
    return _predict_file(context, _alter_model(context, _negate_slopes, reseal=True))


@fault("truncated-model", "model.invalid")
def truncate_model(context: FaultContext) -> list[Finding]:
    """A model file is truncated in transfer."""
    truncate_file((fitted := _fit_model(context)).path)
    return _predict_file(context, fitted)


@fault("model-with-code", "model.needs_code")
def add_pickle_to_model(context: FaultContext) -> list[Finding]:
    """A pickle is added to the model of a built-in method, and its index is rewritten to match."""
    return _predict_file(context, _alter_model(context, _append_pickled_operator, reseal=True))


@fault("unlogged-new-samples", "predict.scale")
def predict_unlogged_values(context: FaultContext) -> list[Finding]:
    """A model that was trained on logarithms is given linear values."""
    (2 ** pd.read_csv(context.get_fixture("finished") / RNA, index_col=0)).to_csv(path := context.directory / RNA)
    return _predict_file(context, _fit_model(context), path)
