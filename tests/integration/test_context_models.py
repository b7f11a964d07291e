"""Every kind of model trains on texts with contexts, predicts, explains, exports and serves."""

import httpx
import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from maltu import Classifier, MaltuError
from maltu.export.folder import export
from maltu.files import read_json
from maltu.models.directory import save_context_column
from maltu.pairs import join_pair, join_pairs
from maltu_cli.main import main
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.ensemble import EnsembleEstimator
from maltu_train.estimators.features import FeatureExtractor
from maltu_train.estimators.linear_probe import LinearProbeEstimator, StandardizedFeatures
from maltu_train.estimators.tfidf import TfidfEstimator
from tests.helpers.pair_models import make_dialogue_rows, make_pair_encoder
from tests.helpers.runs import (
    build_adapt_arguments,
    build_finetune_arguments,
    build_fit_arguments,
    read_metrics,
)
from tests.helpers.servers import run_server

pytestmark = pytest.mark.slow

NEW_ROWS = make_dialogue_rows(60, seed=1)
# Besides ordinary pairs: no context, a long context, a long text, and a blank text.
CONTEXTS = [*NEW_ROWS["previous"][:8], "", "오늘 " * 300 + "좋다", "아프다 오늘", "좋다"]
TEXTS = [*NEW_ROWS["text"][:8], "좋다 오늘", "아프다 내일", "좋다 우리 집에 가고 있다. " * 60, ""]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return make_pair_encoder(tmp_path_factory.mktemp("encoder"), "bert")


@pytest.fixture(scope="module")
def data_flags(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "dialogue.csv"
    make_dialogue_rows(600).write_csv(path)
    return [f"--data.train={path}", "--data.text_column=text", "--data.context_column=previous"]


@pytest.fixture(scope="module")
def bert_run(tmp_path_factory, encoder, data_flags):
    run = tmp_path_factory.mktemp("bert") / "run"
    flags = ["--data.label_column=agreement", "--data.max_length=48", "--trainer.max_epochs=12"]
    main(build_finetune_arguments(encoder, run, *data_flags, *flags))
    return run


@pytest.fixture(scope="module")
def word_vector_run(tmp_path_factory, data_flags):
    run = tmp_path_factory.mktemp("word_vectors") / "run"
    # Max-pooled convolutions ignore word order, so only the context's offset identifies the text.
    flags = [
        "--data.label_column=polarity",
        "--model.architecture=cnn",
        "--model.kernel_widths=[1]",
    ]
    sizes = ["--model.vector_size=32", "--model.vector_epochs=2", "--trainer.max_epochs=6"]
    main(build_fit_arguments("baseline.yaml", run, *data_flags, *flags, *sizes))
    return run


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory, encoder):
    """The model directory of TF-IDF and a linear probe, with equal weights."""
    rows = make_dialogue_rows(200)
    texts = join_pairs(rows["previous"], rows["text"])
    train = LabelledTexts(texts, (rows["polarity"] == "good").cast(int).to_numpy(), ["bad", "good"])
    probe = LinearProbeEstimator(StandardizedFeatures(FeatureExtractor(str(encoder)), texts))
    estimator = EnsembleEstimator({"tfidf": TfidfEstimator(), "probe": probe})
    estimator.fit(train, train)
    estimator.weights.weights = {"tfidf": 0.5, "probe": 0.5}
    directory = tmp_path_factory.mktemp("ensemble") / "model"
    estimator.save(directory)
    save_context_column(directory, "previous")
    return directory


def predict_probabilities(model, texts=TEXTS, contexts=CONTEXTS, **options):
    predictions = Classifier.load(model, **options).predict(texts, contexts=contexts)
    rows = [list(prediction.probabilities.values()) for prediction in predictions]
    return np.array([row for row in rows if row])


def compute_accuracy(model, label_column):
    predictions = Classifier.load(model).predict(NEW_ROWS["text"], contexts=NEW_ROWS["previous"])
    labels = pl.Series([prediction.label for prediction in predictions])
    return (labels == NEW_ROWS[label_column]).mean()


def test_bert_learns_a_label_that_needs_both_texts(bert_run):
    assert compute_accuracy(bert_run, "agreement") > 0.95
    assert read_metrics(bert_run)["test"]["accuracy"] > 0.95


def test_plain_transformers_gives_the_same_probabilities(bert_run):
    tokenizer = AutoTokenizer.from_pretrained(bert_run / "model", truncation_side="left")
    model = AutoModelForSequenceClassification.from_pretrained(bert_run / "model")
    expected = []
    for context, text in zip(CONTEXTS[:10], TEXTS[:10], strict=True):
        parts = (context, text) if context else (text,)
        inputs = tokenizer(*parts, truncation="only_first", return_tensors="pt")
        with torch.no_grad():
            expected.append(model(**inputs).logits.softmax(-1)[0])
    np.testing.assert_allclose(predict_probabilities(bert_run)[:10], expected, atol=1e-4)


def test_other_models_tell_the_text_from_its_context(word_vector_run, ensemble):
    for model in (word_vector_run, ensemble / "members/tfidf", ensemble / "members/probe"):
        assert compute_accuracy(model, "polarity") > 0.95, model


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("fixture_name", ["bert_run", "word_vector_run", "ensemble"])
def test_an_export_matches_its_model(request, monkeypatch, tmp_path, fixture_name, int8):
    monkeypatch.setattr("maltu.export.folder.SAMPLE_TEXT_COUNT", 30)
    model = request.getfixturevalue(fixture_name)
    export(model, output_dir=tmp_path / "export", int8=int8, texts=NEW_ROWS if int8 else None)
    assert Classifier.load(tmp_path / "export").context_column == "previous"
    expected = predict_probabilities(model, precision="fp32")
    errors = np.abs(predict_probabilities(tmp_path / "export") - expected)
    assert errors.mean() < 0.02 if int8 else errors.max() < 1e-4


def test_a_prediction_is_independent_of_the_other_rows(bert_run, word_vector_run, ensemble):
    for model in (bert_run, word_vector_run, ensemble):
        classifier = Classifier.load(model)
        predictions = classifier.predict(TEXTS, contexts=CONTEXTS)
        assert predictions[-1].label is None
        for text, context, expected in zip(TEXTS, CONTEXTS, predictions, strict=True):
            [actual] = classifier.predict(text, contexts=context)
            assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-5)


def test_an_explanation_weights_the_words_of_the_text_given_its_context(bert_run):
    classifier = Classifier.load(bert_run)
    context, text = CONTEXTS[0], TEXTS[0]
    [explanation] = classifier.explain(text, contexts=context)
    assert [word for word, _ in explanation] == text.split()
    original, occluded = classifier.predict([text, text.partition(" ")[2]], contexts=[context] * 2)
    expected = original.confidence - occluded.probabilities[original.label]
    assert explanation[0][1] == pytest.approx(expected, abs=1e-5)


def test_missing_or_unexpected_contexts_are_refused(bert_run, trained_run):
    with_contexts, without_contexts = Classifier.load(bert_run), Classifier.load(trained_run)
    for method in (with_contexts.predict, with_contexts.explain):
        with pytest.raises(MaltuError, match="trained with contexts from 'previous'"):
            method(["좋다"])
    with pytest.raises(MaltuError, match="it has 1, and texts has 2"):
        with_contexts.predict(["좋다", "아프다"], contexts=["오늘"])
    with pytest.raises(MaltuError, match="trained without contexts"):
        without_contexts.predict("좋다", contexts="오늘")
    with pytest.raises(MaltuError, match="trained without contexts"):
        without_contexts.predict_probabilities(pl.Series([join_pair("오늘", "좋다")]))
    assert without_contexts.predict("좋다", contexts=[None]) == without_contexts.predict("좋다")
    # Earlier releases, which would ignore contexts, open only format 1.
    manifests = [read_json(run / "model" / "maltu.json") for run in (bert_run, trained_run)]
    assert [manifest["format_version"] for manifest in manifests] == [2, 1]


def test_adaptation_accepts_pairs_and_keeps_token_types(tmp_path, encoder, data_flags):
    flags = ["--trainer.max_steps=2", "--data.max_length=20", "--model.new_tokens=5"]
    main(build_adapt_arguments(encoder, tmp_path / "run", *data_flags, *flags))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "run" / "model")
    assert tokenizer("가", "가")["token_type_ids"] == [0, 0, 0, 1, 1]


def test_serve_starts_with_a_model_that_needs_contexts(cli, bert_run, monkeypatch):
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    result = cli("serve", bert_run, "--port=0")
    assert result.code == 0 and result.out.startswith("Serving on http://127.0.0.1:")


def test_a_server_takes_contexts(bert_run, trained_run):
    classifier = Classifier.load(bert_run)
    with run_server(classifier) as url, httpx.Client(base_url=url, trust_env=False) as client:
        assert client.get("/health").json()["context_column"] == "previous"
        texts, contexts = TEXTS[:3], [*CONTEXTS[:2], None]
        body = {"texts": texts, "contexts": contexts, "explain": True}
        records = client.post("/predict", json=body).json()["predictions"]
        for record, text, expected in zip(
            records, texts, classifier.predict(texts, contexts=contexts), strict=True
        ):
            assert record["probabilities"] == pytest.approx(expected.probabilities)
            assert [word["word"] for word in record["words"]] == text.split()
        for invalid_contexts, status in [(None, 422), (["오늘"], 422), (["가" * 10_001] * 3, 413)]:
            response = client.post("/predict", json={"texts": texts, "contexts": invalid_contexts})
            assert response.status_code == status and "contexts" in response.json()["detail"]
    with run_server(Classifier.load(trained_run)) as url:
        body = {"texts": ["좋다"], "contexts": ["오늘"]}
        assert httpx.post(f"{url}/predict", json=body, trust_env=False).status_code == 422
