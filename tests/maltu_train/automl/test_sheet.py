"""The labelling sheet that `auto` writes after each run that has unlabelled rows."""

import openpyxl
import polars as pl
import pytest

import maltu_train
from maltu import Classifier
from tests.helpers.auto_runs import LABEL_NAMES, make_separable_rows

pytestmark = [pytest.mark.usefixtures("default_encoders"), pytest.mark.slow]

ROW_INDEX = pl.int_range(pl.len())
ROWS = make_separable_rows(100).select(
    id=ROW_INDEX,
    제품=pl.format("=제품 {}", ROW_INDEX % 3),
    리뷰="text",
    감정="label",
    doubt=pl.lit("mine"),
)


def run_auto(source, output_directory, **settings):
    return maltu_train.auto(
        source, output_dir=output_directory, public_labels=False, folds=0, **settings
    )


def read_sheet(result):
    return pl.read_excel(result.output_dir / "to_label.xlsx")


def test_sheet_returns_after_each_run_with_the_users_columns(tmp_path):
    ROWS.with_columns(pl.when(ROW_INDEX < 60).then("감정")).write_csv(tmp_path / "rows.csv")
    first_run = run_auto(tmp_path / "rows.csv", tmp_path / "first")
    assert "to_label.xlsx starts with 40 rows" in str(first_run)
    sheet = read_sheet(first_run)
    columns = ["id", "제품", "리뷰", "label", "original_doubt", "choices", "suggested", "doubt"]
    assert sheet.columns == columns
    assert sheet.sort("id")[:, :3].equals(ROWS[:, :3])
    assert sheet["label"].to_list() == [None] * 40 + ROWS["감정"][:60].to_list()
    assert set(sheet["suggested"][:40]) == set(LABEL_NAMES)

    workbook = openpyxl.load_workbook(first_run.output_dir / "to_label.xlsx")
    [validation] = workbook.active.data_validations.dataValidation
    assert (validation.formula1, validation.sqref) == ('"기쁨,분노,슬픔,기타"', "D2:D101")
    assert workbook.active.column_dimensions["C"].width > 20
    for row_number in range(2, 12):
        workbook.active.cell(row_number, 4, "기타")
    workbook.save(tmp_path / "filled.xlsx")
    second_run = run_auto(tmp_path / "filled.xlsx", tmp_path / "second")
    assert Classifier.load(second_run.model_dir).labels == ["기쁨", "기타", "분노", "슬픔"]
    assert sum(second_run.metrics["data"]["rows"].values()) == 70
    sheet = read_sheet(second_run)
    assert (sheet.columns, sheet["label"].null_count(), len(sheet)) == (columns, 30, 100)


def test_sheet_has_the_rows_of_unlabelled_files_but_not_of_the_test_file(tmp_path):
    unlabelled = ROWS[50:].select(text="리뷰", 채널=pl.lit("앱"))
    rows = ROWS.drop("doubt")
    sheet = read_sheet(run_auto(rows[:50], tmp_path, unlabelled=unlabelled, test=rows[80:]))
    to_label = sheet.filter(pl.col("label").is_null())
    assert set(to_label["리뷰"]) == set(ROWS["리뷰"][50:80])
    assert set(to_label["채널"]) == {"앱"}
    assert len(sheet) == 80


def test_fully_labelled_file_gets_no_sheet(tmp_path):
    run_auto(ROWS.with_columns(pl.when(ROW_INDEX > 0).then("리뷰")), tmp_path)
    assert not (tmp_path / "to_label.xlsx").exists()


def test_sheet_records_a_text_column_that_would_not_be_inferred(tmp_path):
    rows = ROWS.select(제목="리뷰", 내용=pl.lit("배송이 정말 빨라서 좋았어요"), label=ROW_INDEX % 2)
    first_run = run_auto(rows, tmp_path / "first", labels=LABEL_NAMES, text_column="제목")
    second_run = run_auto(first_run.output_dir / "to_label.xlsx", tmp_path / "second")
    assert second_run.metrics["rows_to_label"] == len(ROWS)
    assert read_sheet(second_run).sort("제목").equals(read_sheet(first_run).sort("제목"))
    assert read_sheet(second_run)["original_label"].n_unique() == 2


def fill_sheet(result, path, label_cells):
    """Copy the sheet of `result` to `path`, with `label_cells` typed into its first rows."""
    workbook = openpyxl.load_workbook(result.output_dir / "to_label.xlsx")
    column_number = [cell.value for cell in workbook.active[1]].index("label") + 1
    for row_number, value in enumerate(label_cells, 2):
        workbook.active.cell(row_number, column_number, value)
    workbook.save(path)
    assert not [cell for row in workbook.active for cell in row if cell.data_type == "f"]
    return path


def get_labels_by_id(sheet):
    return dict(sheet.drop_nulls("label").select("id", "label").iter_rows())


def test_multi_label_sheet_needs_no_flags_and_keeps_negative_rows(tmp_path):
    label_lists = [["기쁨"], ["분노", "배송이 너무 늦어 화남"], [], ["기쁨", "분노"]] * 15
    rows = ROWS[:60].select("id", "리뷰", label=pl.Series(label_lists))
    first_run = run_auto(rows, tmp_path / "first", unlabelled=ROWS[60:].select("id", "리뷰"))
    path = fill_sheet(
        first_run, tmp_path / "filled.xlsx", ["기타|기쁨", "기타", "[]", "기쁨 | 분노"]
    )
    second_run = run_auto(path, tmp_path / "second")
    assert sum(second_run.metrics["data"]["rows"].values()) == 64
    classifier = Classifier.load(second_run.model_dir)
    assert classifier.label_set.multi_label
    assert classifier.labels == ["기쁨", "기타", "배송이 너무 늦어 화남", "분노"]
    expected = get_labels_by_id(
        pl.read_excel(path).with_columns(pl.col("label").str.replace(r" \| ", "|"))
    )
    assert get_labels_by_id(read_sheet(second_run)) == expected
    assert read_sheet(second_run).columns == read_sheet(first_run).columns


def test_sheet_keeps_contexts_and_columns_with_reserved_names(tmp_path):
    rows = ROWS.select(
        "id",
        "doubt",
        original_doubt=pl.lit("mine too"),
        choices="제품",
        text="리뷰",
        label=pl.when(ROW_INDEX < 25).then("감정"),
    )
    first_run = run_auto(rows, tmp_path / "first", labels=LABEL_NAMES, context_column="choices")
    path = fill_sheet(first_run, tmp_path / "filled.xlsx", ["기타"] * 10)
    second_run = run_auto(path, tmp_path / "second")
    assert Classifier.load(second_run.model_dir).context_column == "original_choices"
    sheet = read_sheet(second_run)
    assert get_labels_by_id(sheet) == get_labels_by_id(pl.read_excel(path))
    assert len(get_labels_by_id(sheet)) == 35
    assert sheet.sort("id")[:, :5].rows() == rows[:, :5].rows()


@pytest.mark.parametrize(
    "settings", [{"drop_labels": ["슬픔"]}, {"label_map": {"기쁨": "긍정", "슬픔": ""}}], ids=str
)
def test_sheet_keeps_the_labels_that_a_run_renames_or_drops(tmp_path, settings):
    rows = ROWS.select("id", "리뷰", label=pl.when(ROW_INDEX < 80).then("감정"))
    first_run = run_auto(rows, tmp_path / "first", **settings)
    sheet = read_sheet(first_run).sort("id")
    assert sheet["original_label"].to_list() == rows["label"].to_list()
    expected = rows["label"].replace(
        {"슬픔": None, "기쁨": Classifier.load(first_run.model_dir).labels[0]}
    )
    assert sheet["label"].to_list() == expected.to_list()
