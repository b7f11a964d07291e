"""Writing of XLSX workbooks."""

import io
import math
import re
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError, InvalidWorksheetName

from maltu.errors import MaltuError
from maltu.tables import limits
from maltu.tables.values import WorkbookCell, to_csv_column, to_text

_TEMPORAL_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss"}
_EXCEL_SIGNIFICANT_DIGITS = 15


@dataclass(frozen=True)
class SheetContent:
    """A sheet's `name`, its `visibility` as fastexcel names it, and its `rows` from cell A1.

    `apply_format` is called with the XlsxWriter workbook and sheet, before the rows are written.
    """

    name: str
    visibility: str = "visible"
    rows: Iterable[Iterable[Any]] | None = None
    apply_format: Callable[[Any, Any], None] | None = None


@dataclass(frozen=True)
class WorkbookLayout:
    """What surrounds a table in the workbook that it was read from.

    Attributes:
        sheets: All sheets, in order. That of the table has `rows=None`.
        title_rows: The rows above the table's header.
        header_rows: The header's rows. Columns that the first lacks are named by the table.
        column_offset: The number of empty columns to the left of the table and its titles.
    """

    sheets: Sequence[SheetContent] = (SheetContent("Sheet1"),)
    title_rows: Sequence[Sequence[Any]] = ()
    header_rows: Sequence[Sequence[Any]] = ()
    column_offset: int = 0


class _ExactFloat(float):
    """A float that is formatted with all 17 digits, where XlsxWriter would round it to 16."""

    def __format__(self, format_spec: str) -> str:
        return repr(self).removesuffix(".0").upper()


def check_sheet_limits(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield `frames` unchanged, raising as soon as they exceed the limits of an Excel sheet."""
    height = 0
    for frame in frames:
        height += frame.height
        if height >= limits.XLSX_MAX_ROW_COUNT or frame.width > limits.XLSX_MAX_COLUMN_COUNT:
            raise MaltuError(
                f"a sheet holds {limits.XLSX_MAX_ROW_COUNT:,} rows and"
                f" {limits.XLSX_MAX_COLUMN_COUNT:,} columns, too few for this table; write .csv or"
                " .parquet instead"
            )
        for column in map(to_csv_column, frame):
            if column.dtype != pl.String:
                continue
            if (column.str.len_chars() > limits.XLSX_MAX_CELL_CHARACTERS).any():
                raise MaltuError(
                    f"the column {column.name!r} has a text over Excel's limit of"
                    f" {limits.XLSX_MAX_CELL_CHARACTERS:,} characters; write .csv or .parquet"
                    " instead"
                )
        yield frame


def _to_workbook_cell(value: Any) -> WorkbookCell:
    """Return `value` with a number format, as text if Excel would alter it.

    Excel has 15 significant digits, no NaN, no time zones and no early dates.
    """
    for temporal_type, number_format in _TEMPORAL_FORMATS.items():
        if isinstance(value, temporal_type):
            if getattr(value, "tzinfo", None) or getattr(value, "year", 2000) <= 1900:
                return WorkbookCell(str(value), "General")
            return WorkbookCell(value, number_format)
    is_exact_number = (
        (isinstance(value, int) and abs(value) < 10**_EXCEL_SIGNIFICANT_DIGITS)
        or (isinstance(value, float) and math.isfinite(value))
        or (
            isinstance(value, Decimal) and len(value.as_tuple().digits) <= _EXCEL_SIGNIFICANT_DIGITS
        )
    )
    return WorkbookCell(value if is_exact_number else to_text(value), "General")


def _iter_sheet_rows(
    frames: Iterable[pl.DataFrame], layout: WorkbookLayout
) -> Iterator[Iterable[Any]]:
    """Yield the titles and the header of `layout`, and then every row of `frames`."""
    for index, frame in enumerate(check_sheet_limits(frames)):
        if index == 0:
            names, *other_header_rows = layout.header_rows or [()]
            yield from layout.title_rows
            yield [*names, *frame.columns[len(names) :]]
            yield from other_header_rows
        yield from zip(*(column.to_list() for column in frame), strict=True)


def _write_rows(workbook: Any, sheet: Any, rows: Iterable[Iterable[Any]]) -> None:
    """Write `rows` to an XlsxWriter `sheet`. A string never becomes a formula or a link."""

    @cache
    def get_style(number_format: str) -> Any:
        if number_format == "General":
            return None
        return workbook.add_format({"num_format": number_format})

    for row_index, row in enumerate(rows):
        for column_index, item in enumerate(row):
            cell = item if isinstance(item, WorkbookCell) else _to_workbook_cell(item)
            value = cell.value
            style = get_style(cell.number_format)
            if isinstance(value, str) and value.startswith("<r>") and value.endswith("</r>"):
                # XlsxWriter would take this for its own rich text markup, and not escape it.
                sheet.write_rich_string(row_index, column_index, value[:1], value[1:2], value[2:])
            elif isinstance(value, str):
                sheet.write_string(row_index, column_index, value, style)
            elif type(value) is float:
                sheet.write(row_index, column_index, _ExactFloat(value), style)
            else:
                sheet.write(row_index, column_index, value, style)


def write_workbook(
    frames: Iterable[pl.DataFrame], path: Path, layout: WorkbookLayout | None = None
) -> None:
    """Write the chunks `frames` to `path` as a workbook: in `layout`, or else as its only sheet."""
    layout = layout or WorkbookLayout()
    rows = _iter_sheet_rows(frames, layout)
    if layout.column_offset:
        rows = ([*repeat(None, layout.column_offset), *row] for row in rows)
    # The table's sheet is shown, even if it was hidden in the input.
    table_index = next(index for index, sheet in enumerate(layout.sheets) if sheet.rows is None)
    sheets = list(layout.sheets)
    sheets[table_index] = replace(sheets[table_index], visibility="visible", rows=rows)
    _write_sheet_contents(sheets, path, table_index)


def write_sheets(tables: Mapping[str, Iterable[pl.DataFrame]], path: Path) -> None:
    """Write a workbook to `path`. `tables` maps each sheet's name to its chunks of rows."""
    sheets = [
        SheetContent(name, rows=_iter_sheet_rows(frames, WorkbookLayout()))
        for name, frames in tables.items()
    ]
    _write_sheet_contents(sheets, path)


def _add_sheet(workbook: Any, content: SheetContent) -> Any:
    """Add an empty sheet with the name and visibility of `content` to an XlsxWriter `workbook`."""
    try:
        sheet = workbook.add_worksheet(content.name)
    except InvalidWorksheetName:
        # Other libraries write names that Excel rejects, such as those of over 31 characters.
        suffix = f" {len(workbook.worksheets()) + 1}"
        sheet = workbook.add_worksheet(re.sub(r"[][:*?/\\']", "_", content.name)[:26] + suffix)
    if content.visibility == "hidden":
        sheet.hide()
    elif content.visibility == "veryhidden":
        sheet.very_hidden()
    if content.apply_format:
        content.apply_format(workbook, sheet)
    return sheet


def _write_sheet_contents(sheets: list[SheetContent], path: Path, active_index: int = 0) -> None:
    """Write `sheets` to `path`, as a workbook that opens at the sheet `active_index`."""
    # Zipped in memory: a ZipFile that hits a full disk raises again when it is garbage-collected.
    buffer = io.BytesIO()
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as directory:
        workbook = xlsxwriter.Workbook(buffer, {"constant_memory": True, "tmpdir": directory})
        workbook.use_zip64()
        try:
            for content in sheets:
                _write_rows(workbook, _add_sheet(workbook, content), content.rows or ())
            workbook.worksheets()[active_index].activate()
            workbook.close()
        except FileCreateError as error:
            os_error = error.args[0]
            traceback.clear_frames(os_error.__traceback__)
            raise os_error from None
        finally:
            for sheet in workbook.worksheets():
                for stream in (sheet.row_data_fh, sheet.fh):
                    with suppress(OSError):
                        stream.close()
    path.write_bytes(buffer.getvalue())
