"""`classify`, `evaluate`, `Classifier` and the report."""

import json
import shutil
import subprocess
import sys
import unicodedata

import openpyxl
import polars as pl
import pytest

from maltu import Classifier, MaltuError
from tests.helpers.pages import assert_only_script_is_language_selection
from tests.helpers.runs import (
    build_adapt_arguments,
    build_finetune_arguments,
    read_metrics,
    read_sample_emotions,
)


@pytest.fixture(scope="module")
def classifier(trained_run):
    return Classifier.load(trained_run / "model")


def test_prediction_is_independent_of_batch_and_unicode_form(classifier):
    texts = read_sample_emotions()["text"].to_list()
    batched = classifier.predict(texts)
    for index in (0, 350, 699):
        [single] = classifier.predict(f" {unicodedata.normalize('NFD', texts[index])}\n")
        assert single.probabilities == pytest.approx(batched[index].probabilities, abs=1e-5)
        assert (
            single.confidence
            == single.probabilities[single.label]
            == max(single.probabilities.values())
        )


def test_blank_texts_get_no_label_and_invalid_values_raise(classifier):
    predictions = classifier.predict(["", None, float("nan"), " ", "좋아"])
    assert [prediction.label is None for prediction in predictions] == [
        True,
        True,
        True,
        True,
        False,
    ]
    assert classifier.predict([]) == []
    for invalid_value in (3, "\ud800"):
        with pytest.raises(MaltuError, match="strings"):
            classifier.predict([invalid_value])


def test_classify_prints_one_line_per_sentence(cli, trained_run, classifier):
    texts = ["너무 좋아", "두\n줄\x1b[31m"]
    lines = cli("classify", trained_run, *texts).out.splitlines()
    assert [line.split("\t")[0] for line in lines] == [
        prediction.label for prediction in classifier.predict(texts)
    ]
    assert "\x1b" not in lines[1]
    record = json.loads(cli("classify", trained_run, "--json", texts[0]).out)
    assert record["probabilities"] == classifier.predict(texts[0])[0].probabilities


def test_output_file_keeps_input_rows_and_columns(cli, tmp_path, trained_run, classifier):
    source = tmp_path / "댓글.csv"
    lines = ["번호,댓글,predicted", "007,너무 좋아,a", ",,", "2,=1+1,b", "3,,c", "4,NA,d"]
    source.write_bytes("\r\n".join(lines).encode("cp949"))
    assert (
        cli("classify", trained_run, "--input", source, "--output", tmp_path / "o.xlsx").code == 0
    )
    sheet = openpyxl.load_workbook(tmp_path / "o.xlsx").active
    header, *rows = sheet.values
    assert header == ("번호", "댓글", "predicted", "predicted_2", "confidence_2", "truncated_2")
    assert [row[0] or None for row in rows] == ["007", None, "2", "3", "4"]
    expected = classifier.predict(["너무 좋아", "", "=1+1", "", "NA"])
    assert [row[3] for row in rows] == [prediction.label for prediction in expected]
    assert sheet["B4"].data_type == "s"


def test_existing_output_requires_overwrite(cli, tmp_path, trained_run):
    source, output = tmp_path / "in.csv", tmp_path / "out.csv"
    read_sample_emotions()[:5].write_csv(source)
    output.write_text("mine")
    command = ["classify", trained_run, "--input", source, "--output"]
    assert cli(*command, source, "--overwrite").refused("is the input")
    assert cli(*command, output).refused("exists") and output.read_text() == "mine"
    assert cli("evaluate", trained_run, source, "--report", source).refused("exists")
    assert cli(*command, output, "--overwrite").code == 0 and len(pl.read_csv(output)) == 5


def test_evaluate_reproduces_test_metrics(cli, trained_run):
    result = cli("evaluate", trained_run / "model", trained_run / "splits/test.jsonl", "--json")
    assert json.loads(result.out) == read_metrics(trained_run)["test"]


@pytest.mark.slow
def test_directory_without_valid_classifier_is_rejected(cli, tmp_path, tiny_bert, trained_run):
    assert cli("classify", tmp_path / "none", "글").refused("none")
    assert cli("classify", tiny_bert, "글").refused("no trained head")
    cli(*build_adapt_arguments(tiny_bert, tmp_path / "adapt", "--trainer.max_steps=1"))
    assert cli("classify", tmp_path / "adapt", "글").refused("fine-tune it first")
    model = shutil.copytree(trained_run / "model", tmp_path / "model")
    (model / "model.safetensors").write_bytes(b"half")
    assert cli("classify", model, "글").refused("cannot load")
    (model / "maltu.json").write_text('{"format_version": 99}')
    assert cli("classify", model, "글").refused("newer Maltu")


@pytest.mark.slow
def test_report_is_self_contained_and_escapes_text(cli, tmp_path, tiny_bert):
    read_sample_emotions().with_columns(
        text=pl.col("text") + "<script>alert(1)</script>", label="<i>" + pl.col("label")
    ).write_csv(tmp_path / "markup.csv")
    flags = [f"--data.train={tmp_path / 'markup.csv'}", "--trainer.max_steps=5"]
    cli(*build_finetune_arguments(tiny_bert, tmp_path / "run", *flags))
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "&lt;i&gt;행복" in page
    assert_only_script_is_language_selection(page)
    assert not any(substring in page for substring in ("<i>", "://", "src=", "href="))
    for substring in (
        "Confusion matrix",
        "Validation macro-F1",
        "Most confused pairs",
        "Precision",
    ):
        assert substring in page


@pytest.mark.slow
def test_multi_label_training_evaluation_and_classification(cli, tmp_path, tiny_bert):
    label_to_substring = {"서술/다": "다", "존대": "요", "아": "아", "이": "이"}
    labels = [
        pl.when(pl.col("text").str.contains(substring)).then(pl.lit(label))
        for label, substring in label_to_substring.items()
    ]
    rows = read_sample_emotions().with_columns(
        label=pl.concat_list(labels).list.drop_nulls().list.join(";")
    )
    rows.write_csv(tmp_path / "multi.csv")
    run = tmp_path / "run"
    flags = [f"--data.train={tmp_path / 'multi.csv'}", "--data.label_separator=;"]
    assert (
        cli(*build_finetune_arguments(tiny_bert, run, *flags, "--trainer.max_epochs=10")).code == 0
    )
    metrics, classifier = read_metrics(run), Classifier.load(run)
    assert (
        metrics["test"]["per_label"].keys() == label_to_substring.keys()
        and metrics["test"]["macro_f1"] > 0.7
    )
    assert classifier.label_set.thresholds != [0.5] * 4
    evaluate_result = cli("evaluate", run, run / "splits/test.jsonl", "--json")
    assert json.loads(evaluate_result.out) == metrics["test"]
    test_metrics = json.loads(cli("test", "--config", run / "config.yaml").out)
    assert test_metrics["per_label"] == metrics["test"]["per_label"]
    cli("classify", run, "--input", tmp_path / "multi.csv", "--output", tmp_path / "out.parquet")
    expected = [prediction.label or "" for prediction in classifier.predict(rows["text"])]
    assert pl.read_parquet(tmp_path / "out.parquet")["predicted"].to_list() == expected
    assert any("|" in labels for labels in expected)
    assert cli("evaluate", run, tmp_path / "multi.csv").code == 0
    model_copy = shutil.copytree(run / "model", tmp_path / "alone")
    assert cli("evaluate", model_copy, tmp_path / "multi.csv").refused("label_separator")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        ("import maltu; from maltu_cli.main import main; main(['--help'])", ["torch", "lightning"]),
        (
            "import maltu; maltu.Classifier.load(sys.argv[1]).predict('글')",
            ["lightning", "datamodules"],
        ),
    ],
)
def test_inference_avoids_heavy_imports(trained_run, code, forbidden_modules):
    script = f"import sys; {code}; print(*sys.modules)"
    stdout = subprocess.check_output([sys.executable, "-c", script, trained_run], text=True)
    imported_modules = stdout.splitlines()[-1].split()
    assert "maltu" in imported_modules and not set(forbidden_modules) & set(imported_modules)
