"""Row numbers are those that a spreadsheet program shows."""

import openpyxl
import polars as pl
import pytest

from maltu.tables import ReadOptions, read_rows
from maltu.tables.row_locations import index_row_locations, locate_rows

CELLS = [
    ["", ""],
    ["설문 결과", ""],
    ["text", "label"],
    ["두 줄\n짜리 글", "a"],
    ["", ""],
    ["끝", "b"],
]


def read_numbered_rows(*paths):
    return read_rows(paths, ReadOptions(), labelled=True, add_row_numbers=True).frame


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_titles_and_blank_rows_count_but_line_breaks_in_a_cell_do_not(tmp_path, suffix):
    path = tmp_path / f"rows{suffix}"
    if suffix == ".csv":
        lines = [f'"{text}",{label}' if text else "" for text, label in CELLS]
        path.write_text("\n".join(lines), encoding="utf-8")
    else:
        workbook = openpyxl.Workbook()
        for cells in CELLS:
            workbook.active.append([cell or None for cell in cells])
        workbook.save(path)
    assert read_numbered_rows(path)["sheet_row"].to_list() == [4, 6]


def test_repeated_text_is_located_by_its_label_and_file(tmp_path):
    paths = [tmp_path / "march.csv", tmp_path / "may.csv"]
    pl.DataFrame({"text": ["좋다", "싫다"], "label": ["a", "b"]}).write_csv(paths[0])
    pl.DataFrame({"text": ["글쎄", "좋다"], "label": ["a", "b"]}).write_csv(paths[1])
    index = index_row_locations(read_numbered_rows(*paths))
    rows = pl.DataFrame({"text": ["좋다", "좋다", "싫다"], "label": ["b", "a", "renamed"]})
    assert locate_rows(rows, [index]).rows() == [("may.csv", 3), ("march.csv", 2), ("march.csv", 3)]
