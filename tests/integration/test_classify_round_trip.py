"""`classify` preserves every input value in its output, and leaves no temporary files."""

import csv
import json
import os
import random
import signal
import subprocess
import sys
import time
from datetime import datetime
from datetime import time as time_of_day

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
import xlwt

from maltu import Classifier, MaltuError
from maltu.files import lock_output_file
from maltu.models.labelling import classify
from maltu.tables import ReadOptions, read_table
from tests.helpers.table_files import read_pairs, read_texts, write_file

OUTPUT_FORMATS = ["csv", "tsv", "txt", "xlsx", "json", "jsonl", "parquet"]
TEXTS = ["좋아 정말", "=_= 기뻐", "@친구 안녕", "+1 화나", "-진짜", "007", "NA", 'a, "b"', "😊\n끝"]
VALUES = [*TEXTS, "'=1+1", True, False, None, 0, -7, 0.1 + 0.2, 1e-7, 2**53 + 1, 10**19 + 1]


@pytest.fixture(scope="module")
def classifier(trained_run):
    return Classifier.load(trained_run)


@pytest.fixture
def classify_to_file(tmp_path, trained_run, classifier, monkeypatch):
    """A function that classifies `source` in small chunks, and returns the output's path."""
    monkeypatch.setattr(Classifier, "load", lambda *_, **__: classifier)
    monkeypatch.setattr("maltu.tables.decoding.BLOCK_CHARACTERS", 300)
    monkeypatch.setattr("maltu.tables.formats._COLUMNAR_CHUNK_ROW_COUNT", 5)
    monkeypatch.setattr("maltu.tables.workbook._CHUNK_ROW_COUNT", 5)
    monkeypatch.setattr("maltu.models.labelling.ROWS_PER_CHUNK", 4)

    def run_classify(source, suffix, **options):
        output = tmp_path / f"out.{suffix}"
        return classify(trained_run, input=source, output=output, overwrite=True, **options).path

    return run_classify


def generate_nested_value(rng, depth=2):
    if not depth or rng.random() < 0.6:
        return rng.choice(VALUES)
    items = {
        key: generate_nested_value(rng, depth - 1) for key in rng.sample("abc", rng.randrange(3))
    }
    return items if rng.random() < 0.5 else [*items.values()]


def write_random_table(rng, path):
    """Write a random table to `path` without Maltu, and return its rows."""
    value_pools = [TEXTS, [2**62 + 1, 5, None], [0.1 + 0.2, -2.5], [True, None], [[1, 2], []]]
    value_pools = {
        ".csv": [TEXTS, ["1234567890123456789", "1.10", "-5", "'=1+1"]],
        ".xlsx": [[*TEXTS, 5, 1235.56789012345, True, None], [1, 2], [0.5, 3]],
        ".parquet": [*value_pools, [{"id": 2**62 + 1, "city": "부산"}]],
    }.get(path.suffix, [*value_pools, [generate_nested_value(rng) for _ in range(9)]])
    columns = {"text": TEXTS} | {
        f"c{index}": value_pool for index, value_pool in enumerate(value_pools)
    }
    rows = [{name: rng.choice(choices) for name, choices in columns.items()} for _ in range(12)]
    if "json" in path.suffix:
        rows[-1]["late"] = generate_nested_value(rng)
        del rows[rng.randrange(12)]["c0"]
        lines = rows if path.suffix == ".jsonl" else [{"data": rows}]
        path.write_text("\n".join(map(json.dumps, lines)))
    elif path.suffix == ".parquet":
        pl.DataFrame(rows).write_parquet(path)
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([columns, *(row.values() for row in rows)])
    else:
        workbook = openpyxl.Workbook()
        for index, row in enumerate([[*columns], *(row.values() for row in rows)], 1):
            for column, value in enumerate(row, 1):
                cell = workbook.active.cell(index, column, value)
                cell.data_type = "s" if isinstance(value, str) else cell.data_type
        workbook.save(path)
    return rows


def drop_null_fields(value):
    """Remove null fields from `value`, since Parquet stores a missing key as null."""
    if isinstance(value, dict):
        return {key: drop_null_fields(item) for key, item in value.items() if item is not None}
    return [*map(drop_null_fields, value)] if isinstance(value, list) else value


def read_output_rows(path):
    """Return the rows of `path` as dicts, and assert that a spreadsheet has no formula."""
    if "json" in path.suffix:
        values = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
        return values if path.suffix == ".jsonl" else values[0]
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.iter_rows()
        assert all(cell.data_type != "f" for row in rows for cell in row)
        return [
            {name.value: cell.value for name, cell in zip(header, row, strict=True)} for row in rows
        ]
    if path.suffix == ".parquet":
        return pl.read_parquet(path).to_dicts()
    assert not any(f"{separator}=" in path.read_text(encoding="utf-8") for separator in "\n\t")
    return read_table(path, ReadOptions()).frame.to_dicts()


@pytest.mark.parametrize("input_format", ["csv", "xlsx", "json", "jsonl", "parquet"])
@pytest.mark.parametrize("output_format", OUTPUT_FORMATS)
def test_random_tables_round_trip(tmp_path, classify_to_file, input_format, output_format):
    for seed in range(2):
        source = tmp_path / f"in.{input_format}"
        rows = write_random_table(random.Random(seed), source)
        output_rows = read_output_rows(classify_to_file(source, output_format))
        for input_row, output_row in zip(rows, output_rows, strict=True):
            if "json" in output_format:
                assert [*output_row] == [*input_row, "predicted", "confidence", "truncated"]
            for name, value in input_row.items():
                cell = output_row[name]
                if "json" in output_format or (input_format == output_format and value is not None):
                    assert repr(cell) == repr(value)
                elif isinstance(cell, str) and not isinstance(value, str):
                    assert json.loads(cell or "null") == value
                else:
                    assert drop_null_fields(cell) == drop_null_fields(value)


def test_a_workbook_keeps_types_and_number_formats(tmp_path, classify_to_file):
    cells = [(123, "00000"), (time_of_day(13, 30), "hh:mm"), (datetime(2024, 1, 2), "yyyy/mm/dd")]
    cells += [
        (0.125, "0.0%"),
        ("007", "@"),
        (1012345678, "000-0000-0000"),
        ("좋아 정말", "General"),
    ]
    workbook, xls_workbook = openpyxl.Workbook(), xlwt.Workbook()
    sheet = xls_workbook.add_sheet("a")
    for index, (value, number_format) in enumerate(cells, 2):
        name = "text" if value == "좋아 정말" else f"c{index}"
        workbook.active.cell(2, index, name)
        workbook.active.cell(3, index, value).number_format = number_format
        sheet.write(0, index, name)
        sheet.write(1, index, value, xlwt.easyxf(num_format_str=number_format))
    workbook.save(tmp_path / "in.xlsx")
    xls_workbook.save(tmp_path / "in.xls")
    for source in (tmp_path / "in.xlsx", tmp_path / "in.xls"):
        row = openpyxl.load_workbook(classify_to_file(source, "xlsx")).active[2]
        assert [(cell.value, cell.number_format) for cell in row[:7]] == cells
        expected_texts = ["00123", "13:30:00", "2024-01-02", "0.125", "007", "010-1234-5678"]
        assert [*read_output_rows(classify_to_file(source, "csv"))[0].values()][
            :6
        ] == expected_texts
        assert (
            read_output_rows(classify_to_file(source, "parquet"))[0]["c4"]
            == datetime(2024, 1, 2).date()
        )


@pytest.mark.parametrize("suffix", ["xlsx", "xls"])
def test_a_workbook_keeps_its_sheets_and_titles(tmp_path, classify_to_file, suffix):
    answers = [[None, f"R_{index}", f"정말 좋아요 {index}"] for index in range(12)]
    leading_rows = [
        [],
        [None, "3월 설문"],
        [],
        [None, "id", "text"],
        [None, "번호", "어떠셨는지 적어 주세요."],
    ]
    sheets = {
        "표지": [[], [None, "=고객 설문", 7]],
        "응답 3월": [*leading_rows, *answers],
        "빈 시트": [],
        "코드": [["코드", 0.5], ["007", True]],
    }
    source = tmp_path / f"in.{suffix}"
    if suffix == "xls":
        workbook = xlwt.Workbook()
        add_sheet = workbook.add_sheet
    else:
        workbook = xlsxwriter.Workbook(source, {"strings_to_formulas": False})
        add_sheet = workbook.add_worksheet
    for name, rows in sheets.items():
        sheet = add_sheet(name)
        for row_index, row in enumerate(rows):
            for column_index, value in enumerate(row):
                sheet.write(row_index, column_index, value)
    if suffix == "xls":
        sheet.visibility = 1
        workbook.save(source)
    else:
        sheet.hide()
        workbook.close()

    path = classify_to_file(source, "xlsx")
    output = openpyxl.load_workbook(path)
    assert output.sheetnames == list(sheets)
    assert (output.active.title, output["코드"].sheet_state) == ("응답 3월", "hidden")
    for name, rows in sheets.items():
        output_rows = [row[:3] for row in output[name].values]
        assert [
            [*row[: len(input_row)]] for row, input_row in zip(output_rows, rows, strict=True)
        ] == rows
    assert output["표지"]["B2"].data_type == "s"
    predictions = [cell.value for cell in output.active["D"]]
    assert predictions[:5] == [None, None, None, "predicted", None] and all(predictions[5:])
    assert read_texts(path) == [text for _, _, text in answers]


@pytest.mark.filterwarnings("ignore:Title is more than 31 characters")
def test_a_sheet_name_that_excel_rejects_is_shortened(tmp_path, classify_to_file):
    source = write_file(tmp_path, "in.xlsx", {"가" * 40: [["text"], ["정말 좋아요"]]})
    assert openpyxl.load_workbook(classify_to_file(source, "xlsx")).sheetnames == ["가" * 26 + " 1"]


@pytest.mark.parametrize("suffix", OUTPUT_FORMATS)
def test_output_is_read_like_the_input(tmp_path, classify_to_file, suffix):
    rows = [(f"{text} 그래요 {index}", "ab"[index % 2]) for index, text in enumerate(TEXTS[:5] * 3)]
    headerless_path = write_file(
        tmp_path, "in.tsv", "".join(f"{text}\t{label}\n" for text, label in rows)
    )
    assert read_pairs(classify_to_file(headerless_path, suffix, explain=True)) == rows
    lines = (json.dumps({"data": {"text": text}, "*": 1}) for text, _ in rows)
    nested_path = write_file(tmp_path, "in.jsonl", "\n".join(lines))
    assert read_texts(classify_to_file(nested_path, suffix)) == [text for text, _ in rows]


def test_apostrophes_are_kept_in_other_files(tmp_path):
    assert read_texts(write_file(tmp_path, "a.csv", "text\n'=1+1'\n=2+2\n")) == ["'=1+1'", "=2+2"]


def test_data_frame_values_round_trip(classify_to_file):
    columns = {"text": ["좋아", "싫어"], "user": [{"id": 2**62 + 1}, None], "n": [1, "x"]}
    output_rows = read_output_rows(
        classify_to_file(pd.DataFrame(columns).assign(tags=[np.array([1]), []]), "jsonl")
    )
    assert {name: [row[name] for row in output_rows] for name in columns} == columns
    assert [row["tags"] for row in output_rows] == [[1], []]


def test_two_runs_do_not_share_an_output(tmp_path, trained_run, classify_to_file, monkeypatch):
    source, output = write_file(tmp_path, "in.txt", "좋아\n"), tmp_path / "out.csv"
    with lock_output_file(output), pytest.raises(MaltuError, match="another process is writing"):
        classify_to_file(source, "csv")
    predict_probabilities = Classifier.predict_probabilities
    monkeypatch.setattr(
        Classifier,
        "predict_probabilities",
        lambda *arguments: output.write_text("x") and predict_probabilities(*arguments),
    )
    with pytest.raises(MaltuError, match="meanwhile"):
        classify(trained_run, input=source, output=output)
    assert output.read_text() == "x" and sorted(tmp_path.iterdir()) == [source, output]


@pytest.mark.skipif(sys.platform != "linux", reason="needs signals and resource limits")
def test_sigterm_leaves_no_copy_of_the_text(tmp_path, trained_run):
    command = [sys.executable, "-c", "from maltu_cli.main import main; main()", "classify"]
    command += [trained_run, "--input", "-", "--output", tmp_path / "out.csv"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
        while not any(tmp_path.glob("*/input")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs signals and resource limits")
def test_a_full_disk_gives_a_one_line_error(tmp_path):
    code = """if True:
        import gc, pathlib, resource, polars, maltu, maltu.tables
        for max_bytes in (100, 3_000, 50_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, -1))
            row_counts = [max_bytes // 60] + [max_bytes] * 3
            for suffix, row_count in zip("xlsx xlsx csv parquet".split(), row_counts):
                try:
                    texts = [str(hash(str(index))) for index in range(row_count)]
                    frame = polars.DataFrame({"text": texts})
                    maltu.tables.write_table(frame, pathlib.Path("a." + suffix))
                except maltu.MaltuError as error:
                    print(error)
                gc.collect()
    """
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.stderr, process.stdout.count("cannot be written")) == ("", 12)
    assert not any(tmp_path.iterdir())
