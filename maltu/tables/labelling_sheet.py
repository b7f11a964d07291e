"""A workbook in which a person labels rows, with a drop-down list and readable column widths."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
from rich.cells import cell_len

from maltu.tables import limits
from maltu.tables.values import to_csv_column
from maltu.tables.workbook_writing import SheetContent, WorkbookLayout
from maltu.tables.writing import write_table

# In the width of a digit. A Hangul syllable takes two.
MAX_TEXT_COLUMN_WIDTH = 70
MAX_COLUMN_WIDTH = 40
COLUMN_PADDING = 3
WIDTH_SAMPLE_ROW_COUNT = 1_000
# Excel's limit for a drop-down list that is stored in the validation rule itself.
MAX_INLINE_LIST_LENGTH = 255
LABEL_LIST_SHEET_NAME = "labels"


def write_labelling_sheet(
    rows: pl.DataFrame,
    path: Path,
    *,
    text_column: str,
    label_column: str,
    label_names: Sequence[str],
    multi_label: bool = False,
) -> None:
    """Write `rows` for a person to label. A format other than XLSX gets only the values.

    Args:
        rows: The columns to write, in order. A workbook gets only the start of an oversized text.
        path: The file to write.
        text_column: The column whose lines are wrapped.
        label_column: The column to fill in, which gets the drop-down list.
        label_names: The entries of that list.
        multi_label: Whether to accept other values too, such as several labels joined with `|`.
    """
    sheets = []
    list_source: list[str] | str = list(label_names)
    inline_list = ",".join(label_names)
    has_separators = any(set(name) & set(',"=') for name in label_names)
    if has_separators or len(inline_list) > MAX_INLINE_LIST_LENGTH:
        list_source = f"={LABEL_LIST_SHEET_NAME}!$A$1:$A${len(label_names)}"
        sheets = [SheetContent(LABEL_LIST_SHEET_NAME, "hidden", [[name] for name in label_names])]
    validation = {"validate": "list", "source": list_source, "show_error": not multi_label}

    def apply_format(workbook: Any, sheet: Any) -> None:
        sheet.freeze_panes(1, 0)
        sheet.set_row(0, None, workbook.add_format({"bold": True}))
        for index, column in enumerate(rows.head(WIDTH_SAMPLE_ROW_COUNT)):
            values = [column.name, *to_csv_column(column).cast(pl.String).drop_nulls()]
            style: dict[str, Any] = {"valign": "top", "text_wrap": column.name == text_column}
            if column.name == label_column:
                values += label_names
                # As text, so that Excel does not turn a label such as 1-2 into a date.
                style["num_format"] = "@"
                sheet.data_validation(1, index, max(1, len(rows)), index, validation)
            max_width = MAX_TEXT_COLUMN_WIDTH if column.name == text_column else MAX_COLUMN_WIDTH
            width = min(max(map(cell_len, values)) + COLUMN_PADDING, max_width)
            sheet.set_column(index, index, width, workbook.add_format(style))

    if path.suffix.lower() == ".xlsx":
        rows = rows.with_columns(pl.col(pl.String).str.head(limits.XLSX_MAX_CELL_CHARACTERS))
    layout = WorkbookLayout([SheetContent("Sheet1", apply_format=apply_format), *sheets])
    write_table(rows, path, layout)
