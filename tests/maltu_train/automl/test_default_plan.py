"""`auto`'s default plan: linear probes, auxiliary classifiers, the student and the int8 model."""

import json
import shutil
from functools import partial
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file

import maltu_train
from datamodules.corpora.catalogue import CORPORA, NamedCorpus
from datamodules.emotion import EmotionDataModule
from maltu import Classifier, MaltuError, summarise
from maltu.files import read_json, write_json
from tests.helpers.auto_runs import (
    E5_LARGE,
    FILLER_SYLLABLES,
    LABEL_NAMES,
    MPNET,
    interrupt_at_log_message,
    make_separable_rows,
    read_plan,
)
from tests.helpers.datasets import LocalCorpusFile
from tests.helpers.runs import (
    build_finetune_arguments,
    read_metrics,
    read_sample_emotions,
    read_saved_split,
)

pytestmark = [pytest.mark.usefixtures("default_encoders"), pytest.mark.slow]

LABELLED_ROWS = make_separable_rows(300)
UNLABELLED_ROWS = make_separable_rows(1300, seed=1)


def run_default_plan(output_directory):
    return maltu_train.auto(
        LABELLED_ROWS, unlabelled=UNLABELLED_ROWS["text"], folds=0, output_dir=output_directory
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory, default_encoders):
    return run_default_plan(tmp_path_factory.mktemp("default_plan") / "run")


def test_saved_probe_is_int8_and_has_no_unused_layer(run):
    stage_names = [stage["name"] for stage in read_plan(run.output_dir)]
    assert stage_names == ["mpnet", "e5", "student"]
    weights = load_file(run.model_dir / "members/e5/compact.safetensors")
    layers = {name.split(".")[2] for name in weights if name.startswith("encoder.layer")}
    assert len(layers) == 22
    assert not any("pooler" in name for name in weights)
    assert weights["embeddings.word_embeddings.weight"].dtype == torch.int8
    assert weights["encoder.layer.0.output.dense.weight"].dtype == torch.int8
    card = (run.model_dir / "README.md").read_text(encoding="utf-8")
    assert E5_LARGE in card
    assert MPNET in card
    assert "searle-j" not in card
    assert "The labels of kote were not used: cannot fetch" in str(run)


@pytest.mark.parametrize("model_name", ["model", "student"])
def test_copied_and_exported_models_reproduce_the_reported_scores(cli, run, tmp_path, model_name):
    model = shutil.copytree(run.output_dir / model_name, tmp_path / "copy")
    test = read_saved_split(run.output_dir, "test")
    reported = (run.metrics if model_name == "model" else run.metrics["student"])["test"]
    scores = maltu_train.evaluate(model, test, keep_overlap=True).scores
    assert scores["confusion"] == reported["confusion"]
    assert scores["accuracy"] > 0.9
    assert scores["calibration_error"] == pytest.approx(reported["calibration_error"], 1e-2)
    for precision, flags in {"fp32": [], "int8": ["--int8"]}.items():
        assert cli("export", model, *flags, "--output_dir", tmp_path / precision).code == 0
        has_cascade = (model / "cascade.json").exists()
        assert (tmp_path / precision / "cascade.json").exists() == has_cascade
        predictions = Classifier.load(tmp_path / precision).predict(test["text"])
        predicted_labels = [prediction.label for prediction in predictions]
        assert np.mean(predicted_labels == test["label"].to_numpy()) > 0.9


def test_run_reports_its_cascade_and_exact_runs_every_member(cli, run, tmp_path, monkeypatch):
    cascade = run.metrics["cascade"]
    assert cascade["stages"][0]["members"] == ["tfidf"]
    assert cascade["stages"][0]["share"] > 0.5
    assert "With every member on every row" in str(run)
    test = read_saved_split(run.output_dir, "test")
    logits, _ = Classifier.load(run.output_dir).scorer.compute_logits(test["text"])
    np.testing.assert_allclose(logits, run.logits("test"), atol=0.01)
    assert cascade["exact"]["rows"] == len(test)

    # In this copy every text exits at TF-IDF, even one without a keyword, on which members differ.
    model = shutil.copytree(run.model_dir, tmp_path / "model")
    saved = read_json(model / "cascade.json")
    saved["exits"][0]["threshold"] = 1e9
    write_json(model / "cascade.json", saved)
    # This one is what --exact should run: no exits, and the confusion of all members.
    plain = shutil.copytree(run.model_dir, tmp_path / "plain")
    (plain / "cascade.json").unlink()
    (plain / "exact/confusion.safetensors").replace(plain / "confusion.safetensors")
    rows = make_separable_rows(60, 9, ["가가"] * 3)

    evaluate = partial(maltu_train.evaluate, file=rows, keep_overlap=True)
    expected_scores = evaluate(plain, exact=True).scores
    assert evaluate(model, exact=True).scores == expected_scores != evaluate(model).scores
    expected_shares = summarise(plain, rows, precision="fp32").shares
    assert summarise(model, rows, exact=True).shares.equals(expected_shares)
    assert not summarise(model, rows, precision="fp32").shares.equals(expected_shares)
    create_app = Mock(side_effect=MaltuError("stopped before serving"))
    monkeypatch.setattr("maltu.serving.app.create_app", create_app)
    assert cli("serve", model, "--exact", "--port=0").refused("stopped before serving")
    expected_predictions = Classifier.load(plain, precision="fp32").predict(rows["text"])
    assert create_app.call_args.args[0].predict(rows["text"]) == expected_predictions


def test_training_rows_are_not_scored(cli, run):
    validation_file = run.output_dir / "splits/validation.jsonl"
    assert cli("evaluate", run.output_dir, validation_file).refused("were used in training")
    student = run.output_dir / "student"
    with pytest.raises(MaltuError, match="were used in training"):
        maltu_train.evaluate(student, UNLABELLED_ROWS)
    # In its run directory the student has exact fingerprints, so no clean row is dropped.
    new_rows = make_separable_rows(200, 9, ["가가"] * 3)
    rows = pl.concat([new_rows, read_saved_split(run.output_dir, "train")[:5]])
    assert maltu_train.evaluate(student, rows).scores["rows"] == len(new_rows)
    assert "A faster student" in str(run)
    assert "Against the model: within noise" in str(run)


def test_student_is_no_more_confident_than_a_teacher_trained_on_noise(tmp_path):
    generator = np.random.default_rng(0)
    syllables = sorted(set(read_sample_emotions()["text"].str.join("")[0]))[-300:]
    texts = pl.Series("text", [" ".join(generator.choice(syllables, 6)) for _ in range(2300)])
    rows = texts[:100].to_frame().with_columns(label=generator.choice(LABEL_NAMES, 100))
    maltu_train.auto(
        rows, unlabelled=texts[300:], public_labels=False, folds=0, output_dir=tmp_path
    )

    def compute_mean_confidence(model_name):
        predictions = Classifier.load(tmp_path / model_name).predict(texts[100:300])
        return np.mean([prediction.confidence for prediction in predictions])

    assert compute_mean_confidence("student") < compute_mean_confidence("model") + 0.1


def test_probe_can_be_fine_tuned_and_a_damaged_one_is_rejected(cli, run, tmp_path):
    member = shutil.copytree(run.model_dir / "members/mpnet", tmp_path / "member")
    make_separable_rows(200, seed=5).write_csv(tmp_path / "new.csv")
    flags = ["--trainer.max_steps=1", f"--data.train={tmp_path / 'new.csv'}"]
    assert cli(*build_finetune_arguments(member, tmp_path / "fine_tuned", *flags)).code == 0
    for file_name in ("head.safetensors", "compact.safetensors"):
        (member / file_name).write_bytes(b"truncated")
        with pytest.raises(MaltuError, match=r"damaged|cannot load"):
            Classifier.load(member)


def test_interrupted_run_has_a_model_and_resumes_to_the_same_result(run, tmp_path):
    with interrupt_at_log_message("Stage: e5"):
        run_default_plan(tmp_path)
    assert Classifier.load(tmp_path).predict("분노 가 나 분노")[0].label == "분노"
    assert MPNET in (tmp_path / "model/README.md").read_text(encoding="utf-8")
    with interrupt_at_log_message("Stage: mpnet"):
        run_default_plan(tmp_path)
    assert (tmp_path / "model/members/mpnet").is_dir()
    resumed = run_default_plan(tmp_path)
    np.testing.assert_allclose(resumed.logits("test"), run.logits("test"), atol=1e-3)


@pytest.mark.parametrize("suffix", ["", "요"])
def test_validation_rows_do_not_leak_test_rows(tmp_path, suffix):
    generator = np.random.default_rng(0)
    texts = ["".join(generator.choice(FILLER_SYLLABLES, 24)) for _ in range(190)]
    rows = pl.DataFrame({"text": texts, "label": generator.choice(LABEL_NAMES, 190)})
    test = rows[100:].with_columns(pl.col("text") + suffix)
    result = maltu_train.auto(
        rows[:100], validation=rows[100:], test=test, public_labels=False, output_dir=tmp_path
    )
    assert result.metrics["test"]["accuracy"] < 0.5
    assert result.metrics["floor"]["accuracy"] < 0.5
    assert maltu_train.evaluate(tmp_path, test).scores["rows"] == 90


def test_retraining_with_a_few_more_rows_keeps_the_validation_split(run):
    rows = pl.concat([LABELLED_ROWS, make_separable_rows(40, 9, ["가가"] * 3)])
    data = EmotionDataModule(train=rows, splits_from=run.output_dir)
    data.setup("fit")
    data.inherit_from_parents([str(run.model_dir)])
    assert len(data.get_texts("validation")) > run.metrics["validation"]["rows"]
    assert "trust only the test score" in data.notes[-1]


def test_missing_encoder_skips_only_its_stage(tmp_path, monkeypatch):
    hub = shutil.copytree(huggingface_hub.constants.HF_HUB_CACHE, tmp_path / "hub")
    shutil.rmtree(next(hub.glob("*e5-large")))
    shutil.rmtree(next(hub.glob("*MiniLM*")))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub))
    unlabelled = make_separable_rows(60, seed=1)["text"]
    result = maltu_train.auto(
        make_separable_rows(100), unlabelled=unlabelled, folds=0, output_dir=tmp_path / "run"
    )
    assert "e5 was not tried" in str(result)
    assert "MiniLM" not in str(result)


def test_multi_label_cross_validation(tmp_path):
    rows = make_separable_rows(120).with_columns(
        pl.when(pl.col("text").str.contains("가")).then(pl.col("label") + "|가").otherwise("label")
    )
    result = maltu_train.auto(rows, label_separator="|", folds=2, output_dir=tmp_path)
    assert result.metrics["test"]["rows"] == len(rows)
    assert result.metrics["test"]["macro_f1"] > 0.8
    [prediction] = Classifier.load(tmp_path).predict("슬픔 가 가 도 슬픔")
    assert set(prediction.labels) == {"슬픔", "가"}


@pytest.mark.parametrize("case", ["helpful", "overlapping", "disabled"])
def test_public_labels_are_used_and_credited_where_they_help(tmp_path, monkeypatch, case):
    # No label's name is in these texts, and the user has few rows to learn the keywords from.
    keywords = ["좋아", "싫어", "눈물"]
    public_rows = make_separable_rows(1000, 2, keywords)
    if case == "overlapping":
        rows = public_rows[:45]
    else:
        rows = make_separable_rows(45, 3, keywords)
        rows = rows.filter(~pl.col("text").is_in(public_rows["text"].implode()))
    public_rows.write_csv(tmp_path / "public.csv")
    files = [LocalCorpusFile(tmp_path / "public.csv")]
    corpus = NamedCorpus("", "MIT", "its raters", {"validation": files, "test": files})
    monkeypatch.setitem(CORPORA, "kote", corpus)
    public_labels = False if case == "disabled" else None
    result = maltu_train.auto(rows, folds=0, public_labels=public_labels, output_dir=tmp_path / "a")
    card = (result.model_dir / "README.md").read_text(encoding="utf-8")
    assert ("its raters" in card) == (case == "helpful")
    overlap_note = "kote were not used: 45 of 45 input texts overlap it (limit 2%)"
    assert (overlap_note in str(result)) == (case == "overlapping")
    if case == "helpful":
        with pytest.raises(MaltuError, match="were used in training"):
            maltu_train.evaluate(result.output_dir, public_rows)
    if case == "disabled":
        assert "kote" not in json.dumps(read_metrics(result.output_dir))
        assert "sample" not in card


def test_bundled_sample_is_not_an_auxiliary_dataset_for_its_own_rows(tmp_path):
    result = maltu_train.auto(read_sample_emotions()[::4], folds=0, output_dir=tmp_path)
    assert "sample-emotions were not used: 175 of 175 input texts overlap it" in str(result)
    assert LABEL_NAMES[1] in str(result)
    assert result.metrics["test"]["accuracy"] < 0.9
