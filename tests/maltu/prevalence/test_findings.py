"""The findings of `summarise`: tests of change, `highlights`, examples and pooled periods."""

import json
import re
from datetime import date

import openpyxl
import polars as pl
import pytest

import maltu
from tests.helpers.reviews import STEP_DAY, make_reviews, save_review_model

THREE_PRODUCTS = {"이어폰": 234, "청소기": 233, "선풍기": 233}
BY_PRODUCT_AND_WEEK = ["--by", "제품", "--over", "작성일"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_review_model(tmp_path_factory.mktemp("reviews"))


@pytest.fixture
def reviews_path(tmp_path):
    """700 reviews, in which anger at 이어폰 rises from 10% to 40%."""
    make_reviews(THREE_PRODUCTS, "이어폰").drop("label").write_csv(tmp_path / "reviews.csv")
    return tmp_path / "reviews.csv"


def summarise_by_week(model, rows):
    return maltu.summarise(model, rows.drop("label"), by="제품", over="작성일")


def test_rise_is_the_first_highlight_with_its_topic(cli, model, reviews_path):
    output = json.loads(cli("summarise", model, reviews_path, *BY_PRODUCT_AND_WEEK, "--json").out)
    first, second, *_ = output["highlights"]
    assert first.pop("keywords")[0] == "충전"
    assert first == {"group": "이어폰", "label": "분노", "kind": "rise", "significant": True}
    assert (second["group"], second["label"], second["kind"]) == ("이어폰", "분노", "highest")

    details = output["highlight_details"][0]
    assert abs((date.fromisoformat(details["period"]) - STEP_DAY).days) <= 7
    rows = make_reviews(THREE_PRODUCTS, "이어폰").filter(제품="이어폰")
    is_angry, is_late = rows["label"] == "분노", rows["작성일"].cast(pl.String) >= details["period"]
    expected = is_angry.filter(~is_late).mean(), is_angry.filter(is_late).mean()
    assert (details["before"], details["after"]) == pytest.approx(expected, abs=0.08)
    assert details["keyword_shares"]["충전"] == pytest.approx(0.8, abs=0.15)
    assert len(details["examples"]) == 3
    for example in details["examples"]:
        assert "충전" in example["text"]
        assert example["date"] >= details["period"]


def test_terminal_starts_with_the_findings_in_either_language(
    cli, model, reviews_path, monkeypatch
):
    command = ["summarise", model, reviews_path, *BY_PRODUCT_AND_WEEK]
    title, certainty, keywords, example, *_ = cli(*command).out.splitlines()
    assert title.startswith("[Rise] 이어폰: 분노 was ")
    assert "beyond noise" in certainty
    assert "texts: 충전 " in keywords
    assert re.match(r"  2024-\d\d-\d\d “.*충전", example)

    monkeypatch.setenv("MALTU_LANGUAGE", "ko")
    output = cli(*command).out
    assert output.startswith("[상승] 이어폰: 분노")
    assert not re.findall("[a-z]{3,}", re.sub(r"--\w+", "", output))


@pytest.mark.slow
@pytest.mark.parametrize("repeat_count", [1, 3])
def test_both_kinds_are_always_named_and_false_alarms_are_rare(model, repeat_count):
    false_alarm_count = 0
    for seed in range(10):
        rows = make_reviews({"a": 200, "b": 100, "c": 25}, seed=seed)
        summary = summarise_by_week(model, pl.concat([rows] * repeat_count))
        assert {finding.kind for finding in summary.findings} == {"highest", "rise"}
        false_alarm_count += len(summary.changes) > 0
        assert len(summary.changes) or str(summary).count("may be chance") == 2
    assert false_alarm_count <= 1


def test_gradual_trend_and_fall_are_found_without_groups(model):
    rows = pl.concat(
        make_reviews({"": 60}, anger=(0.05 + 0.03 * month,) * 2, seed=month).with_columns(
            작성일=date(2024, month, 1)
        )
        for month in range(1, 13)
    )
    summary = maltu.summarise(model, rows, over="작성일", every="month")
    assert summary.to_dict()["highlights"][0] | {"keywords": None} == {
        "group": None,
        "label": "분노",
        "kind": "rise",
        "significant": True,
        "keywords": None,
    }
    reversed_rows = rows.with_columns(pl.col("작성일").reverse())
    changes = maltu.summarise(model, reversed_rows, over="작성일", every="month").changes
    [(before, after)] = changes.filter(label="분노")["before", "after"].rows()
    assert before > after + 0.1


@pytest.mark.slow
def test_group_that_was_always_high_seldom_has_a_significant_rise(model):
    false_rise_count = 0
    for seed in range(0, 20, 2):
        angry_rows = make_reviews({"a": 150}, anger=(0.6, 0.6), seed=seed)
        rows = pl.concat([angry_rows, make_reviews({"b": 150, "c": 150}, seed=seed + 1)])
        first, *others = summarise_by_week(model, rows).findings
        assert (first.group, first.label, first.is_highest) == ("a", "분노", True)
        false_rise_count += any(other.significant and other.kind == "rise" for other in others)
    assert false_rise_count <= 1


def test_chance_step_in_a_thin_period_does_not_lead_a_group_that_was_always_high(model):
    thin_period = make_reviews({"a": 14}, anger=(0.55, 0.55), seed=1)
    rows = pl.concat(
        [
            make_reviews({"a": 1000}, anger=(0.25, 0.25), seed=2),
            make_reviews({"b": 1000}, seed=3),
            thin_period.with_columns(작성일=date(2024, 4, 1)),
        ]
    )
    first = summarise_by_week(model, rows).findings[0]
    assert (first.group, first.label, first.kind) == ("a", "분노", "highest")


def test_text_that_fills_half_of_every_period_does_not_hide_a_rise(model):
    rows = make_reviews(THREE_PRODUCTS, "이어폰")
    rows = pl.concat([rows, rows.with_columns(text=pl.lit("설명과 같습니다"))])
    summary = maltu.summarise(model, rows, by="제품", over="작성일", skip_placeholders=False)
    first = summary.findings[0]
    assert (first.group, first.label, first.kind) == ("이어폰", "분노", "rise")
    assert first.significant


def test_tables_pool_thin_periods_and_the_json_does_not(model):
    rows = make_reviews(THREE_PRODUCTS | {"가습기": 1}, "이어폰")
    summary = summarise_by_week(model, rows)
    assert len(summary.to_dict()["groups"]) == 3 * 12 + 1
    runs = summary.pooled_shares.filter(pl.col("group") != "가습기", label="분노")
    assert runs["rows"].min() >= 50
    assert runs["rows"].sum() == 700
    assert summary.findings[0].period in runs.filter(group="이어폰")["period"]
    intervals = re.findall(r"\((\d+)–(\d+)\)", str(summary))
    assert max(int(high) - int(low) for low, high in intervals) <= 60
    assert re.search(r"가습기 +1 +\?", str(summary))


def test_group_has_one_colour_in_every_chart(model, tmp_path):
    rows = pl.concat(
        [
            make_reviews({"a": 200}, "a", anger=(0.1, 0.7)),
            make_reviews({"b": 200}, "b", anger=(0.1, 0.6), seed=1),
        ]
    )
    maltu.summarise(model, rows, by="제품", over="작성일", report=tmp_path / "shares.html")
    page = (tmp_path / "shares.html").read_text("utf-8")
    legend_entries = re.findall(r'h28" stroke="(#\w+)"[^>]*>\s*<text[^>]*>(\w)<', page)
    assert len(legend_entries) > 4
    assert len(set(legend_entries)) == 2


def test_examples_mask_pii_and_show_the_keyword_of_a_long_text(model, tmp_path):
    rows = make_reviews(THREE_PRODUCTS, "이어폰")
    rows = rows.with_columns(text="음 " * 120 + pl.col("text") + " 010-1234-5678 minsu@example.com")
    summary = maltu.summarise(model, rows, by="제품", over="작성일", report=tmp_path / "a.html")
    assert all("충전" in text for text in summary.findings[0].examples["text"])
    outputs = [str(summary), summary.to_dict(), (tmp_path / "a.html").read_text("utf-8")]
    assert not re.search("1234-5678|minsu", str(outputs))


def test_findings_do_not_depend_on_the_row_order_or_the_chunks(model, monkeypatch):
    monkeypatch.setattr("maltu.prevalence.texts.MAX_SAMPLE_SIZE", 25)
    rows = make_reviews(THREE_PRODUCTS, "이어폰")
    expected = summarise_by_week(model, rows).to_dict()["highlights"]
    monkeypatch.setattr("maltu.prevalence.accumulator.ROWS_PER_CHUNK", 64)
    monkeypatch.setattr("maltu.prevalence.changes.COMPARISONS_PER_CHUNK", 2)
    assert summarise_by_week(model, rows.reverse()).to_dict()["highlights"] == expected
    assert expected[0]["keywords"][0] == "충전"


@pytest.mark.parametrize("flags", ["--by 제품 채널", "--by 제품,채널", "--by 제품 --by 채널"])
def test_two_group_columns_are_crossed(cli, tmp_path, model, flags):
    rows = make_reviews({"Phone": 200, "TV / 모니터": 100}, "Phone", anger=(0.1, 0.9))
    is_late = pl.col("작성일") >= STEP_DAY
    rows.with_columns(
        제품=pl.when(is_late).then(pl.col("제품").str.to_uppercase()).otherwise("제품"),
        채널=pl.when(is_late).then(pl.lit("앱")),
    ).write_csv(tmp_path / "in.csv")
    output_flags = ["--json", "--output", tmp_path / "out.xlsx"]
    result = cli("summarise", model, tmp_path / "in.csv", *flags.split(), *output_flags)
    output = json.loads(result.out)
    groups = [entry["group"].split(" / ") for entry in output["groups"]]
    phone = groups[0][0]
    assert groups == [[phone, ""], [phone, "앱"], ["TV/모니터", ""], ["TV/모니터", "앱"]]
    assert output["highlights"][0]["group"] == f"{phone} / 앱"
    header, first_row, *_ = openpyxl.load_workbook(tmp_path / "out.xlsx")["findings"].values
    assert (header[-2:], first_row[-2:]) == (("제품", "채널"), (phone, "앱"))


def test_invalid_group_columns_are_rejected(cli, model, reviews_path):
    assert cli("summarise", model, reviews_path, "--by", "제품,상품").refused("--by", "상품")
    assert cli("summarise", model, reviews_path, "--by", "제품,작성일,text").refused("at most 2")
    assert cli("summarise", "--by", "제품", model, reviews_path).code == 0


def test_header_without_rows_gives_an_empty_summary(cli, tmp_path, model):
    (tmp_path / "in.csv").write_text("text,제품,작성일\n", "utf-8")
    command = ["summarise", model, tmp_path / "in.csv", *BY_PRODUCT_AND_WEEK]
    outputs = ["--output", tmp_path / "out.csv", "--report", tmp_path / "out.html"]
    assert "no rows" in cli(*command, *outputs).out
    assert pl.read_csv(tmp_path / "out.csv").shape == (0, 7)
    assert "no rows" in (tmp_path / "out.html").read_text("utf-8")
    assert json.loads(cli(*command, "--json").out)["highlights"] == []
