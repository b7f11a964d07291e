"""The page of `summarise`, rendered by Chromium."""

import re

import polars as pl
import pytest

import maltu
from tests.helpers.browser import MARKUP, VIEWPORTS, assert_report_is_readable, needs_chromium
from tests.helpers.reviews import make_reviews, save_review_model

pytestmark = [needs_chromium, pytest.mark.slow]
# The texts of each chart, and the number of its interval bands and lines.
CHARTS_SCRIPT = """[...document.querySelectorAll("main[lang=en] svg")].map((chart) => ({
    texts: [...chart.querySelectorAll("text")].map((text) => text.textContent),
    bandCount: chart.querySelectorAll("polygon").length,
    lineCount: chart.querySelectorAll("polyline[fill=none]").length,
}))"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_review_model(tmp_path_factory.mktemp("reviews"))


def test_small_angry_product_among_14_has_its_chart_and_examples_first(tab, tmp_path, model):
    row_counts = {f"제품 {index}": 150 + 20 * index for index in range(13)} | {"이어폰": 70}
    rows = make_reviews(row_counts, "이어폰", anger=(0.1, 0.75))
    report_path = tmp_path / "shares.html"
    summary = maltu.summarise(model, rows, by="제품", over="작성일", report=report_path)
    assert_report_is_readable(tab, report_path, "shares-14-products")

    sections = tab.get_visible_texts(".finding")
    assert len(sections) == len(summary.findings)
    assert "이어폰: 분노 was" in sections[0]
    assert "충전" in tab.get_visible_texts(".keywords")[0]
    assert re.match(r"2024-\d\d-\d\d .*충전", tab.get_visible_texts(".finding li")[0])
    assert "이어폰: 분노" in tab.get_visible_texts("h3")

    charts = tab.evaluate_script(CHARTS_SCRIPT)
    for finding, chart in zip(summary.findings, charts, strict=False):
        assert finding.group in chart["texts"]
    # The last chart has the shares of all rows.
    assert all("이어폰" in chart["texts"] for chart in charts[:-1])
    share_ticks = {tuple(filter(re.compile(r"\d+%").fullmatch, c["texts"])) for c in charts}
    assert len(share_ticks) == 1
    assert max(chart["bandCount"] for chart in charts) == 1
    assert charts[0]["lineCount"] == 5

    tab.set_viewport("narrow")
    script = "document.querySelector('main[lang=en] .finding').getBoundingClientRect().bottom"
    _, viewport_height, _ = VIEWPORTS["narrow"]
    assert tab.evaluate_script(script) < viewport_height


@pytest.mark.parametrize(
    "columns", [{}, {"over": "작성일"}, {"by": ["<i>제품", "label"], "over": "작성일"}], ids=len
)
def test_page_escapes_markup_and_fits_long_names(tab, tmp_path, model, columns):
    rows = make_reviews({MARKUP: 60, "이름이 아주 긴 무선 이어폰 " * 3: 60, "": 30}, MARKUP)
    rows = rows.with_columns(text=MARKUP + pl.col("text")).rename({"제품": "<i>제품"})
    report_path = tmp_path / "shares.html"
    summary = maltu.summarise(model, rows, report=report_path, **columns)

    assert_report_is_readable(tab, report_path, f"shares-{len(columns)}")
    # One overall chart, one per finding, and one per label for each of `by` and `over`.
    assert len(tab.get_visible_texts("svg")) == 1 + len(summary.findings) + 3 * len(columns)
    assert any(MARKUP in text for text in tab.get_visible_texts("li"))
    assert not re.search(r"\bnan\b|\bNone\b", report_path.read_text(encoding="utf-8"))
