"""The tables, figures and HTML page of a study's report."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score

from maltu.metrics.intervals import compute_paired_difference
from maltu_train.studies.directory import StudyDirectory
from tests.helpers.browser import assert_report_is_readable, needs_chromium
from tests.helpers.pages import assert_only_script_is_language_selection
from tests.helpers.runs import read_metrics, read_sample_emotions, read_saved_split
from tests.helpers.studies import get_run_directories, read_report_table


def load_test_decisions(directory, arm_name, row_count):
    """Return each seed's predicted label indices, from the `fit` runs' own predictions."""
    run_directories = get_run_directories(directory, arm_name, row_count)
    return np.stack(
        [np.load(run.training_run.predictions)["test"].argmax(1) for run in run_directories]
    )


def test_scores_and_intervals_match_the_predictions_of_the_runs(finished_study):
    labels = finished_study.load_plan().labels
    first_run = get_run_directories(finished_study, "BERT", 35)[0].training_run
    test = read_saved_split(first_run.path, "test")
    targets = np.array([labels.index(label) for label in test["label"]])
    adapted_decisions = load_test_decisions(finished_study, "BERT + colloquial", 35)
    base_decisions = load_test_decisions(finished_study, "BERT", 150)

    f1_by_seed = [f1_score(targets, decisions, average="macro") for decisions in adapted_decisions]
    scores = read_report_table(finished_study, "scores").filter(model="BERT + colloquial", rows=35)
    assert scores["macro_f1", "macro_f1_sd"].row(0) == pytest.approx(
        (np.mean(f1_by_seed), np.std(f1_by_seed, ddof=1)), abs=1e-6
    )

    differences = read_report_table(finished_study, "differences").filter(
        model="BERT + colloquial", rows=35, metric="macro_f1"
    )
    assert set(differences["against", "its_rows"].rows()) == {
        ("BERT", 35),
        ("BERT + written", 35),
        ("TF-IDF", 35),
        ("BERT", 150),
    }
    expected = compute_paired_difference(
        targets, adapted_decisions, base_decisions, labels, texts=test["text"]
    )
    *values, verdict = differences.filter(its_rows=150)["value", "low", "high", "verdict"].row(0)
    assert values == pytest.approx([expected.value, expected.low, expected.high], abs=1e-6)
    assert verdict == expected.verdict
    assert read_report_table(finished_study, "confusion").filter(model="BERT")["count"].sum() == 40


def test_markup_in_texts_and_labels_is_escaped(finished_study):
    html = finished_study.report.read_text(encoding="utf-8")
    markdown = finished_study.markdown.read_text(encoding="utf-8")
    assert "&lt;script&gt;" in html and "<b>" not in html
    assert_only_script_is_language_selection(html)
    assert r"\<script\>alert(1)\</script\> \| \[a\](b)" in markdown and r"\<b\>행복" in markdown
    assert read_report_table(finished_study, "mistakes")["text"].str.starts_with("'=1+1").all()


@pytest.mark.slow
@needs_chromium
def test_html_report_renders_readably(tab, finished_study):
    assert_report_is_readable(tab, finished_study.report, "study")


def test_latex_tables_and_svg_figures_are_well_formed_and_show_the_scores(finished_study):
    latex = finished_study.latex.read_text(encoding="utf-8")
    scores = read_report_table(finished_study, "scores")
    assert r"{\textless{}b\textgreater{}행복}" in latex and r"95\% interval" in latex
    tabulars = re.findall(r"(?s)\\begin\{tabular\}\{(\w+)\}(.*?)\\end", latex)
    assert tabulars
    for alignments, body in tabulars:
        rows = [row for row in body.splitlines() if row.endswith("\\\\")]
        assert {row.count(" & ") for row in rows} == {len(alignments) - 1}
    figures = {path.stem: ElementTree.parse(path) for path in finished_study.figures.iterdir()}
    assert figures.keys() >= {"scores", "learning_curve", "differences"}
    figure_text = "".join(figures["scores"].getroot().itertext())
    for score in scores["macro_f1"]:
        assert f"{score:.3f}" in figure_text and f"{score:.3f}" in latex
    points = figures["learning_curve"].findall(".//{http://www.w3.org/2000/svg}circle")
    assert len(points) == len(scores)


@pytest.mark.slow
def test_multi_label_study_reports_the_scores_of_its_runs(run_study, tmp_path):
    is_long = pl.col("text").str.len_chars() > 22
    second_label = pl.when(is_long).then(pl.lit(";긴 글")).otherwise(pl.lit(""))
    rows = read_sample_emotions().sample(120, seed=0)
    rows.with_columns(pl.col("label") + second_label).write_csv(tmp_path / "multi_label.csv")
    directory = StudyDirectory(tmp_path / "study")
    data = json.dumps({"train": str(tmp_path / "multi_label.csv"), "label_separator": ";"})
    result = run_study(directory, "--data", data, "--corpora=null", "--seeds=1", "--budgets=40")
    assert result.code == 0 and "all labels right" in result.out, result
    scores = read_metrics(get_run_directories(directory, "BERT", 40)[0].training_run.path)["test"]
    assert len(scores["per_label"]) == 8
    reported_f1 = read_report_table(directory, "cells")["macro_f1"][1]
    assert reported_f1 == pytest.approx(scores["macro_f1"], abs=1e-6)
