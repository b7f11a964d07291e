"""The HTML reports, rendered by Chromium on screen and in print."""

import re
import shutil
from dataclasses import replace
from datetime import date

import polars as pl
import pytest

import maltu_train
from maltu.labels import LabelSet
from maltu.models.directory import Manifest
from maltu_cli.main import main
from tests.helpers.auto_runs import make_separable_rows
from tests.helpers.browser import MARKUP, VIEWPORTS, assert_report_is_readable, needs_chromium
from tests.helpers.runs import build_adapt_arguments, build_finetune_arguments, read_sample_emotions

pytestmark = [needs_chromium, pytest.mark.slow]
OVERVIEW_QUESTIONS = [
    "How good is it?",
    "Against what?",
    "What does it confuse?",
    "Which rows may be mislabelled?",
    "What should I do next?",
]


def inject_markup(rows):
    """Add HTML, which the report must escape, to every text and to one label."""
    label = pl.col("label").replace({"분노": "<b>분노", "슬픔": "슬픔/서러움"})
    return rows.with_columns(text=MARKUP + pl.col("text"), label=label)


@pytest.fixture(scope="module")
def markup_run(tmp_path_factory, tiny_bert):
    """A finished fine-tuning run whose texts and labels contain HTML."""
    directory = tmp_path_factory.mktemp("pages")
    data_path = directory / "rows.csv"
    inject_markup(read_sample_emotions()).write_csv(data_path)
    # With fewer epochs the model collapses, and its report lists no label errors.
    flags = [f"--data.train={data_path}", "--trainer.max_epochs=12"]
    main(build_finetune_arguments(tiny_bert, directory / "run", *flags))
    return directory / "run"


def test_overview_answers_five_questions_without_scrolling(tab, markup_run):
    assert_report_is_readable(tab, markup_run / "report.html", "run")
    assert tab.get_visible_texts(".overview h2") == OVERVIEW_QUESTIONS
    script = "document.querySelector('.overview').getBoundingClientRect().bottom"
    _, viewport_height, _ = VIEWPORTS["wide"]
    assert tab.evaluate_script(script) < viewport_height

    sections = tab.get_visible_texts(".overview section")
    score, baselines, confusions, suspects, recommendations = sections
    assert "Macro-F1 runs from 0 to 1" in score
    assert "tokens a second" not in score
    assert "TF-IDF" in baselines
    assert "is taken for" in confusions
    assert "“<img" in suspects
    assert "try the command maltu auto" in recommendations
    assert "each doubling" in recommendations
    assert "would give" not in recommendations
    tab.evaluate_script("document.querySelector('label[lang=ko]').click()")
    assert tab.get_visible_texts(".overview h2")[0] == "얼마나 잘 맞히나요?"


def test_print_and_screen_show_the_same_content(tab, markup_run):
    tab.open((markup_run / "report.html").as_uri())
    texts = {}
    for viewport in ("wide", "print"):
        tab.set_viewport(viewport)
        texts[viewport] = tab.get_visible_texts("main :is(h2, p, li, th, td, svg, .bar div)")
    assert texts["wide"] == texts["print"]


def test_auto_report_lists_the_ensemble_members(tab, tmp_path, default_encoders, monkeypatch):
    monkeypatch.setenv("MALTU_LANGUAGE", "ko")
    noisy_label = pl.when(pl.int_range(pl.len()) % 4 > 0).then("label").otherwise(pl.lit("분노"))
    rows = inject_markup(make_separable_rows(400).with_columns(label=noisy_label))
    result = maltu_train.auto(rows, public_labels=False, folds=0, output_dir=tmp_path)
    tab.open(result.report.as_uri())
    assert tab.get_visible_texts("h1") == ["분류 모델 보고서"]
    assert_report_is_readable(tab, result.report, "auto")

    weights = [member["weight"] for member in result.metrics["blend"].values()]
    assert len(weights) > 1
    assert sum(weights) == pytest.approx(1)
    assert "It is an ensemble" in tab.get_visible_texts("main")[0]
    assert tab.get_visible_texts("[data-heading=weight]") == [f"{weight:.0%}" for weight in weights]
    assert len(tab.get_visible_texts("[data-heading=verdict]")) == len(weights)
    assert result.metrics["learning_curve"]["of"] == "model"


def test_evaluation_report_compares_with_the_old_model(tab, tmp_path, markup_run):
    report_path = tmp_path / "evaluation.html"
    test_path = markup_run / "splits/test.jsonl"
    maltu_train.evaluate(markup_run, test_path, against=markup_run, report=report_path)
    assert_report_is_readable(tab, report_path, "evaluate")
    assert "Against the old model: within noise" in tab.get_visible_texts(".overview section")[1]


def test_adaptation_report_claims_no_downstream_gain(tab, tmp_path, tiny_bert):
    main(build_adapt_arguments(tiny_bert, tmp_path / "adapt", "--trainer.max_steps=12"))
    assert_report_is_readable(tab, tmp_path / "adapt/report.html", "adapt")
    assert "not known yet" in tab.get_visible_texts(".overview section")[1]


def test_confusion_matrix_of_30_labels_fits_the_printed_page(tab, tmp_path, tiny_bert):
    label = pl.format("감정의 이름 {}", pl.int_range(pl.len()) % 30)
    data_path = tmp_path / "rows.csv"
    read_sample_emotions().with_columns(label=label).write_csv(data_path)
    flags = [f"--data.train={data_path}", "--trainer.max_steps=1", "--model.floor=false"]
    main(build_finetune_arguments(tiny_bert, tmp_path / "run", *flags))
    assert_report_is_readable(tab, tmp_path / "run/report.html", "many")


def test_report_names_its_run_and_the_spreadsheet_rows(tab, markup_run):
    tab.open((markup_run / "report.html").as_uri())
    written_on = date.fromtimestamp((markup_run / "report.html").stat().st_mtime)
    assert tab.get_visible_texts("header p")[0].startswith(f"run · {written_on}")
    texts = pl.read_csv(markup_run.parent / "rows.csv")["text"]
    row_numbers = list(map(int, tab.get_visible_texts("[data-heading=row]")))
    assert len(row_numbers) == 10
    quoted_texts = tab.get_visible_texts("[data-heading=text]")
    for row_number, quoted_text in zip(row_numbers, quoted_texts, strict=True):
        assert texts[row_number - 2].startswith(quoted_text.removesuffix("…"))
    assert f"Row {row_numbers[0]}: " in tab.get_visible_texts(".overview section")[3]


@pytest.fixture(scope="module")
def cross_validated_run(tmp_path_factory, default_encoders):
    """A run of `auto` with a small test split and added folds, some of whose rows are blank."""
    row_index = pl.int_range(pl.len())
    label = pl.when(row_index % 6 > 0).then("label").otherwise(pl.lit("분노"))
    rows = make_separable_rows(250).with_columns(label=pl.when(row_index % 25 > 0).then(label))
    directory = tmp_path_factory.mktemp("auto") / "emotions"
    return maltu_train.auto(rows, public_labels=False, output_dir=directory)


def test_cross_validation_leads_the_auto_report(tab, cross_validated_run):
    assert_report_is_readable(tab, cross_validated_run.report, "auto-folds")
    script = "document.querySelector('.overview').getBoundingClientRect().bottom"
    assert tab.evaluate_script(script) < VIEWPORTS["wide"][1]
    metrics = cross_validated_run.metrics
    scores = metrics["cross_validation"]
    assert scores["rows"] > 5 * metrics["test"]["rows"]
    score, baselines, confusions, _, _ = tab.get_visible_texts(".overview section")
    assert f"macro-F1 {scores['macro_f1']:.3f}" in score
    per_label = scores["per_label"]
    assert f"weakest label is {min(per_label, key=lambda name: per_label[name]['f1'])}" in score
    weights = {name: member["weight"] for name, member in metrics.get("blend", {}).items()}
    assert f"stage {max(weights, key=weights.get, default=metrics['model'])} won" in baselines
    for label, support in re.findall(r"(\S+) is taken for .* of its (\d+) rows", confusions):
        assert int(support) == per_label[label]["support"]
    assert "is taken for" in confusions

    [page_text] = tab.get_visible_texts("main")
    for text in (page_text, str(cross_validated_run)):
        differences = set(re.findall(r"with macro-F1 ([-+][\d.]+)", text))
        assert differences == {f"{scores['floor']['difference']['value']:+.3f}"}
        assert "too few" not in text
        assert text.index("calibration error") < text.index("so go by the folds")
    assert "to_label.xlsx" in page_text and "`" not in page_text


def test_korean_browser_opens_the_report_in_korean_with_its_notes(
    tab, cross_validated_run, trained_run
):
    tab.set_language("fr,ko-KR,en")
    for report in (cross_validated_run.report, trained_run / "report.html"):
        tab.open(report.as_uri())
        assert tab.get_visible_texts("h1") == ["분류 모델 보고서"]
        assert tab.get_visible_texts(".notes p")
        assert not re.findall(r"[a-z]{2,} [a-z]{2,} [a-z]{2,}", tab.get_visible_texts("main")[0])


def test_multi_label_report_names_over_predicted_and_missed_labels(tab, tmp_path, markup_run):
    model_directory = shutil.copytree(markup_run / "model", tmp_path / "model")
    manifest = Manifest.load(model_directory)
    names = manifest.labels.names
    # The first label is given to every text, and the others to none.
    replace(manifest, labels=LabelSet(names, [0.0] + [1.0] * 6)).save(model_directory)
    label_lists = [[names[index % 7], names[6]][: 1 + (index % 7 == 5)] for index in range(70)]
    rows = pl.DataFrame({"text": [f"새로 쓴 글 {n}" for n in range(70)], "label": label_lists})
    maltu_train.evaluate(model_directory, rows, keep_overlap=True, report=tmp_path / "page.html")

    assert_report_is_readable(tab, tmp_path / "page.html", "multi-label")
    confusions = tab.get_visible_texts(".overview section")[2]
    assert "1.0 labels on average, against a true 1.1" in confusions
    assert f"Most over-predicted: {names[0]} (70 rows against a true 10)." in confusions
    assert f"Most missed: {names[6]} (20 of its 20 rows), " in confusions
    assert not re.search(r"taken for (?!it)", tab.get_visible_texts("main")[0])
