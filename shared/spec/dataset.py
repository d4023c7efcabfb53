"""A table, and how its file was read."""

from datetime import datetime
from typing import Literal

from pydantic import Field, field_validator

from thalweg.shared.spec.base import UNDER_WAY, Name, Notice, Reply, Request
from thalweg.shared.spec.status import DatasetStatus

ColumnType = Literal["number", "category", "datetime", "text", "sparse"]


class ReadOptions(Request):
    """How to read a file. An option that is null is detected from the file."""

    format: Literal["csv", "parquet", "arrow", "json", "jsonl", "xlsx", "libsvm"] | None = None
    delimiter: str | None = Field(None, pattern=r"^[\t -!#-~]$")
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    quoting: bool | None = Field(None, description="False where a quotation mark is only text.")
    date_format: str | None = Field(None, pattern=r"^[ -~]{2,40}$", description="As for strptime, such as `%d/%m/%Y`.")
    sheet: Name | None = None
    encoding: str | None = Field(None, pattern=r"^[\w -]{1,40}$")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise ValueError("not a known text encoding; try 'utf-8', 'utf-16' or 'cp1252'") from None
        return encoding

    @property
    def may_end_in_a_total(self) -> bool:
        return self.format in ("csv", "xlsx")


class Cell(Reply):
    row: int = Field(description="Counted from 1, without the header.")
    value: str


class Reading(Reply):
    """How a column's cells become values. A model keeps each of its columns' readings, and applies them to new rows."""

    type: ColumnType
    decimal: Literal[".", ","] | None = Field(None, description="Null where the numbers were not text.")
    unit: Literal["", "%", "$", "€", "£", "¥"] = Field("", description="The sign beside each number.")
    date_format: str | None = Field(None, description="How dates are written, besides as ISO 8601.")
    last_year: int | None = Field(None, description="The latest year that two digits can mean.")
    zone: str | None = Field(
        None, description="A time that has a zone is converted to this one. With null, it counts as it is written."
    )
    spellings: dict[str, str] = Field({}, description="Other spellings of its labels that the cells had.")
    is_known: bool = Field(
        True, description="False for plain coefficients, and for what release 0.1.0 stored. New rows then decide."
    )

    @classmethod
    def unknown(cls, type: ColumnType, date_format: str | None = None) -> "Reading":
        """Return the reading of a column for which none was recorded. Release 0.1.0 converted times to UTC."""
        return cls(type=type, date_format=date_format, zone="UTC" if type == "datetime" else None, is_known=False)


class Column(Reply):
    name: str
    type: ColumnType
    missing: int
    distinct: int | None = Field(description="Null where there are too many to count.")
    values: list[str] | None = Field(description="The distinct values, where there are few.")
    whole: bool = Field(description="Whether it holds whole numbers only.")
    min: float | None
    min_row: int | None
    max: float | None
    date_format: str | None = Field(None, description="How its dates were written, unless as ISO 8601.")
    date_formats: list[str] = Field([], description="The date formats that fit, if more than one does.")
    stray: Cell | None = Field(description="The first cell that keeps it from being used as numbers.")


class Dataset(Reply):
    id: str
    name: str | None
    status: DatasetStatus
    rows: int | None
    columns: list[Column]
    read_as: ReadOptions
    warnings: list[Notice]
    error: Notice | None
    created_at: datetime
    expires_at: datetime | None

    @property
    def ended(self) -> bool:
        return self.status not in UNDER_WAY
