"""Which reading applies to each column of a dataset, when a model meets it or a job is fitted to it."""

import itertools
from collections.abc import Collection, Iterable

import pyarrow as pa

from thalweg.shared.features.encoding import Encoding
from thalweg.shared.features.expressions import columns_read
from thalweg.shared.features.term import Term
from thalweg.shared.spec.dataset import Column, ColumnType, Reading
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.lists import list_lengths, stem_of
from thalweg.shared.tables.reading import ColumnReader
from thalweg.shared.tables.synonyms import Levels

_OF_LABELS = ("category", "text")


def model_readers(encoding: Encoding, profile: list[Column], scoring: bool) -> list[ColumnReader]:
    """Return the readers with which a model predicts a dataset's rows or, if `scoring`, is scored on them."""
    return _readers(encoding, profile, {*encoding.reads, *(encoding.response.columns if scoring else [])}, False)


def parent_readers(parent: Encoding, spec: JobSpec, profile: list[Column]) -> list[ColumnReader]:
    """Return a parent's readers for the columns that its child may use in the same way."""
    spec = spec.with_list_items({column.name for column in profile})
    names = set(parent.readers) - set(spec.exclude)
    if spec.features is not None:
        roles = [spec.target, spec.weight, spec.offset, spec.exposure, *parent.response.columns]
        names &= {*spec.features, *itertools.chain(*spec.interactions), *roles}
    asked = dict.fromkeys(spec.categorical, "category") | dict.fromkeys(spec.text, "text")
    asked |= dict.fromkeys(spec.bins, "number")
    alike = {name for name in names if asked.get(name) in (None, parent.readers[name].reading.type)}
    return _readers(parent, profile, alike, True)


def _readers(encoding: Encoding, profile: list[Column], names: set[str], fill_gaps: bool) -> list[ColumnReader]:
    found = []
    for column in profile:
        if column.name in names and column.name in encoding.readers:
            reader = encoding.readers[column.name].for_rows(column.reading, column.stated, fill_gaps)
            is_target = column.name == encoding.response.target.name
            if reader.can_read(column) and (not is_target or _is_same_kind_of_target(encoding, column)):
                found.append(reader)
    return found


def _is_same_kind_of_target(encoding: Encoding, column: Column) -> bool:
    """A target of another kind is left as it is, for the checks of labels and losses to judge."""
    if (classes := encoding.response.target.classes) is None:
        return column.type == "number" or column.stray is not None
    # Classes such as None or 007 may be all that these rows hold, and then they were stored as numbers.
    may_be_classes = column.missing or any(character.isdigit() for label in classes for character in str(label))
    return not column.present or (column.values is not None and bool(may_be_classes))


def label_readers(terms: Iterable[Term], profile: list[Column]) -> list[ColumnReader]:
    """Return readers for the columns that these terms use as labels or words."""
    types = {leaf.column: leaf.type for leaf in columns_read(*(term.value for term in terms))}
    return [label_reader(column, types[column.name]) for column in profile if types.get(column.name) in _OF_LABELS]


def label_reader(column: Column, type: ColumnType = "category") -> ColumnReader:
    """Among numbers or times, words such as NA stay missing values."""
    reading = column.reading.model_copy(update={"type": type})
    return ColumnReader(column.name, reading, Levels([], reading) if column.type in ("number", "datetime") else None)


def _readings(encoding: Encoding, profile: list[Column]) -> dict[str, Reading]:
    columns, response = {column.name: column for column in profile}, encoding.response
    types = dict.fromkeys(response.columns, "number") | encoding.reads
    if response.target.classes is not None and (name := response.target.name) is not None:
        types[name] = "category"
        if columns[name].type != "category":  # Classes that are numbers are compared by their values.
            del types[name]
    return {
        name: columns[name].reading.model_copy(
            update={"type": type, "spellings": columns[name].reading.spellings if type == "category" else {}}
        )
        for name, type in types.items()
    }


def with_readings(encoding: Encoding, profile: list[Column]) -> Encoding:
    """Return the encoding with what a model must keep of how its training rows were read."""
    stems, lengths = set(map(stem_of, encoding.reads)), list_lengths([column.name for column in profile])
    lists = {stem: length for stem, length in lengths.items() if stem in stems and stem not in encoding.reads}
    return encoding.replace(readings=_readings(encoding, profile), list_lengths=lists)


def foreseen(
    profile: list[Column], readers: list[ColumnReader], response: Collection[str | None]
) -> list[Column] | None:
    """Return the profile as the readers will leave it if all goes well, so that a request can be checked at once.

    Raise if a cell is already known to be bad. Return None if a column of the `response` has yet to be read.
    """
    columns = {column.name: column for column in profile}
    pending = [reader for reader in readers if not reader.agrees_with(columns[reader.name])]
    for reader in pending:
        column = columns[reader.name]
        if column.stray and column.type == "category":
            reader.values(pa.array([column.stray.value]), column.stray.row)
        hoped = {"type": reader.reading.type, "stray": None, "min": None, "max": None, "distinct": 1}
        columns[reader.name] = column.model_copy(update=hoped)
    return None if any(reader.name in response for reader in pending) else list(columns.values())
