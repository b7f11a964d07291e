"""`export`, and the directories that it writes."""

import json
import re
import shutil
import subprocess
import sys

import httpx
import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoModelForSequenceClassification

from maltu import Classifier
from maltu.export.folder import export
from maltu.labels import LabelSet
from maltu.models.directory import BERT_CLASSIFIER, WORD_VECTOR_CLASSIFIER, Manifest
from maltu.models.ensemble import EnsembleWeights
from maltu.models.onnx_inputs import BertPreprocessor
from maltu.models.onnx_scorer import open_session
from maltu.networks.word_vector_classifier import (
    ARCHITECTURES,
    WordVectorClassifier,
    WordVectorNetworkConfig,
)
from maltu.pairs import join_pair
from maltu.quantization import quantize_weights
from maltu.tokenization.encoders import KOREAN_PROBE_TEXT, EncoderTokenizer
from maltu.tokenization.pruned import PrunedTokenizer
from maltu.tokenization.segmenters import TOKEN_KINDS, Segmenter
from maltu.tokenization.words import NgramHasher, WordTokenizer
from maltu.vectors.table import WordVectors
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.tfidf import TfidfEstimator
from tests.helpers.encoders import FAMILIES, make_encoder
from tests.helpers.runs import ROOT, read_sample_emotions
from tests.helpers.servers import run_server

pytestmark = pytest.mark.slow

LONG_TEXTS = [
    "너무 좋아 " * 60,
    ". ".join(read_sample_emotions()["text"][:30]),
    "뷁" * 29 + " 쀍뷁뷁" * 50,
]
TEXTS = pl.Series([*read_sample_emotions()["text"][:60], "", "ㅋ", "😀 뷁 xyz", *LONG_TEXTS])
LABELS = ["기쁨", "슬픔", "놀람"]


@pytest.fixture(scope="module", autouse=True)
def small_sample():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("maltu.export.folder.SAMPLE_TEXT_COUNT", 100)
        yield


@pytest.fixture(scope="module")
def int8_export(tmp_path_factory, trained_run):
    directory = tmp_path_factory.mktemp("exports") / "int8"
    export(trained_run / "model", output_dir=directory, int8=True)
    return directory


def assert_export_matches(cli, model, *flags):
    """Export `model`, and assert a negligible error in fp32, or a small nonzero one in int8."""
    export_directory = model.with_name(f"export{len(flags)}")
    assert cli("export", model, "--output_dir", export_directory, *flags).code == 0
    (expected, original_truncated), (actual, export_truncated) = (
        Classifier.load(directory).predict_probabilities(TEXTS)
        for directory in (model, export_directory)
    )
    assert not original_truncated.any() and not export_truncated.any()
    error = np.abs(actual - expected).mean() / expected.std(axis=0).mean()
    assert 1e-4 < error < 0.2 if flags else error < 1e-3
    return export_directory


@pytest.mark.parametrize("family", FAMILIES)
def test_export_of_every_encoder_family(cli, tmp_path, family):
    model = tmp_path / "model"
    make_encoder(model, family, AutoModelForSequenceClassification, num_labels=3)
    Manifest(BERT_CLASSIFIER, 48, LabelSet(LABELS)).save(model)
    # Tracing takes seconds, so the two traced families test one precision each.
    for flags in {"mpnet": [[]], "modernbert": [["--int8"]]}.get(family, [[], ["--int8"]]):
        graph_path = assert_export_matches(cli, model, *flags) / "model.onnx"
        assert str(ROOT).encode() not in graph_path.read_bytes()
        ids, session = np.array([[0, 9, 8, 2, 1, 1]]), open_session(graph_path)
        padded_logits, unpadded_logits = (
            session.run(
                None, {"input_ids": input_ids, "attention_mask": (input_ids != 1).astype(np.int64)}
            )
            for input_ids in (ids, ids[:, :4])
        )
        np.testing.assert_allclose(padded_logits, unpadded_logits, atol=0.01 if flags else 1e-5)


def save_word_vector_model(directory, architecture, kind, thresholds=None, buckets=50):
    segmenter = Segmenter.train(kind, TEXTS[:30].to_list())
    vocabulary = sorted({token for text in segmenter.split(TEXTS[:30].to_list()) for token in text})
    table = np.random.default_rng(0).standard_normal((len(vocabulary) + buckets, 16), np.float32)
    vectors = WordVectors(
        WordTokenizer(segmenter, vocabulary, NgramHasher(1, 3, buckets, True)), table
    )
    torch.manual_seed(0)
    network = WordVectorClassifier(
        vectors, WordVectorNetworkConfig(architecture, 3, 8, 32, [2, 3, 5], 4, True)
    )
    network.vectors.fit_whitening(table + 1, np.ones(len(table)))
    torch.nn.init.normal_(network.vectors.learnt, std=0.2)
    network.save(directory)
    Manifest(WORD_VECTOR_CLASSIFIER, 48, LabelSet(LABELS, thresholds)).save(directory)
    return directory


# Token kinds and architectures interact only through the vector table, so not all pairs are tested.
TESTED_TOKEN_KINDS = [kind for kind in TOKEN_KINDS if "morphemes" not in kind]


@pytest.mark.parametrize(("index", "architecture"), list(enumerate(ARCHITECTURES)))
def test_export_of_every_word_vector_architecture(cli, tmp_path, index, architecture):
    model = save_word_vector_model(
        tmp_path / "model", architecture, TESTED_TOKEN_KINDS[index % len(TESTED_TOKEN_KINDS)]
    )
    assert_export_matches(cli, model)
    if "cnn" in architecture:
        assert_export_matches(cli, model, "--int8")


def test_export_with_thresholds_and_out_of_vocabulary_tokens(cli, tmp_path):
    model = save_word_vector_model(tmp_path / "model", "cnn", "words", [0.2, 0.5, 0.9], buckets=0)
    exported = Classifier.load(assert_export_matches(cli, model))
    assert exported.label_set == LabelSet(LABELS, [0.2, 0.5, 0.9])


def test_export_of_ensemble_with_tfidf_member(cli, tmp_path):
    ensemble = tmp_path / "ensemble"
    save_word_vector_model(ensemble / "members/cnn", "cnn", "words")
    estimator = TfidfEstimator()
    estimator.fit(LabelledTexts(TEXTS[:60], np.arange(60) % 3, LABELS))
    estimator.save(ensemble / "members/tfidf")
    EnsembleWeights({"cnn": 2.0, "tfidf": 0.3}, [0, 0.1, 0]).save(ensemble, LabelSet(LABELS))
    export_directory = assert_export_matches(cli, ensemble, "--int8")
    assert not any(export_directory.rglob("model.safetensors"))
    explanations = [
        Classifier.load(directory).explain(TEXTS[0])[0]
        for directory in (ensemble, export_directory)
    ]
    assert dict(explanations[1]) == pytest.approx(dict(explanations[0]), abs=0.02)
    assert cli("export", export_directory, "--output_dir", tmp_path / "again").refused(
        "export already"
    )
    tfidf_result = cli(
        "export", ensemble / "members/tfidf", "--output_dir", tmp_path / "copy", "--int8"
    )
    assert "100.0% of its decisions" in tfidf_result.out and "full precision" in tfidf_result.err


@pytest.fixture(scope="module")
def unigram_tokenizer(tmp_path_factory):
    subwords = [
        *"▁fil",
        *KOREAN_PROBE_TEXT.split(),
        *KOREAN_PROBE_TEXT.replace(" ", ""),
        "fi",
        "쀍나",
    ]
    vocabulary = [
        (subword, -1 - index % 7) for index, subword in enumerate(dict.fromkeys(subwords))
    ]
    special_tokens = [("<pad>", 0), ("<unk>", 0), ("<s>", 0)]
    backend = Tokenizer(
        models.Unigram([*vocabulary, ("뷁", -40), *special_tokens], len(vocabulary) + 2)
    )
    backend.normalizer, backend.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    backend.post_processor = processors.BertProcessing(*[("<s>", len(vocabulary) + 3)] * 2)
    backend.add_tokens(["꿀잼"])
    tokenizer, directory = EncoderTokenizer(backend, {}), tmp_path_factory.mktemp("unigram")
    tokenizer.save(directory)
    return tokenizer, directory


WORDS = [*KOREAN_PROBE_TEXT.split()[:9], " ", "ﬁ", "쀍", "뷁", "꿀잼", "<s>", "😀"]


@given(st.lists(st.lists(st.sampled_from(WORDS)).map("".join), min_size=1, max_size=3))
def test_pruned_tokenizer_gives_same_ids_as_full_tokenizer(unigram_tokenizer, texts):
    (full_tokenizer, directory), preprocessor = (
        unigram_tokenizer,
        BertPreprocessor(unigram_tokenizer[1], 999),
    )
    assert PrunedTokenizer.load(directory, texts).can_encode(texts)
    for text in texts:
        batches = preprocessor.prepare_batches(preprocessor.encode([text]))
        [batch] = batches.plan_batches()
        assert batches.build_inputs(*batch)["input_ids"].tolist() == [
            full_tokenizer.backend.encode(text).ids
        ]
    pairs = [join_pair(texts[0], text) for text in texts]
    pruned_ids = PrunedTokenizer.load(directory, pairs).encode(pairs).ids
    assert pruned_ids.tolist() == full_tokenizer.encode(pairs).ids.tolist()


def test_int8_result_is_independent_of_batch(int8_export):
    classifier, texts = Classifier.load(int8_export), read_sample_emotions()["text"]
    single = np.concatenate(
        [
            classifier.predict_probabilities(texts[index : index + 1])[0]
            for index in range(0, 700, 7)
        ]
    )
    np.testing.assert_allclose(single, classifier.predict_probabilities(texts)[0][::7], atol=1e-6)


@given(arrays(np.float32, (7, 3), elements=st.floats(-4, 4, width=32)))
def test_int8_weights_cannot_saturate_without_vnni(fp32_weights):
    weights, scales = quantize_weights(fp32_weights)
    pairs = np.vstack([weights, [0, 0, 0]]).reshape(4, 2, 3)
    assert 255 * pairs.clip(min=0).sum(1).max() < 2**15
    assert 255 * pairs.clip(max=0).sum(1).min() >= -(2**15)
    assert (np.abs(weights * scales - fp32_weights) <= 0.501 * scales).all()


def test_export_runs_without_torch(int8_export, trained_run):
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None, onnx=None)\n"
        "from maltu_cli.main import main\n"
        "main(['classify', sys.argv[1], '--explain', 'so good'])\n"
        "main(['evaluate', *sys.argv[1:], '--json'])\n"
    )
    command = [sys.executable, "-c", script, int8_export, trained_run / "splits/test.jsonl"]
    line, _, scores = subprocess.check_output(command, encoding="utf-8").partition("\n")
    assert line.split("\t")[0] == Classifier.load(int8_export).predict("so good")[0].label
    assert json.loads(scores)["rows"] > 0


def test_documented_script_needs_only_onnxruntime_and_tokenizers(int8_export):
    page = (ROOT / "docs/export.md").read_text(encoding="utf-8")
    script = re.search(r"(?s)```python\n(.*?)```", page)[1].replace("exports/emotion", ".")
    import_blocker = "import sys; sys.modules.update(maltu=None, torch=None, transformers=None)\n"
    command = [sys.executable, "-X", "utf8", "-c", import_blocker + script]
    lines = subprocess.check_output(command, cwd=int8_export, encoding="utf-8").splitlines()
    texts, labels, confidences = zip(*(line.split("\t") for line in lines), strict=True)
    expected = Classifier.load(int8_export).predict(texts)
    assert len(texts) == 2 and list(labels) == [prediction.label for prediction in expected]
    assert [*map(float, confidences)] == pytest.approx(
        [prediction.confidence for prediction in expected], abs=0.01
    )


@pytest.mark.parametrize("flags", [[], ["--int8"]])
def test_export_outside_tolerance_is_discarded(cli, tmp_path, trained_run, monkeypatch, flags):
    monkeypatch.setattr(
        "maltu.export.bert._BertGraphBuilder.add_layer_norm", lambda self, values, layer: values
    )
    assert cli("export", trained_run, "--output_dir", tmp_path / "a", *flags).refused(
        "differs too much"
    )
    assert not any(tmp_path.iterdir())


def test_model_card_is_copied_with_export_note(cli, tmp_path, trained_run):
    model = shutil.copytree(trained_run / "model", tmp_path / "model")
    (model / "README.md").write_text("---\nlanguage: ko\n---\n\n# Mine\n")
    (tmp_path / "texts.txt").write_text("비밀 문장\n둘째 문장\n", encoding="utf-8")
    (tmp_path / "empty").mkdir()
    cli("export", model, "--output_dir", tmp_path / "empty", "--texts", tmp_path / "texts.txt")
    card = (tmp_path / "empty/README.md").read_text(encoding="utf-8")
    assert re.fullmatch("---\nlanguage: ko\n---\n\n> This is an ONNX export, .*\n\n# Mine\n", card)


def test_invalid_arguments_and_damaged_export_are_rejected(cli, tmp_path, trained_run, int8_export):
    assert cli("export", trained_run, "--output_dir", int8_export).refused("exists")
    assert cli("export", trained_run, "--output_dir", trained_run / "model/a").refused("inside")
    assert cli("export", int8_export, "--output_dir", tmp_path / "a").refused("export already")
    assert cli("classify", int8_export, "글", "--device", "cuda").refused("CPU")
    damaged = shutil.copytree(int8_export, tmp_path / "damaged")
    (damaged / "model.onnx").write_bytes(b"half")
    assert cli("classify", damaged, "글").refused("damaged")


def test_health_reports_the_precision_that_the_export_runs_in(int8_export, trained_run, tmp_path):
    export(trained_run, output_dir=tmp_path / "fp32")
    assert Classifier.load(tmp_path / "fp32", precision="bf16").precision == "fp32"
    with run_server(Classifier.load(int8_export)) as url:
        assert httpx.get(f"{url}/health", trust_env=False).json()["precision"] == "int8"
