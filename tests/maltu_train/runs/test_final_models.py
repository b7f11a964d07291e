"""Runs for competitions and final models: no test split, fold ensembles and predictions."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from lightning import Callback

from maltu import Classifier
from maltu.models.scorer import load_scorer
from tests.helpers.auto_runs import make_separable_rows
from tests.helpers.runs import (
    TWO_STEPS,
    build_adapt_arguments,
    build_finetune_arguments,
    read_saved_split,
)


class PrintToStdout(Callback):
    """Writes to standard output during training, as a user's callback may."""

    def on_train_start(self, trainer, module):
        print("not JSON")


@pytest.fixture
def train_flags(tmp_path):
    make_separable_rows(120).write_csv(tmp_path / "train.csv")
    return [f"--data.train={tmp_path / 'train.csv'}", TWO_STEPS, "--model.floor=false"]


@pytest.mark.slow
def test_a_run_without_a_test_split_predicts_a_file_and_prints_json(
    cli, tmp_path, tiny_bert, train_flags
):
    run, input_path = tmp_path / "run", tmp_path / "new.csv"
    rows = pl.DataFrame(
        {"id": ["007", "3", "2", "1"], "text": ["좋아요 정말 " * 200, None, "싫어", "싫어"]}
    )
    rows.write_csv(input_path)
    flags = ["--data.test_size=0", f"--trainer.callbacks={__name__}.PrintToStdout"]
    command = build_finetune_arguments(tiny_bert, run, *train_flags, *flags)
    assert cli(*command, f"--data.predict={tmp_path / 'absent.csv'}").refused("absent.csv")
    assert not run.exists()

    result = json.loads(cli(*command, f"--data.predict={input_path}", "--json").out)
    assert result["test"] == {} and result["model_dir"] == str(run / "model")
    assert sum(len(read_saved_split(run, split)) for split in ("train", "validation")) == 120
    for page in ("report.html", "model/README.md"):
        assert "No rows were held out for a test" in (run / page).read_text(encoding="utf-8")
    versions = json.loads((run / "run.json").read_text(encoding="utf-8"))["versions"]
    assert torch.__version__.startswith(versions["torch"])
    cli("classify", run, "--input", input_path, "--output", tmp_path / "expected.csv")
    expected = pl.read_csv(tmp_path / "expected.csv", infer_schema=False)
    actual = pl.read_csv(result["predictions"], infer_schema=False)
    assert actual.select("id", "text").equals(rows)
    assert actual["predicted"].equals(expected["predicted"])

    child_command = build_finetune_arguments(run / "model", tmp_path / "child", *train_flags)
    assert cli(*child_command).refused("--data.test_size 0")
    assert cli(*child_command, "--data.test_size=0").code == 0
    checkpoint_flags = [f"--ckpt_path={run}/checkpoints/best.ckpt", "--data.predict=null"]
    prediction = cli("predict", *checkpoint_flags, f"--output={tmp_path}/none.csv")
    assert prediction.refused("no test split", "--data.predict")

    # The finished run labels another file, and keeps the earlier table.
    rows.tail(2).write_csv(input_path)
    assert "optimistic" in cli(*command, f"--data.predict={input_path}").out
    assert len(pl.read_csv(run / "predictions.csv")) == 2
    assert len(pl.read_csv(run / "predictions-1.csv")) == 4


def test_adaptation_runs_without_a_test_split(cli, tmp_path, tiny_bert):
    command = build_adapt_arguments(tiny_bert, tmp_path, TWO_STEPS, "--data.test_size=0", "--json")
    assert json.loads(cli(*command).out)["data"]["rows"].keys() == {"train", "validation"}


@pytest.mark.slow
def test_fold_ensemble_averages_its_members_and_opens(cli, tmp_path, tiny_bert, train_flags):
    run, test_path = tmp_path / "run", tmp_path / "test.csv"
    test_rows = make_separable_rows(40, seed=1)
    test_rows.write_csv(test_path)
    flags = ["--data.folds=2", "--fold_ensemble=true", f"--data.test={test_path}"]
    flags += [f"--data.predict={test_path}", "--json"]
    result = json.loads(cli(*build_finetune_arguments(tiny_bert, run, *train_flags, *flags)).out)
    ensemble, texts = run / "ensemble", test_rows["text"]
    first, second = (
        load_scorer(member).compute_logits(texts)[0] for member in (ensemble / "members").iterdir()
    )
    assert not np.allclose(first, second)
    logits, _ = load_scorer(ensemble).compute_logits(texts)
    np.testing.assert_allclose(logits, (first + second) / 2, atol=1e-6)
    assert not list(run.glob("folds/*/model/*.safetensors"))

    confidences = [item.confidence for item in Classifier.load(ensemble).predict(texts)]
    np.testing.assert_allclose(
        pl.read_csv(result["predictions"])["confidence"], confidences, atol=1e-5
    )
    scores = json.loads(cli("evaluate", ensemble, test_path, "--json").out)
    assert result["fold_ensemble"]["test"]["macro_f1"] == pytest.approx(scores["macro_f1"])
    assert cli("summarise", ensemble, test_path).code == 0
    for training_split in run.glob("folds/*/splits/train.jsonl"):
        assert cli("evaluate", ensemble, training_split).refused("were used in training")


def test_fold_ensemble_needs_folds(cli, tmp_path, tiny_bert):
    command = build_finetune_arguments(tiny_bert, tmp_path, "--fold_ensemble=true")
    assert cli(*command).refused("--fold_ensemble needs --data.folds")
