"""Every command on a task whose label needs both the text and its context."""

import json
import shutil

import polars as pl
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import maltu
import maltu_train
from datamodules.emotion import EmotionDataModule
from maltu.models.labelling import classify
from maltu.pairs import SEPARATOR, get_contexts, get_texts
from maltu.tables import write_table
from maltu_cli.main import main
from tests.helpers.datasets import prepare_data, write_csv
from tests.helpers.pair_rows import PAIR_LABELS, make_pair_rows
from tests.helpers.runs import (
    TWO_STEPS,
    build_adapt_arguments,
    build_finetune_arguments,
    read_metrics,
)
from tests.helpers.studies import CPU_SETTINGS, IN_PROCESS_FLAGS

ROWS = make_pair_rows(200)
NEW_ROWS = make_pair_rows(40, seed=1).join(ROWS, "text", "anti")
CONTEXT_FLAG = "--data.context_column=앞말"


def assert_no_separator(directory):
    """Assert that no text file in `directory` contains the internal separator of pairs."""
    suffixes = (".csv", ".jsonl", ".json", ".html", ".md", ".yaml")
    for path in directory.rglob("*"):
        if path.suffix in suffixes and "model" not in path.parts:
            assert SEPARATOR not in path.read_text(encoding="utf-8"), path


def compute_accuracy(model, rows=NEW_ROWS):
    predictions = classify(model, input=rows)
    return (pl.Series([result.prediction.label for result in predictions]) == rows["label"]).mean()


@pytest.fixture(scope="module")
def pair_run(tmp_path_factory, tiny_bert):
    """A finished run with contexts. Its test file has one wrong label, for the report to quote."""
    directory = tmp_path_factory.mktemp("pairs")
    test_rows = NEW_ROWS.with_columns(NEW_ROWS["label"].clone().scatter(0, PAIR_LABELS[1]))
    flags = [f"--data.train={write_csv(ROWS, directory / 'train.csv')}", CONTEXT_FLAG]
    flags += [f"--data.test={write_csv(test_rows, directory / 'test.csv')}"]
    main(build_finetune_arguments(tiny_bert, directory / "run", *flags, "--trainer.max_epochs=8"))
    return directory / "run"


@settings(max_examples=5)
@given(seed=st.integers(0, 99), fold=st.integers(0, 2))
def test_the_pairs_of_a_text_share_a_split_and_a_fold(seed, fold):
    arguments = {"context_column": "앞말", "split_seed": seed, "folds": 3, "fold": fold}
    data = prepare_data(EmotionDataModule(train=ROWS, **arguments))
    texts = [set(get_texts(data.get_texts(split))) for split in ("train", "validation", "test")]
    assert sum(map(len, texts)) == ROWS["text"].n_unique()
    assert sum(map(len, data.splits.values())) == len(ROWS)


def test_a_changed_context_changes_the_fingerprint():
    first, second = (
        prepare_data(EmotionDataModule(train=rows, context_column="앞말")).get_fingerprints()
        for rows in (ROWS, ROWS.with_columns(pl.col("앞말") + "요"))
    )
    assert first["data.train"] != second["data.train"]


def test_unlabelled_texts_have_contexts_if_their_file_does():
    for unlabelled, context_count in [(NEW_ROWS, len(NEW_ROWS)), (NEW_ROWS["text"], 0)]:
        data = EmotionDataModule(train=ROWS, context_column="앞말", unlabelled=unlabelled)
        contexts = get_contexts(prepare_data(data).get_unlabelled_texts())
        assert (contexts != "").sum() == context_count
        assert any("have no contexts" in note for note in data.notes) == (not context_count)


@pytest.mark.slow
def test_fit_learns_the_task_and_writes_both_columns(cli, pair_run, tmp_path):
    assert read_metrics(pair_run)["test"]["accuracy"] > 0.95
    saved = pl.read_ndjson(pair_run / "splits/test.jsonl")
    assert saved.columns == ["context", "text", "label"]
    assert saved["context", "text"].rows() == NEW_ROWS["앞말", "text"].rows()
    assert f"context: {NEW_ROWS['앞말'][0]}" in (pair_run / "report.html").read_text("utf-8")
    assert_no_separator(pair_run)

    config_flag = f"--config={pair_run / 'config.yaml'}"
    assert cli("test", config_flag).code == 0
    assert cli("predict", config_flag, f"--output={tmp_path / 'predicted.csv'}").code == 0
    predicted = pl.read_csv(tmp_path / "predicted.csv")
    assert predicted["앞말"].equals(NEW_ROWS["앞말"])
    assert (predicted["predicted"] == NEW_ROWS["label"]).mean() > 0.95


@pytest.mark.slow
def test_classify_finds_the_context_column_or_stops(cli, pair_run, tmp_path):
    model = shutil.copytree(pair_run / "model", tmp_path / "copy")
    assert compute_accuracy(model) > 0.95
    assert compute_accuracy(model, NEW_ROWS.rename({"앞말": "context"})) > 0.95
    path = write_csv(NEW_ROWS.rename({"앞말": "before"}), tmp_path / "renamed.csv")
    for command in (["classify", model, "--input"], ["evaluate", model], ["summarise", model]):
        assert cli(*command, path).refused("'앞말'", "--context_column")
        assert cli(*command, path, "--context_column=").code == 0

    output_path = tmp_path / "predicted.csv"
    flags = ["--context_column=before", "--explain", f"--output={output_path}"]
    assert cli("classify", model, "--input", path, *flags).code == 0
    predicted = pl.read_csv(output_path)
    assert predicted.columns[:4] == ["before", "text", "label", "predicted"]
    assert (predicted["predicted"] == predicted["label"]).mean() > 0.95
    assert_no_separator(tmp_path)


@pytest.mark.slow
def test_classify_takes_the_contexts_of_sentences(cli, pair_run):
    (first_context, text, first_label), (second_context, _, second_label) = NEW_ROWS[:2].rows()
    flags = ["--context", first_context, "--context", second_context]
    lines = cli("classify", pair_run, text, text, *flags, "--json").out.splitlines()
    assert [(record["context"], record["label"]) for record in map(json.loads, lines)] == [
        (first_context, first_label),
        (second_context, second_label),
    ]
    [result] = classify(pair_run, text, context=first_context)
    assert str(result).split("\t")[2:] == [first_context, text]
    assert cli("classify", pair_run, text).refused("--context TEXT")
    assert cli("classify", pair_run, text, *flags).refused("--context once")


@pytest.mark.slow
def test_evaluate_compares_with_a_plain_model_and_skips_training_texts(
    cli, pair_run, tiny_bert, tmp_path
):
    plain_run = tmp_path / "plain"
    flags = [f"--data.train={pair_run.parent / 'train.csv'}", "--model.floor=false", TWO_STEPS]
    assert (
        "--data.context_column '앞말'"
        in cli(*build_finetune_arguments(tiny_bert, plain_run, *flags)).err
    )
    for model, old_model in [(pair_run, plain_run), (plain_run, pair_run)]:
        evaluation = maltu_train.evaluate(model, NEW_ROWS, against=old_model)
        assert evaluation.worse == (model == plain_run)

    saved_split = pair_run / "splits/test.jsonl"
    result = cli("evaluate", pair_run, saved_split, f"--suspects={tmp_path / 'suspects.csv'}")
    assert NEW_ROWS["앞말"][0] in result.out
    assert pl.read_csv(tmp_path / "suspects.csv").row(0)[:3] == (1, *NEW_ROWS.row(0)[:2])
    train_rows = pl.read_ndjson(pair_run / "splits/train.jsonl").with_columns(context=pl.lit("새"))
    path = write_csv(train_rows, tmp_path / "new_contexts.csv")
    assert cli("evaluate", pair_run, path).refused("were used in training")
    assert cli("evaluate", plain_run, saved_split, "--context_column=1").refused("without contexts")


@pytest.mark.slow
def test_summarise_counts_the_pairs(pair_run, tmp_path):
    rows = ROWS.drop("label").with_columns(keyword=pl.col("앞말").str.head(2))
    summary = maltu.summarise(pair_run, rows, by="keyword", report=tmp_path / "shares.html")
    shares = dict(summary.totals.filter(label="기쁨")["group", "share"].rows())
    assert shares == pytest.approx({"기쁨": 0.5, "분노": 0}, abs=0.1)
    assert set(summary.examples["context", "text"].rows()) <= set(ROWS["앞말", "text"].rows())
    assert_no_separator(tmp_path)


@pytest.mark.slow
def test_a_student_inherits_the_context_column(cli, pair_run, tiny_bert, tmp_path):
    unlabelled_path = write_csv(make_pair_rows(20, 2).drop("label"), tmp_path / "unlabelled.csv")
    flags = [f"--data.train={pair_run.parent / 'train.csv'}", f"--data.teacher={pair_run}"]
    flags += [f"--data.unlabelled={unlabelled_path}", "--model.floor=false", TWO_STEPS]
    flags += [f"--data.splits_from={pair_run}", f"--data.test={pair_run.parent / 'test.csv'}"]
    assert cli(*build_finetune_arguments(tiny_bert, tmp_path / "run", *flags)).code == 0
    assert maltu.Classifier.load(tmp_path / "run").context_column == "앞말"
    assert_no_separator(tmp_path)


@pytest.mark.slow
def test_out_of_fold_predictions_have_both_columns(cli, pair_run, tiny_bert, tmp_path):
    flags = [f"--data.train={pair_run.parent / 'train.csv'}", CONTEXT_FLAG, "--data.folds=2"]
    flags += ["--model.floor=false", TWO_STEPS]
    assert cli(*build_finetune_arguments(tiny_bert, tmp_path, *flags)).code == 0
    out_of_fold = pl.read_csv(tmp_path / "out_of_fold.csv")
    assert sorted(out_of_fold["context", "text"].rows()) == sorted(ROWS["앞말", "text"].rows())
    assert out_of_fold["text", "fold"].n_unique() == ROWS["text"].n_unique()


@pytest.mark.slow
def test_adaptation_reads_pairs(cli, tiny_bert, tmp_path):
    flags = [f"--data.train={write_csv(ROWS, tmp_path / 'rows.csv')}", CONTEXT_FLAG, TWO_STEPS]
    assert cli(*build_adapt_arguments(tiny_bert, tmp_path / "run", *flags)).code == 0
    assert sum(read_metrics(tmp_path / "run")["data"]["rows"].values()) == len(ROWS)


@pytest.mark.slow
@pytest.mark.usefixtures("default_encoders")
def test_auto_and_its_student_learn_the_task(tmp_path):
    unlabelled = make_pair_rows(550, seed=3).drop("label")
    arguments = {"unlabelled": unlabelled, "folds": 0, "minutes": 1}
    maltu_train.auto(ROWS, context_column="앞말", output_dir=tmp_path, **arguments)
    assert compute_accuracy(tmp_path) > 0.95
    assert compute_accuracy(tmp_path / "student") > 0.95
    assert_no_separator(tmp_path)


@pytest.mark.slow
@pytest.mark.usefixtures("default_encoders")
def test_a_labelling_sheet_keeps_the_contexts(tmp_path):
    arguments = {"public_labels": False, "folds": 0, "minutes": 1}
    first_run, rows = tmp_path / "first", ROWS.drop("label")
    maltu_train.auto(
        rows, labels=PAIR_LABELS, context_column="앞말", output_dir=first_run, **arguments
    )
    sheet = pl.read_excel(first_run / "to_label.xlsx")
    assert sheet.columns[:3] == ["앞말", "text", "label"]
    assert sorted(sheet["앞말", "text"].rows()) == sorted(rows.rows())

    labels = sheet["앞말", "text"].join(ROWS, ["앞말", "text"], maintain_order="left")["label"]
    write_table(sheet.with_columns(labels.scatter(range(300, 400), None)), tmp_path / "a.xlsx")
    maltu_train.auto(tmp_path / "a.xlsx", output_dir=tmp_path / "second", **arguments)
    assert compute_accuracy(tmp_path / "second") > 0.95


@pytest.mark.slow
@pytest.mark.usefixtures("default_encoders")
def test_review_finds_the_one_wrong_label_of_a_text():
    rows = ROWS.with_columns(ROWS["label"].clone().scatter(1, PAIR_LABELS[0]))
    result = maltu_train.review(rows, context_column="앞말", minutes=1)
    assert result.suspects["row", "context", "text"].row(0) == (2, *ROWS.row(1)[:2])
    assert result.table.columns == [*ROWS.columns, "suggested", "doubt"]
    assert SEPARATOR not in str(result)


@pytest.mark.slow
def test_a_study_trains_every_arm_on_pairs(cli, pair_run, tiny_bert, tmp_path):
    files = {name: str(pair_run.parent / f"{name}.csv") for name in ("train", "test")}
    config = {
        "data": files | {"context_column": "앞말"},
        "seeds": [1],
        "budgets": ["all"],
        "settings": CPU_SETTINGS | {"trainer.max_epochs": 6, "model.learning_rate": 3e-3},
        "corpora": {"own": {"own_text": True, "passes": 1}},
        "models": {"BERT": {"encoder": str(tiny_bert), "corpora": "own"}},
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    flags = [f"--output_dir={tmp_path / 'study'}", *IN_PROCESS_FLAGS]
    assert cli("study", tmp_path / "study.yaml", *flags).code == 0
    run_scores = pl.read_csv(tmp_path / "study/tables/cells.csv")["macro_f1"]
    assert len(run_scores) == 2 and run_scores.min() > 0.9
    assert NEW_ROWS["앞말"][0] in pl.read_csv(tmp_path / "study/tables/mistakes.csv")["context"]
    assert f"| {NEW_ROWS['앞말'][0]} |" in (tmp_path / "study/report.md").read_text("utf-8")
    assert_no_separator(tmp_path)
