"""Converting an xlsx sheet to CSV, so that the CSV reader's rules for titles, headers and cells apply to it too."""

import csv
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from thalweg.shared.errors import Invalid, listing, suggest
from thalweg.shared.limits import enforce
from thalweg.shared.readers.spelling import EXACT_INTEGER_LIMIT
from thalweg.shared.spec.dataset import ReadOptions

_STYLES = "xl/styles.xml"


def sheet_as_csv(path: Path, given: ReadOptions, plain: IO[bytes], on_progress: Callable[[], None]) -> ReadOptions:
    """Write the sheet's non-empty rows to `plain` as CSV, and return the options for reading that CSV."""
    try:
        sheet = _chosen_sheet(path, given.sheet)
        enforce("columns", sheet.width, f"The sheet has {sheet.width:,} columns")
        with open(plain.fileno(), "w", encoding="utf-8", newline="", closefd=False) as text:
            writer, rows = csv.writer(text), cast("Iterator[list[Any]]", sheet.iter_rows(preserve_errors=True))
            formatted = zip(rows, _zero_padded_widths(path, sheet), strict=False)
            filled = ((row, widths) for row, widths in formatted if row.count("") < len(row))
            for count, (row, widths) in enumerate(filled, 1):
                enforce("document_size", count * sheet.width, "The sheet has too many cells", "Save it as CSV.")
                on_progress()
                cells = [_csv_value(value) for value in row]
                for index in (index for index in widths if type(cells[index]) is int):
                    cells[index] = str(cells[index]).zfill(widths[index])
                writer.writerow(cells)
    except (CalamineError, KeyError, ValueError, TypeError, SyntaxError, AttributeError, IndexError) as error:
        raise Invalid("damaged_file", f"The workbook is damaged, or its cells lie too far apart: {error}") from None
    return given.model_copy(update={"format": "xlsx", "sheet": sheet.name, "delimiter": ",", "encoding": "utf-8"})


def _chosen_sheet(path: Path, title: str | None) -> CalamineSheet:
    """Return the sheet named `title`. Without a title, return the only visible sheet that has cells."""
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        listed = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        visible = [sheet.name for sheet in listed if sheet.visible == SheetVisibleEnum.Visible]
        titles = [sheet.name for sheet in listed if sheet.name == title] if title else visible
        filled, found = list[str](), None
        for name in titles:
            if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).start:
                filled.append(name)
                found = sheet
    if len(filled) > 1:
        raise Invalid("ambiguous_sheet", f"The workbook has the sheets {listing(filled)}. Set `sheet` to one.")
    if found is None:
        named = f"no sheet {title!r} with rows. {suggest(title, visible)}" if title else "no sheet with rows."
        raise Invalid("unknown_sheet", f"The workbook has {named}")
    return found


def _csv_value(value: Any) -> object:
    """Return a cell's value as it is written to CSV: 3.0 as 3, a date as ISO 8601, and an error as its text."""
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) < EXACT_INTEGER_LIMIT else value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value.value if isinstance(value, CellError) else value


def _zero_padded_widths(path: Path, sheet: CalamineSheet) -> Iterator[dict[int, int]]:
    """For each row, yield {column index: width} for the cells with a format such as 00000, as postcodes have.

    Calamine does not report formats. openpyxl does but is slow, so it runs only if the workbook has such a format.
    """
    with zipfile.ZipFile(path) as archive:
        has_padded_format = _STYLES in archive.namelist() and re.search(
            rb"""formatCode=["']00+["']""", archive.read(_STYLES)
        )
    if has_padded_format and sheet.start:
        import openpyxl  # slow to import

        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):
                formatted = openpyxl.load_workbook(file, read_only=True, data_only=True)[sheet.name]
            formatted.reset_dimensions()  # Some programs record the sheet's size wrongly.
            for cells in formatted.iter_rows():
                formats = (cell.number_format or "" for cell in cells[sheet.start[1] :][: sheet.width])
                yield {index: len(format) for index, format in enumerate(formats) if set(format) == {"0"}}
    yield from itertools.repeat({})
