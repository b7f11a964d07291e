"""`evaluate`: suspect labels, inherited column settings, model comparison and the report."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

import maltu_train
from maltu import Classifier
from maltu.models.directory import Manifest
from tests.helpers.runs import (
    build_finetune_arguments,
    read_metrics,
    read_sample_emotions,
    read_saved_split,
)

pytestmark = pytest.mark.slow


def test_corrupted_labels_are_listed_with_their_row_numbers(cli, tmp_path, trained_run):
    texts = read_saved_split(trained_run, "test")["text"].to_list()
    texts[0] += " \x1b[2J<b>"
    predictions = Classifier.load(trained_run).predict(texts)
    labels = [prediction.label for prediction in predictions]
    for index in (0, 30):
        probabilities = predictions[index].probabilities
        labels[index] = min(probabilities, key=probabilities.get)
    rows = [("", "행복"), ("라벨 없는 글", None), *zip(texts, labels, strict=True)]
    rows.append(rows[32])
    data_path = tmp_path / "data.csv"
    pl.DataFrame(rows, ["text", "label"], orient="row").write_csv(data_path)

    suspects_flag = ["--suspects", tmp_path / "out.jsonl"]
    report_flag = ["--report", tmp_path / "report.html"]
    result = cli("evaluate", trained_run, data_path, *suspects_flag, *report_flag)
    suspects = pl.read_ndjson(tmp_path / "out.jsonl")
    assert sorted(suspects["row"]) == [3, 33, len(rows)]
    source_rows = [rows[row_number - 1] for row_number in suspects["row"]]
    assert source_rows == suspects.select("text", "given").rows()
    assert (suspects["given_probability"] - suspects["predicted_probability"]).is_sorted()
    assert (suspects["sheet_row"] == suspects["row"] + 1).all()
    assert f" 34  {labels[30]} 0." in result.out
    assert "\x1b" not in result.out
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in html
    assert "&lt;b&gt;" in html
    for heading in ("most likely wrong", "Reliability curve", "Accuracy against coverage"):
        assert heading in html
    assert cli("evaluate", trained_run, data_path, *suspects_flag).refused("exists")


@pytest.mark.parametrize(("text_column", "label_column"), [("글", "fine"), (3, 1)])
def test_column_settings_are_inherited_from_the_run(
    cli, tmp_path, tiny_bert, text_column, label_column
):
    rows = read_sample_emotions().select(
        fine="label", label=pl.lit("other"), 글="text", text=pl.lit("x")
    )
    data_path, run = tmp_path / "data.csv", tmp_path / "run"
    # Beside a column named `text`, a column number would be rejected as ambiguous.
    (rows.drop("text") if text_column == 3 else rows).write_csv(data_path)
    flags = [f"--data.train={data_path}", "--trainer.max_steps=1"]
    flags += [f"--data.text_column={text_column}", f"--data.label_column={label_column}"]
    assert cli(*build_finetune_arguments(tiny_bert, run, *flags)).code == 0

    scores = json.loads(cli("evaluate", run, data_path, "--json").out)
    assert scores == maltu_train.evaluate(run, read_sample_emotions()).scores
    assert scores == maltu_train.evaluate(run, rows.select("fine", "label", text="글")).scores
    assert cli("evaluate", run, data_path, "--label_column=label").refused("'other'")
    saved_split_result = cli("evaluate", run / "model", run / "splits/test.jsonl", "--json")
    assert json.loads(saved_split_result.out) == read_metrics(run)["test"]


def test_fail_if_worse_fails_only_on_a_significant_regression(cli, tmp_path, trained_run):
    # The worse model has the same weights, with rotated label names.
    worse_model = shutil.copytree(trained_run / "model", tmp_path / "worse")
    manifest = Manifest.load(worse_model)
    manifest.labels.names = np.roll(manifest.labels.names, 1).tolist()
    manifest.save(worse_model)
    data_path = tmp_path / "data.csv"
    held_out = pl.concat(read_saved_split(trained_run, split) for split in ("validation", "test"))
    held_out.write_csv(data_path)

    # The rows are all held out, so the copy's Bloom filter would drop only false positives.
    data_arguments = [data_path, "--keep_overlap"]
    regression_command = ["evaluate", worse_model, *data_arguments, "--against", trained_run]
    failed_result = cli(*regression_command, "--fail_if_worse", "--json")
    scores = json.loads(failed_result.out)
    assert failed_result.code == 3
    assert scores["against"]["worse"]
    old_scores = json.loads(cli("evaluate", trained_run, data_path, "--json").out)
    assert scores["against"]["test"]["per_label"] == old_scores["per_label"]
    difference = scores["against"]["differences"]["macro_f1"]
    assert difference["value"] == pytest.approx(scores["test"]["macro_f1"] - old_scores["macro_f1"])
    assert difference["low"] < difference["value"] < difference["high"] < 0
    assert cli(*regression_command).code == 0

    for old_model, verdict in [(worse_model, "better"), (trained_run, "within noise")]:
        result = cli(
            "evaluate", trained_run, *data_arguments, "--against", old_model, "--fail_if_worse"
        )
        assert result.code == 0
        assert f": {verdict}, with macro-F1 +0." in result.out

    assert cli("evaluate", worse_model, data_path, "--fail_if_worse").refused("--against")
    manifest.labels.thresholds = [0.5] * 7
    manifest.save(worse_model)
    result = cli("evaluate", trained_run, data_path, "--against", worse_model)
    assert result.refused("several labels")


@pytest.mark.parametrize(("row_count", "expected_code"), [(29, 3), (30, 0)])
def test_fail_if_worse_fails_with_too_few_rows(
    cli, tmp_path, trained_run, row_count, expected_code
):
    data_path = tmp_path / "data.csv"
    read_saved_split(trained_run, "test")[:row_count].write_csv(data_path)
    arguments = ["evaluate", trained_run, data_path, "--against", trained_run, "--json"]
    result = cli(*arguments, "--fail_if_worse")
    comparison = json.loads(result.out)["against"]
    assert result.code == expected_code
    assert (comparison["worse"], comparison["passed"]) == (False, expected_code == 0)
    assert ("too few rows to tell" in result.err) == (expected_code == 3)
    assert cli(*arguments).code == 0


def test_report_scores_the_majority_class_baseline(tmp_path, trained_run):
    texts = [f"새 글 {index}" for index in range(8)]
    rows = pl.DataFrame({"text": texts, "label": ["분노"] * 6 + ["행복"] * 2})
    report_path = tmp_path / "report.html"
    maltu_train.evaluate(trained_run, rows, report=report_path)
    # The majority label's F1 is 6/7, and the other label's is 0.
    assert "right on 75%, and score 0.429." in report_path.read_text(encoding="utf-8")
