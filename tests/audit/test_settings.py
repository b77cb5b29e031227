"""The pre-registration document states every setting of the manifest."""

import html
from itertools import count
from types import SimpleNamespace
from typing import TypeAliasType, get_args, get_origin

from markdown_it import MarkdownIt

import omicfreeze
from omicfreeze.audit import documents
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.record import Record
from omicfreeze.store.sealed import Freeze
from tests.audit.forging import read_members
from tests.studies import replace_text, write_study

DIGEST_LISTS = ("manifest.files", "manifest.environment.code")


def list_record_types(annotation):
    if isinstance(annotation, TypeAliasType):
        return list_record_types(annotation.__value__)
    if isinstance(annotation, type) and issubclass(annotation, Record):
        return [annotation]
    return [record_type for argument in get_args(annotation) for record_type in list_record_types(argument)]


def build_marked_record(record_type, path, markers, numbers):
    """Return a record whose every leaf is a unique string, and add each to `markers` with its path."""
    record_type.model_rebuild()
    values = {}
    for key, field in record_type.model_fields.items():
        field_path = f"{path}.{key}"
        types = [each for each in list_record_types(field.annotation) if each is not record_type]
        records = [build_marked_record(each, field_path, markers, numbers) for each in types]
        if not records:
            markers[values.setdefault(key, f"marker{next(numbers)}x")] = field_path
        elif get_origin(field.annotation) is dict:
            values[key] = {f"item{index}": record for index, record in enumerate(records)}
        else:
            values[key] = tuple(records) if get_origin(field.annotation) is tuple or records[1:] else records[0]
    return record_type.model_construct(**values)


def render_settings(manifest):
    return documents._render_template("settings.md", SimpleNamespace(manifest=manifest))


def test_the_value_of_every_field_of_the_schema_is_stated():
    markers = {}
    text = render_settings(build_marked_record(Manifest, "manifest", markers, count()))
    assert [path for marker, path in markers.items() if marker not in text and not path.startswith(DIGEST_LISTS)] == []
    schema_keys = {key for each in Protocol.model_json_schema()["$defs"].values() for key in each.get("properties", ())}
    assert schema_keys <= {key for path in markers.values() for key in path.split(".")}


def test_a_deposit_states_filters_covariates_and_method_definitions(tmp_path):
    method = '[methods.forest]\nestimator = "sklearn.ensemble.RandomForestClassifier"\nparameters.max_depth = 3\n'
    write_study(tmp_path, keys='covariates = ["age", "sex"]\nmax_missing = 0.9', extra_toml=method)
    sample_filter = 'where.site = ["north", "south", "a|<b>"]'
    replace_text(tmp_path / "protocol.toml", 'id = "id" }', f'id = "id", {sample_filter} }}')
    (samples := tmp_path / "main_samples.csv").write_text(samples.read_text().replace("east", "a|<b>"))
    omicfreeze.freeze(tmp_path)
    members = read_members(omicfreeze.export(tmp_path, kind="protocol", out=tmp_path / "deposit.zip"))
    text, stored = members["README.md"].decode(), Manifest.model_validate_json(members["freeze/manifest.json"])
    assert stored != Freeze.from_directory(tmp_path).manifest
    assert render_settings(stored) in text
    page = MarkdownIt().enable("table").render(text)
    assert "<li>Only samples whose site is north or south or a|&lt;b&gt;.</li>" in page
    assert "<li>Covariates: age, sex.</li>" in page
    assert "<li>Method forest: a scikit-learn estimator, sklearn.ensemble.RandomForestClassifier.</li>" in page
    rows = {"where": '{"site": ["north", "south", "a|<b>"]}', "parameters": '{"max_depth": 3}', "max_missing": "0.9"}
    assert [key for key, value in rows.items() if f"<td>{key}</td>\n<td>{html.escape(value)}</td>" not in page] == []
