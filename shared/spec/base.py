"""What all requests and replies share."""

from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

Item = TypeVar("Item")

# PostgreSQL stores no NUL in text.
Name = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]
Label = bool | int | float | str
InlineData = dict[str, list[Any]] | list[dict[str, Any]]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Notice(BaseModel):
    """A warning or an error."""

    code: str
    message: str


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="Pass as `cursor` for the next page; null on the last.")


class Problem(BaseModel):
    """An error reply (RFC 9457)."""

    title: str
    status: int
    code: str
    detail: str
