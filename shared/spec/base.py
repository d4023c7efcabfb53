"""What all requests and replies share."""

from collections.abc import Iterable
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WithJsonSchema

from thalweg.shared.errors import suggest
from thalweg.shared.spec.status import DatasetStatus, JobStatus

Item = TypeVar("Item")

# PostgreSQL stores no NUL in text.
Name = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Seed = Annotated[int, Field(ge=0, le=2**63 - 1)]
Label = bool | int | float | str
# The statuses of whatever has not ended. Sweeps and evaluations spell `running` as jobs do.
UNDER_WAY: tuple[str, ...] = (DatasetStatus.UPLOADING, DatasetStatus.INGESTING, JobStatus.QUEUED, JobStatus.RUNNING)
InlineData = dict[str, list[Any]] | list[dict[str, Any]]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Reply(BaseModel):
    model_config = ConfigDict(defer_build=True)  # A process uses few replies, so this shortens its start.


class Notice(Reply):
    """A warning or an error."""

    code: str
    message: str


class Page(Reply, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="Pass as `cursor` for the next page; null on the last.")


class Problem(Reply):
    """An error reply (RFC 9457)."""

    title: str
    status: int
    code: str
    detail: str


def one_of(names: Iterable[str]) -> tuple[Any, ...]:
    """Return the annotations for a string that must be one of `names`. The error suggests the nearest name."""
    known = list(names)

    def check(name: str) -> str:
        if name not in known:
            raise ValueError(f"{name[:100]!r} is not known. {suggest(name[:100], known).rstrip('.')}")
        return name

    return AfterValidator(check), WithJsonSchema({"type": "string", "enum": known})
