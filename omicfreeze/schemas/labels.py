"""The schema of a protocol's `[labels]` table."""

from typing import Annotated

from pydantic import Field

from omicfreeze.schemas.record import Name, Record

Label = Annotated[str, Field(max_length=120, pattern=r"^[^\x00-\x20\x7f-\x9f][^\x00-\x1f\x7f-\x9f]*$")]


class Labels(Record):
    """The `[labels]` table: the text that the report and `export --kind paper` show in place of each name."""

    cohorts: dict[Name, Label] = Field(default_factory=dict)
    """Labels by cohort name. That of a screen also labels its cohorts, as `LABEL: VALUE`."""
    layers: dict[Name, Label] = Field(default_factory=dict)
    """Labels by layer name, for every cohort. They also apply within a name such as `single_linear:protein`."""
    methods: dict[Name, Label] = Field(default_factory=dict)
    """Labels by method name. That of `single_linear` also labels `single_linear:protein`, as `LABEL: protein`."""

    def format_cohort(self, name: str) -> str:
        return _format_compound_name(name, self.cohorts, {})

    def format_layer(self, name: str) -> str:
        return self.layers.get(name, name)

    def format_method(self, name: str) -> str:
        return _format_compound_name(name, self.methods, self.layers)

    def format_contrast(self, a: str, b: str) -> str:
        return f"{self.format_method(a)} minus {self.format_method(b)}"

    def merge_overrides(self, overrides: Labels) -> Labels:
        return Labels(**{key: labels | getattr(overrides, key) for key, labels in self})


def _format_compound_name(name: str, labels: dict[str, str], suffix_labels: dict[str, str]) -> str:
    """Return the label of `name` or, for `PREFIX:SUFFIX`, one that is composed from the labels of its parts."""
    prefix, _, suffix = name.partition(":")
    if name not in labels and suffix and (prefix in labels or suffix in suffix_labels):
        return f"{labels.get(prefix, prefix)}: {suffix_labels.get(suffix, suffix)}"
    return labels.get(name, name)
