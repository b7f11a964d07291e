"""The `summarise` command and function, with a trained model."""

import json
from datetime import date, timedelta

import openpyxl
import polars as pl
import pytest

import maltu
from maltu.tables import write_table
from tests.helpers.auto_runs import make_separable_rows

BY_PRODUCT_AND_WEEK = ["--by", "제품", "--over", "작성일"]


@pytest.fixture(scope="module")
def comments():
    """Two products over four weeks. In the last two weeks, all comments on the phone are angry."""
    rows = make_separable_rows(900, seed=1)
    angry_rows = rows.filter(label="분노")
    strata = [
        (angry_rows if product == "Phone" and week > 1 else rows)
        .sample(100, shuffle=True, seed=week)
        .select("text", 제품=pl.lit(product), 작성일=date(2024, 1, 3) + timedelta(weeks=week))
        for product in ("Phone", "=이어폰")
        for week in range(4)
    ]
    return pl.concat(strata)


@pytest.fixture(scope="module")
def expected(accurate_run, comments):
    """The summary of `comments` by product and week."""
    return maltu.summarise(accurate_run, comments, by="제품", over="작성일")


def list_strata(summary_dict):
    """Return the (group, period, row count) of each stratum in the JSON output."""
    return [(entry["group"], entry["period"], entry["rows"]) for entry in summary_dict["groups"]]


@pytest.mark.slow
def test_shares_by_group_and_week(cli, tmp_path, accurate_run, comments, expected):
    data_path = tmp_path / "comments.xlsx"
    write_table(comments, data_path)
    command = ["summarise", accurate_run, data_path, *BY_PRODUCT_AND_WEEK]
    output = json.loads(cli(*command, "--json").out)
    assert output == expected.to_dict()
    assert output["corrected"]
    assert output["overall"]["rows"] == 800
    weeks = [f"2024-01-{day:02}" for day in (1, 8, 15, 22)]
    products = ("=이어폰", "Phone")
    assert list_strata(output) == [(product, week, 100) for product in products for week in weeks]
    anger_shares = [entry["shares"]["분노"]["value"] for entry in output["groups"]]
    assert min(anger_shares[6:]) > 0.9
    assert max(anger_shares[:6]) < 0.5
    increases = expected.changes.filter(pl.col("after") > pl.col("before"), label="분노")
    assert sorted(increases["group", "against", "period"].rows()) == [
        ("Phone", "earlier periods", date(2024, 1, 15)),
        ("Phone", "other groups", None),
    ]
    assert "% before 2024-01-15, and has been" in cli(*command).out


@pytest.mark.slow
def test_group_and_period_are_null_unless_requested(accurate_run, comments):
    def summarise_strata(**options):
        return list_strata(maltu.summarise(accurate_run, comments.to_pandas(), **options).to_dict())

    assert summarise_strata() == [(None, None, 800)]
    assert summarise_strata(by="제품") == [("=이어폰", None, 400), ("Phone", None, 400)]
    assert summarise_strata(over="작성일", every="month") == [(None, "2024-01-01", 800)]


def test_inconsistent_formatting_does_not_change_the_result(
    tmp_path, accurate_run, comments, expected, monkeypatch
):
    monkeypatch.setattr("maltu.prevalence.accumulator.ROWS_PER_CHUNK", 64)
    is_third_row = pl.int_range(pl.len()) % 3 == 0
    long_date = pl.col("작성일").dt.strftime("%Y년 %m월 %d일 오후 3:20")
    short_date = pl.col("작성일").dt.strftime("%y.%m.%d.")
    reformatted = comments.reverse().with_columns(
        작성일=pl.when(is_third_row).then(long_date).otherwise(short_date),
        제품=pl.when(is_third_row).then(" " + pl.col("제품").str.to_uppercase()).otherwise("제품"),
    )
    content = "고객 의견\n\n" + reformatted.write_csv(separator=";") + ";;\n;합계;모름\n"
    data_path = tmp_path / "reformatted.csv"
    data_path.write_bytes(content.encode("utf-16"))

    summary = maltu.summarise(accurate_run, data_path, by="제품", over="작성일")
    key_columns = ["group", "period", "rows"]
    assert summary.shares[key_columns].equals(expected.shares[key_columns])
    assert summary.shares["share"].to_list() == pytest.approx(expected.shares["share"], abs=2e-4)
    assert summary.examples["group", "label"].equals(expected.examples["group", "label"])


def test_examples_are_the_most_confident_texts(accurate_run, comments, expected):
    texts = comments.filter(제품="Phone")["text"].unique().to_list()
    predictions = maltu.Classifier.load(accurate_run).predict(texts)
    anger_confidence = {
        text: prediction.confidence
        for text, prediction in zip(texts, predictions, strict=True)
        if prediction.label == "분노"
    }
    examples = expected.examples.filter(group="Phone", label="분노")["text"]
    assert examples.n_unique() == len(examples) == 3
    third_highest = sorted(anger_confidence.values())[-3]
    assert min(anger_confidence[text] for text in examples) > third_highest - 1e-6


def test_rows_without_a_date_or_group_are_counted(accurate_run):
    rows = pl.DataFrame(
        {
            "text": ["좋아", "싫어", "", "몰라"],
            "g": ["a", None, "a", "a"],
            "d": ["2024-01-01", "2024-01-01", "2024-01-01", ""],
        }
    )
    summary = maltu.summarise(accurate_run, rows, by="g", over="d")
    group_sizes = [(group, count) for group, _, count in list_strata(summary.to_dict())]
    assert group_sizes == [("", 1), ("a", 1)]
    assert summary.totals.unique("group", maintain_order=True)["rows"].to_list() == [1, 2]
    for note in ("skipped: 1.", "totals only: 1.", "too few rows to tell"):
        assert note in str(summary)
    assert "beyond noise" not in str(summary)


def test_group_and_date_columns_are_not_inferred_as_the_text_column(accurate_run):
    rows = pl.DataFrame(
        {
            "소감": ["기쁨", "분노", "슬픔", "좋다"],
            "작성일": [f"2024년 3월 {day}일 (화) 오후 3:20" for day in range(4, 8)],
            "제품": [f"무선 이어폰 {index}" for index in range(4)],
        }
    )
    summary = maltu.summarise(accurate_run, rows, by="제품", over="작성일")
    assert set(summary.examples["text"]) == set(rows["소감"])
    with pytest.raises(maltu.MaltuError, match="no other column"):
        maltu.summarise(accurate_run, rows.drop("소감"), by="제품", over="작성일")


def test_truncated_table_shows_the_latest_periods_of_every_group(
    accurate_run, comments, monkeypatch
):
    monkeypatch.setattr("maltu.prevalence.summary.MAX_TABLE_ROWS", 2)
    dates = [date(2024, 1, 1) + timedelta(index % 100) for index in range(len(comments))]
    rows = comments.with_columns(작성일=pl.Series(dates))
    output = str(maltu.summarise(accurate_run, rows, by="제품", over="작성일", every="day"))
    table = output.partition("By period")[2]
    assert table.count("2024-04-09") == 2
    assert "2024-01-01 " not in table


def test_workbook_stores_formula_like_names_as_text(
    cli, tmp_path, accurate_run, comments, expected
):
    data_path, output_path = tmp_path / "comments.csv", tmp_path / "shares.xlsx"
    comments.write_csv(data_path)
    command = ["summarise", accurate_run, data_path, *BY_PRODUCT_AND_WEEK, "--output", output_path]
    assert cli(*command).code == 0
    assert cli(*command).refused("exists")
    workbook = openpyxl.load_workbook(output_path)
    assert workbook.sheetnames == ["shares", "totals", "overall", "changes", "examples", "findings"]
    sheet = workbook["shares"]
    assert (sheet["A2"].value, sheet["A2"].data_type) == ("=이어폰", "s")
    assert [cell.value for cell in sheet["E"][1:]] == expected.shares["share"].to_list()


def test_invalid_input_is_rejected_before_the_model_loads(
    cli, tmp_path, accurate_run, comments, monkeypatch
):
    monkeypatch.setattr("maltu.Classifier.load", None)
    monkeypatch.setattr("maltu.prevalence.run.MAX_ESTIMATE_COUNT", 3 * 7)
    data_path = tmp_path / "comments.csv"
    comments.write_csv(data_path)
    command = ["summarise", accurate_run, data_path]
    assert cli(*command, "--by", "상품").refused("--by", "'제품'")
    assert cli(*command, "--over", "제품").refused("'제품'", "no date")
    assert cli(*command, *BY_PRODUCT_AND_WEEK).refused("limit of 7")
    assert cli(*command, "--group_column=제품").refused("--by")
