"""`export --cascade`, which puts a run's TF-IDF baseline in front of its network."""

import shutil

import numpy as np
import polars as pl
import pytest

import maltu_train
from maltu import Classifier
from maltu.models.confusion_record import load_model_confusion
from tests.helpers.auto_runs import make_separable_rows
from tests.helpers.runs import read_saved_split

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("multi_label", [False, True])
def test_export_answers_easy_texts_without_the_network(cli, tiny_bert, tmp_path, multi_label):
    rows = make_separable_rows(850)
    data = {"validation_size": 550, "test_size": 60}
    if multi_label:
        has_second_label = pl.col("text").str.contains("가")
        second_label = pl.when(has_second_label).then(pl.lit("|가")).otherwise(pl.lit(""))
        rows = rows.with_columns(pl.col("label") + second_label, title=pl.lit("제목"))
        data |= {"label_separator": "|", "context_column": "title"}
    run = maltu_train.fit(
        "finetune.yaml",
        model={"encoder": str(tiny_bert), "learning_rate": 3e-3},
        data=data | {"train": rows},
        trainer={"max_epochs": 2},
        output_dir=tmp_path / "run",
    )
    export = tmp_path / "export"
    result = cli("export", run.output_dir, "--cascade", "--int8", "--output_dir", export)
    assert result.code == 0
    assert "reach the network" in result.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export", "run"]
    assert not any(export.rglob("model.safetensors"))
    assert "The model is a cascade" in (export / "README.md").read_text(encoding="utf-8")
    filter_name = "seen.safetensors"
    assert (export / filter_name).read_bytes() == (run.model_dir / filter_name).read_bytes()

    test_file = run.output_dir / "splits/test.jsonl"
    columns = {"context_column": "context"} if multi_label else {}
    scores = maltu_train.evaluate(export, test_file, keep_overlap=True, **columns).scores
    assert scores["macro_f1"] >= run.metrics["test"]["macro_f1"] - 0.005
    texts = read_saved_split(run.output_dir, "test")["text"]
    contexts = ["제목"] * len(texts) if multi_label else None
    cascaded, exact = (
        Classifier.load(export, exact=exact).predict(texts, contexts=contexts)
        for exact in (False, True)
    )
    assert np.not_equal(cascaded, exact).mean() > 0.5
    assert load_model_confusion(export).held_out_rows == len(
        read_saved_split(run.output_dir, "validation")
    )


def test_model_without_enough_rows_or_without_its_run_is_refused(cli, trained_run, tmp_path):
    flags = ["--cascade", "--output_dir", tmp_path / "export"]
    assert cli("export", trained_run, *flags).refused("needs 100 validation rows")
    copy = shutil.copytree(trained_run / "model", tmp_path / "copy")
    assert cli("export", copy, *flags).refused("name its run")
    assert cli("export", "builtin:kote", *flags).refused("is for one network")
    assert not (tmp_path / "export").exists()
