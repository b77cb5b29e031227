"""The base class and shared field types of stored records."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, GetPydanticSchema, ValidationError

from omicfreeze.errors import make_input_error

MAX_NAME_LENGTH = 80
MAX_COHORTS = 5000

Format = Literal[1]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]*$")]
Count = Annotated[int, Field(ge=0)]
Proportion = Annotated[float, Field(ge=0, le=1)]
Status = Literal["estimated", "failed", "non_estimable"]


def _build_task_name_schema(source: Any, handler: GetCoreSchemaHandler) -> Any:
    from omicfreeze.tasks import TASK_TYPES  # Deferred throughout `schemas`, because `tasks` imports NumPy.

    return handler(Literal[tuple(task_type.name for task_type in TASK_TYPES)])


TaskName = Annotated[str, GetPydanticSchema(_build_task_name_schema)]
"""The name of a class in `tasks.TASK_TYPES`."""


class Record(BaseModel):
    """An immutable model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def to_canonical_json(self) -> bytes:
        """Return the record as UTF-8 JSON with sorted keys and explicit defaults."""
        with self.require_storable():
            text = json.dumps(self.model_dump(mode="json"), sort_keys=True, indent=1, ensure_ascii=False)
            self.model_validate_json(content := f"{text}\n".encode())
        return content

    @classmethod
    @contextmanager
    def require_storable(cls) -> Iterator[None]:
        """Convert a failure to serialise or re-parse a record in the block into an `InputError`."""
        try:
            yield
        except ValueError as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
            message = f"A {cls.__name__} record could not be read back, and was not written ({cause:.200})."
            raise make_input_error("record.unstorable", message) from None


class Pin(Record):
    """The SHA-256 and the size in bytes of a file."""

    sha256: Digest
    size: Count
