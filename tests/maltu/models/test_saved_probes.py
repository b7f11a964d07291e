"""Saved linear probes: int8, attention pooling, and the reuse of cached vectors."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.numpy import load_file
from transformers import AutoModel

import maltu
from maltu.models import torch_scorer
from maltu.models.scorer import load_scorer
from maltu.networks.linear_probe import POOLING_QUERY
from maltu.networks.quantization import supports_int8
from maltu_train.estimators import features
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.features import FeatureExtractor
from maltu_train.estimators.linear_probe import LinearProbeEstimator, StandardizedFeatures
from scripts import build_pooling_query
from tests.helpers.encoders import make_encoder
from tests.helpers.runs import read_sample_emotions

pytestmark = pytest.mark.skipif(not supports_int8(torch.device("cpu")), reason="needs an x86 CPU")

TEXTS = read_sample_emotions()["text"]
TRAINING_TEXTS, NEW_TEXTS = TEXTS[:200], TEXTS[200:260]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A tiny encoder with one channel that is far larger than the rest, as real ones have."""
    directory = make_encoder(tmp_path_factory.mktemp("encoder"), "xlm-roberta", num_hidden_layers=4)
    model = AutoModel.from_pretrained(directory)
    norm, layer = model.embeddings.LayerNorm, model.encoder.layer[0]
    norm.bias.data[3] = 300
    for module in (
        layer.attention.self.query,
        layer.attention.self.key,
        layer.attention.self.value,
    ):
        module.weight.data[:, 3] /= 300
    layer.attention.output.dense.bias.data[3] -= 300
    model.save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="module")
def probe(encoder, tmp_path_factory, private_environment):
    """A fitted probe whose encoder has a pooling query, and its model directory."""
    directory = tmp_path_factory.mktemp("probe")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(features, "POOLING_DIRECTORY", directory / "pooling")
        build_pooling_query.main([encoder, "2", "3"])
        extractor = FeatureExtractor(encoder, (2, 3))
    estimator = LinearProbeEstimator(StandardizedFeatures(extractor, TRAINING_TEXTS))
    targets = TRAINING_TEXTS.str.contains("이").cast(pl.Int64).to_numpy()
    estimator.fit(LabelledTexts(TRAINING_TEXTS, targets, ["가", "나"]))
    estimator.save(directory / "model")
    return estimator, directory / "model"


def compute_logits(model_directory, texts, **options):
    return load_scorer(model_directory, "cpu", **options).compute_logits(texts)[0]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_logits_match_attention_pooling_of_transformers_states(encoder, probe, precision):
    head = load_file(probe[1] / "head.safetensors")
    tokenizer, model = probe[0].features.extractor.tokenizer, AutoModel.from_pretrained(encoder)
    expected, mean_pooled = [], []
    for text in NEW_TEXTS:
        ids = torch.tensor([tokenizer.backend.encode(text).ids])
        states = (
            torch.cat(model(ids, output_hidden_states=True).hidden_states[2:4]).mean(0).detach()
        )
        weights = (states @ torch.tensor(head[POOLING_QUERY])).softmax(0)
        expected.append(head["weight"] @ (weights @ states).numpy() + head["bias"])
        mean_pooled.append(head["weight"] @ states.mean(0).numpy() + head["bias"])
    error = np.abs(compute_logits(probe[1], NEW_TEXTS, precision=precision) - expected).mean()
    assert error < 0.05 * np.std(expected)
    assert error < 0.2 * np.abs(np.subtract(expected, mean_pooled)).mean()


def test_default_is_the_int8_model_that_was_fitted(probe, monkeypatch):
    estimator, directory = probe
    fitted_logits = estimator.predict_logits(NEW_TEXTS, exact=True)
    assert maltu.load(directory, "cpu").precision == "int8"
    np.testing.assert_allclose(compute_logits(directory, NEW_TEXTS), fitted_logits, atol=1e-4)
    fp32_logits = compute_logits(directory, NEW_TEXTS, exact=True)
    assert np.abs(fp32_logits - fitted_logits).max() > 1e-4
    # Releases that cannot read the channel scales refuse this version.
    assert json.loads((directory / "maltu.json").read_bytes())["format_version"] > 1
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    np.testing.assert_array_equal(compute_logits(directory, NEW_TEXTS), fp32_logits)


def test_int8_result_does_not_depend_on_other_texts(probe):
    scorer, generator = load_scorer(probe[1], "cpu"), np.random.default_rng(0)
    expected = scorer.compute_logits(TEXTS)[0]
    for size in (1, 2, 7, 50, 300):
        indices = generator.choice(len(TEXTS), size, replace=False)
        actual = scorer.compute_logits(TEXTS[indices])[0]
        np.testing.assert_allclose(actual, expected[indices], atol=1e-5)


@pytest.mark.slow
def test_export_keeps_the_attention_pooling(cli, probe, tmp_path):
    assert cli("export", probe[1], "--output_dir", tmp_path / "export").code == 0
    expected = compute_logits(probe[1], NEW_TEXTS, exact=True)
    np.testing.assert_allclose(compute_logits(tmp_path / "export", NEW_TEXTS), expected, atol=1e-4)


@pytest.mark.parametrize("command", ["classify", "summarise"])
def test_commands_encode_only_texts_that_are_not_cached(cli, probe, tmp_path, monkeypatch, command):
    texts = pl.concat([TEXTS[600:610], TRAINING_TEXTS[:90]]).shuffle(0)
    texts.to_frame().write_csv(tmp_path / "texts.csv")
    expected = compute_logits(probe[1], texts)
    np.testing.assert_allclose(compute_logits(probe[1], texts, use_cache=True), expected, atol=1e-5)
    encoded_counts, run_network = [], torch_scorer.run_network

    def count_and_run(network, tokenizer, tokens):
        encoded_counts.append(len(tokens))
        return run_network(network, tokenizer, tokens)

    monkeypatch.setattr(torch_scorer, "run_network", count_and_run)
    flags = ["--input"] if command == "classify" else []
    assert cli(command, probe[1], *flags, tmp_path / "texts.csv", "--device=cpu").code == 0
    assert encoded_counts == [10]
    # Without a cache, nothing is reused or written.
    monkeypatch.setenv("MALTU_CACHE", str(tmp_path / "cache"))
    compute_logits(probe[1], texts, use_cache=True)
    assert encoded_counts == [10, 100] and not (tmp_path / "cache").exists()
