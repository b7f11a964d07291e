"""Reading of XLSX and XLS workbooks."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

from maltu.errors import MaltuError, Message, require
from maltu.tables import limits
from maltu.tables.chunks import ChunkStore
from maltu.tables.column_names import format_names, match_name
from maltu.tables.header import (
    SAMPLE_ROW_COUNT,
    Grid,
    build_column_names,
    find_header_rows,
    find_named_header,
)
from maltu.tables.options import ReadOptions
from maltu.tables.values import WorkbookCell, build_object_column
from maltu.tables.workbook_size import check_workbook_size
from maltu.tables.workbook_writing import SheetContent, WorkbookLayout

logger = logging.getLogger("maltu")

_CHUNK_ROW_COUNT = 50_000
_SENTENCE_PATTERN = r"\p{L}{2}.*\s.*\p{L}{2}"
_CORRUPT_STYLES_MESSAGE = "the workbook's styles are corrupt; save it again from Excel"

# A cell's typed value and its number format.
_TypedCell = tuple[Any, Any]


class SheetStore(ChunkStore):
    """The rows below the header of a workbook's data sheet, as chunks of string columns.

    Args:
        path: An XLSX or XLS file.
        options: Its `sheet` and `header` override the inference.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        check_workbook_size(path)
        self._content = path.read_bytes()
        sheet, frame = _select_sheet(fastexcel.read_excel(self._content), options)
        sample_rows = _get_sample_rows(frame)
        self._header_rows = find_header_rows(sample_rows, options)
        self.has_header = bool(self._header_rows)
        self.leading_row_count = self._header_rows.stop
        self._sheet_name = sheet.name
        self._column_indices = [column.absolute_index for column in sheet.selected_columns]
        header = sample_rows[self._header_rows.start] if self.has_header else []
        frame.columns = build_column_names(header, frame.width)
        self._leading_rows = frame.head(self._header_rows.stop)
        body = frame.slice(self._header_rows.stop)
        super().__init__(body.iter_slices(_CHUNK_ROW_COUNT))
        self.empty_frame = body.clear()

    def get_original_schema(self) -> dict[str, Any]:
        """Return the dtype of each column of `iter_original_chunks`."""
        return dict.fromkeys(self.empty_frame.columns, pl.Object)

    def iter_original_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield chunks of `WorkbookCell`s.

        The sheet is read again with openpyxl or xlrd, which are slower than fastexcel but report
        each cell's type and number format.
        """
        typed_rows = self._iter_typed_rows(self._sheet_name, self._header_rows.stop)
        for frame in self:
            columns = zip(*_build_rows(frame, self._column_indices, typed_rows), strict=True)
            yield pl.DataFrame(list(map(build_object_column, frame.columns, columns)))

    def read_layout(self) -> WorkbookLayout:
        """Return everything in the workbook but the data rows. Other sheets are read lazily."""
        typed_rows = self._iter_typed_rows(self._sheet_name)
        rows = list(_build_rows(self._leading_rows, self._column_indices, typed_rows))
        title_rows = rows[: self._header_rows.start]
        column_offset = self._column_indices[0]
        if not any(map(any, title_rows)):
            title_rows, column_offset = [], 0
        workbook = fastexcel.read_excel(self._content)
        sheets = [
            SheetContent(
                name,
                workbook.load_sheet(name, header_row=None, n_rows=0).visible,
                None if name == self._sheet_name else self._iter_sheet_cells(name),
            )
            for name in workbook.sheet_names
        ]
        return WorkbookLayout(sheets, title_rows, rows[self._header_rows.start :], column_offset)

    def _iter_sheet_cells(self, sheet_name: str) -> Iterator[list[WorkbookCell | None]]:
        """Yield every row of the sheet `sheet_name`, from its cell A1."""
        sheet = _load_sheet(fastexcel.read_excel(self._content), sheet_name)
        if not sheet.height or not sheet.width:
            return
        indices = [column.absolute_index for column in sheet.selected_columns]
        for row in _build_rows(sheet.to_polars(), indices, self._iter_typed_rows(sheet_name)):
            yield [*repeat(None, indices[0]), *row]

    def _iter_typed_rows(self, sheet_name: str, start: int = 0) -> Iterator[Sequence[_TypedCell]]:
        """Return the typed rows of a sheet from the row index `start`, and then empty rows."""
        iter_rows = _iter_xlsx_rows if self._content.startswith(b"PK") else _iter_xls_rows
        return chain(iter_rows(self._content, sheet_name, start), repeat(()))


def _build_rows(
    frame: pl.DataFrame, column_indices: list[int], typed_rows: Iterator[Sequence[_TypedCell]]
) -> Iterator[list[WorkbookCell | None]]:
    """Combine each row of `frame` with the cells at `column_indices` of the next typed row."""
    for texts, typed_row in zip(frame.iter_rows(), typed_rows, strict=False):
        yield [
            _build_cell(typed_row, index, text)
            for index, text in zip(column_indices, texts, strict=True)
        ]


def _load_sheet(workbook: fastexcel.ExcelReader, name: str) -> fastexcel.ExcelSheet:
    """Load the sheet `name` as strings, from its first row."""
    return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")


def _build_cell(
    typed_row: Sequence[_TypedCell], column_index: int, text: str | None
) -> WorkbookCell | None:
    """Combine a cell of `typed_row` with `text`, its value as fastexcel read it."""
    is_present = column_index < len(typed_row)
    value, number_format = typed_row[column_index] if is_present else (None, None)
    if value is None or (isinstance(value, str) and text):
        value = text  # fastexcel has decoded escapes such as `_x000D_`.
    return None if value is None else WorkbookCell(value, number_format or "General")


def _iter_xlsx_rows(content: bytes, sheet_name: str, start: int) -> Iterator[list[_TypedCell]]:
    """Yield the typed rows of an XLSX sheet, from the row index `start`."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheet = workbook[sheet_name]
        sheet.reset_dimensions()
        for row in sheet.iter_rows(min_row=start + 1):
            yield [(cell.value, cell.number_format) for cell in row]
    except Exception:
        raise MaltuError(_CORRUPT_STYLES_MESSAGE) from None


def _iter_xls_rows(content: bytes, sheet_name: str, start: int) -> Iterator[list[_TypedCell]]:
    """Yield the typed rows of an XLS sheet, from the row index `start`. Strings are None."""
    import xlrd

    def convert_cell(cell: Any) -> _TypedCell:
        value = cell.value if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_BOOLEAN) else None
        if cell.ctype == xlrd.XL_CELL_DATE:
            timestamp = xlrd.xldate_as_datetime(cell.value, workbook.datemode)
            value = timestamp.time() if cell.value < 1 else timestamp
        elif value is not None and value % 1 == 0:
            value = bool(value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else int(value)
        return value, workbook.format_map[workbook.xf_list[cell.xf_index].format_key].format_str

    try:
        workbook = xlrd.open_workbook(
            file_contents=content, logfile=io.StringIO(), formatting_info=True, ragged_rows=True
        )
        sheet = workbook.sheet_by_name(sheet_name)
        for row_index in range(start, sheet.nrows):
            yield list(map(convert_cell, sheet.row(row_index)))
    except Exception:
        raise MaltuError(_CORRUPT_STYLES_MESSAGE) from None


def _select_sheet(
    workbook: fastexcel.ExcelReader, options: ReadOptions
) -> tuple[fastexcel.ExcelSheet, pl.DataFrame]:
    """Return `options.sheet`, or else the only data sheet, together with its cells as strings."""
    flag = options.get_flag("sheet")
    names = workbook.sheet_names
    if options.sheet is not None:
        requested_name = match_name(options.sheet, names)
        if requested_name is None:
            cause = f"it has no sheet {options.sheet!r}"
            raise MaltuError(Message(cause, "; give ", flag, f" one of {format_names(names)}"))
        names = [requested_name]
    all_sheets = (_load_sheet(workbook, name) for name in names)
    sheets = {sheet.name: sheet for sheet in all_sheets if sheet.height and sheet.width}
    require(sheets, "it is empty")
    visible_names = [name for name, sheet in sheets.items() if sheet.visible == "visible"]
    candidates = visible_names or list(sheets)
    for name in candidates:
        require(
            sheets[name].width <= limits.MAX_COLUMN_COUNT,
            f"it has {sheets[name].width:,} columns, over the limit of {limits.MAX_COLUMN_COUNT:,}",
        )

    frames = {name: sheets[name].to_polars() for name in candidates}
    names_with_header = [
        name
        for name, frame in frames.items()
        if find_named_header(_get_sample_rows(frame), options) is not None
    ]
    if names_with_header:
        # Beside a table with a known header, sheets without rows of sentences are covers or notes.
        reference = frames[names_with_header[0]]
        candidates = [
            name
            for name, frame in frames.items()
            if name in names_with_header or _is_data_sheet(frame, reference)
        ]
    if len(candidates) != 1:
        cause = f"the sheets {format_names(candidates)} could each be the table"
        raise MaltuError(Message(cause, "; choose with ", flag))
    selected_name = candidates[0]
    skipped_names = [name for name in sheets if name != selected_name]
    if skipped_names:
        logger.info(
            "Using the sheet %r and not %s; %s overrides this.",
            selected_name,
            format_names(skipped_names),
            options.format_flag("sheet"),
        )
    return sheets[selected_name], frames[selected_name]


def _is_data_sheet(frame: pl.DataFrame, reference: pl.DataFrame) -> bool:
    """Return whether `frame` has more rows like those of `reference`, and is no cover or legend."""
    sentence_counts = [int(column.str.contains(_SENTENCE_PATTERN).sum()) for column in frame]
    max_sentence_count = max(sentence_counts)
    sentence_column_index = sentence_counts.index(max_sentence_count)
    reference_labels = pl.concat(
        column.filter(column.is_duplicated()) for column in reference.head(_CHUNK_ROW_COUNT)
    ).unique()
    for index, column in enumerate(frame):
        values = column.drop_nulls()
        if sentence_counts[index] == max_sentence_count:
            continue
        if 2 * values.is_in(reference_labels.implode()).sum() > len(values):
            # A legend lists each label once, to the left of its description.
            is_legend = index < sentence_column_index and not values.is_duplicated().any()
            return max_sentence_count > 1 and not is_legend
    min_sentence_count = limits.MIN_DATA_SHEET_SENTENCE_COUNT
    if frame.width >= min(reference.width, 2):
        min_sentence_count = min(max(2, reference.height // 4), min_sentence_count)
    return max_sentence_count >= min_sentence_count


def _get_sample_rows(frame: pl.DataFrame) -> Grid:
    return frame.head(SAMPLE_ROW_COUNT).fill_null("").rows()
