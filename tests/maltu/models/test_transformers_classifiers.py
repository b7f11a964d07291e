"""Sequence classifiers that Maltu did not train, compared with transformers' `pipeline`."""

import json
import shutil
from dataclasses import replace

import httpx
import numpy as np
import polars as pl
import pytest
import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import maltu
from maltu.files import read_json, write_json
from maltu.models.directory import Manifest
from tests.helpers.auto_runs import add_to_hub_cache
from tests.helpers.encoders import TINY_DIMENSIONS, make_encoder, save_tokenizer
from tests.helpers.servers import run_server

AUTO_CLASS = transformers.AutoModelForSequenceClassification
# The last two have the same length, and one has a literal end-of-sequence token.
TEXTS = [
    "좋아",
    "밤길이 정말 무서워 죽겠어",
    "so good",
    "오늘 기분 좋다",
    "너무 [SEP] 좋아",
    "너무 나 좋아",
]
SEQ2SEQ_SETTINGS = {"decoder_layers": 1, "decoder_attention_heads": 4, "decoder_start_token_id": 2}
# The settings of each architecture, beyond those that all share.
ARCHITECTURES = {
    "bert": {},
    "roberta": {},
    "modernbert": {},
    "deberta-v2": {"relative_attention": True, "pooler_hidden_size": 32},
    "gpt2": {"pad_token_id": None},
    "bart": SEQ2SEQ_SETTINGS | {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "init_std": 0.2},
    "fnet": {},
}


def save_byte_tokenizer(directory):
    """Write a tokenizer like GPT-2's, with no padding token, no template and no Korean merges."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.post_processor = processors.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=tokens[-1])
    tokenizer.save_pretrained(directory)
    return len(tokens)


def make_classifier(
    directory, model_type="bert", dtype=torch.float32, shard_size="1GB", **settings
):
    """Write a tiny random classifier of three labels to `directory`, and return that directory."""
    vocab_size = (save_byte_tokenizer if model_type == "gpt2" else save_tokenizer)(directory)
    defaults = TINY_DIMENSIONS | {"intermediate_size": 64, "max_position_embeddings": 96}
    defaults |= {"vocab_size": vocab_size, "initializer_range": 0.2, "num_labels": 3}
    defaults |= {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    settings = defaults | ARCHITECTURES[model_type] | settings
    torch.manual_seed(0)
    model = AUTO_CLASS.from_config(transformers.AutoConfig.for_model(model_type, **settings))
    model.to(dtype).save_pretrained(directory, max_shard_size=shard_size)
    return directory


def assert_matches_pipeline(classifier, directory, contexts=None):
    """Assert that `classifier` gives `TEXTS` the fp32 probabilities of the model in `directory`."""
    pipeline = transformers.pipeline(
        "text-classification", str(directory), top_k=None, dtype=torch.float32, device="cpu"
    )
    inputs = TEXTS
    if contexts:
        pairs = zip(contexts, TEXTS, strict=True)
        inputs = [{"text": context, "text_pair": text} for context, text in pairs]
    expected = [{item["label"]: item["score"] for item in row} for row in pipeline(inputs)]
    # The texts must differ by more than the tolerance, or the comparison shows nothing.
    assert np.ptp([row[classifier.labels[0]] for row in expected]) > 1e-3
    *predictions, blank = classifier.predict([*TEXTS, ""], contexts=contexts and [*contexts, ""])
    assert blank.labels == []
    for prediction, probabilities in zip(predictions, expected, strict=True):
        assert prediction.probabilities == pytest.approx(probabilities, abs=1e-5)


@pytest.fixture(scope="module")
def bert_classifier(tmp_path_factory):
    return make_classifier(tmp_path_factory.mktemp("bert_classifier"))


@pytest.mark.parametrize(
    "settings",
    [
        *({"model_type": model_type} for model_type in ARCHITECTURES),
        {"problem_type": "multi_label_classification"},
        {"num_labels": 1},
        {"num_labels": 2},
        {"dtype": torch.bfloat16, "shard_size": "20KB"},
    ],
    ids=str,
)
def test_probabilities_match_the_pipeline(tmp_path, settings):
    classifier = maltu.load(make_classifier(tmp_path, **settings))
    assert_matches_pipeline(classifier, tmp_path)
    [long_prediction] = classifier.predict("좋아" * 300)
    assert len(long_prediction.probabilities) == settings.get("num_labels", 3)


@pytest.mark.parametrize("model_type", ["bert", "deberta-v2", "bart", "gpt2"])
def test_pairs_match_the_pipeline(tmp_path, model_type):
    classifier = maltu.load(make_classifier(tmp_path, model_type))
    assert_matches_pipeline(classifier, tmp_path, contexts=TEXTS[1:] + TEXTS[:1])


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["bert", "gpt2", "bart"])
def test_export_matches_the_pipeline(cli, tmp_path, model_type):
    directory = make_classifier(tmp_path / "model", model_type)
    result = cli("export", directory, "--output_dir", tmp_path / "export")
    assert result.code == 0, result.err
    for contexts in (None, TEXTS[1:] + TEXTS[:1]):
        assert_matches_pipeline(maltu.load(tmp_path / "export"), directory, contexts)


def test_advice_for_text_pair_keeps_the_pipeline_order(cli, tmp_path, bert_classifier):
    path, contexts = tmp_path / "rows.csv", TEXTS[1:] + TEXTS[:1]
    pl.DataFrame({"text": contexts, "text_pair": TEXTS}).write_csv(path)
    command = ["classify", bert_classifier, "--input", path, "--json"]
    assert "these two columns needs --context_column text." in cli(*command).err
    records = map(json.loads, cli(*command, "--context_column=text").out.splitlines())
    assert [(record["context"], record["text"]) for record in records] == list(
        zip(contexts, TEXTS, strict=True)
    )


def test_evaluate_gives_contexts_only_on_request(cli, tmp_path, bert_classifier):
    """The column that the other model of `against` needs must not change this model's scores."""
    pair_model = shutil.copytree(bert_classifier, tmp_path / "pair_model")
    replace(Manifest.load(pair_model), context_column="앞말").save(pair_model)
    path = tmp_path / "rows.csv"
    pl.DataFrame({"앞말": TEXTS[::-1], "text": TEXTS, "label": list("012012")}).write_csv(path)
    alone, compared, with_contexts = (
        json.loads(cli("evaluate", bert_classifier, path, "--json", *flags).out)
        for flags in ([], [f"--against={pair_model}"], ["--context_column=앞말"])
    )
    assert compared["test"] == alone != with_contexts


def test_commands_take_a_hub_name(cli, tmp_path, monkeypatch, bert_classifier):
    name = "someone/sentiment"
    add_to_hub_cache(tmp_path / "hub", name, bert_classifier)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    labels = [prediction.label for prediction in maltu.load(bert_classifier).predict(TEXTS)]
    assert cli("classify", name, TEXTS[0]).out.startswith(f"{labels[0]}\t")
    # A file's class indices stand for the labels LABEL_0, LABEL_1 and LABEL_2.
    path = tmp_path / "rows.csv"
    pl.DataFrame({"text": TEXTS, "label": [label[-1] for label in labels]}).write_csv(path)
    result = cli("evaluate", name, path, "--json")
    assert json.loads(result.out)["accuracy"] == 1 and "cannot tell" in result.err
    result = cli("summarise", name, path)
    assert result.code == 0 and "LABEL_0" in result.out
    with run_server(maltu.load(name)) as url:
        response = httpx.post(f"{url}/predict", json={"texts": TEXTS}, trust_env=False)
    assert [row["label"] for row in response.json()["predictions"]] == labels


def test_model_without_a_trained_head_is_refused(cli, tmp_path, tiny_bert):
    tagger = make_encoder(tmp_path / "ner", "bert", transformers.AutoModelForTokenClassification)
    for directory in (tiny_bert, tagger):
        assert cli("classify", directory, "좋아").refused("no trained head", "--model.encoder")
    # A config can claim a head that the weights lack.
    directory = shutil.copytree(tiny_bert, tmp_path / "claimed")
    config = read_json(directory / "config.json")
    config["architectures"] = ["BertForSequenceClassification"]
    write_json(directory / "config.json", config)
    assert cli("classify", directory, "좋아").refused("no trained head", "classifier.bias")


def test_regression_pickle_and_remote_code_are_refused(cli, tmp_path, bert_classifier):
    directory = shutil.copytree(bert_classifier, tmp_path / "model")
    config = read_json(directory / "config.json")
    write_json(directory / "config.json", config | {"problem_type": "regression"})
    assert cli("classify", directory, "좋아").refused("regression")

    marker = tmp_path / "imported"
    (directory / "custom.py").write_text(f"open({str(marker)!r}, 'w')", encoding="utf-8")
    auto_map = {"AutoConfig": "custom.Config", AUTO_CLASS.__name__: "custom.Model"}
    write_json(directory / "config.json", config | {"model_type": "custom", "auto_map": auto_map})
    assert cli("classify", directory, "좋아").refused("custom code") and not marker.exists()

    write_json(directory / "config.json", config)
    torch.save(load_file(directory / "model.safetensors"), directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    assert cli("classify", directory, "좋아").refused("no pickle", "save_pretrained")


def test_mistyped_path_is_not_looked_up_on_the_hub(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for path in ("runs/emotoin", "./emotoin", "a/b/c", "감정", tmp_path / "none"):
        assert cli("classify", path, "좋아").refused(f"there is no model directory {path}")
    assert cli("classify", "runz/emotion", "좋아").refused("not a directory", "Hugging Face")
    assert cli("classify", "runs", "좋아").refused("no maltu.json")
