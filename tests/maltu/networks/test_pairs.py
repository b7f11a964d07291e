"""For pairs, every family's ids, logits and gradients match those of transformers."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from lightning_modules.cuda_graphs.static_batch import StaticBatch
from lightning_modules.cuda_graphs.static_loss import StaticLoss
from maltu.batch import pack_batch
from maltu.networks.bert_classifier import BertClassifier
from maltu.pairs import join_pair
from maltu.tokenization.encoders import load_tokenizer
from tests.helpers.encoders import FAMILIES, make_encoder
from tests.helpers.pair_models import make_pair_encoder

# A row without a context, and separator tokens that are typed in a context and in a text.
ROWS = [
    ("오늘 기분이 어때", "너무 좋다"),
    ("", "마음이 아프다"),
    ("영화는 " * 12, "재미가 없어요"),
    ("나는 [SEP] 집에", "가고 있다"),
    ("나는", "집에 [SEP] 가고 있다"),
]
TARGETS = torch.arange(len(ROWS)) % 2


def pack_rows(tokenizer):
    tokens = tokenizer.encode([join_pair(*row) for row in ROWS])
    batch, _ = pack_batch(
        tokens.ids, tokens.lengths, tokenizer.prefix, tokenizer.suffix, tokenizer.has_token_types
    )
    batch.rows = np.arange(len(ROWS))
    return batch


def tokenize_with_transformers(directory):
    tokenizer = AutoTokenizer.from_pretrained(directory)
    encodings = [tokenizer(context, text) if context else tokenizer(text) for context, text in ROWS]
    return dict(tokenizer.pad(encodings, return_tensors="pt"))


def compute_gradients(loss, model):
    return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_pairs_match_transformers(tmp_path, family):
    directory = make_pair_encoder(tmp_path / "model", family, AutoModelForSequenceClassification)
    tokenizer = load_tokenizer(str(directory))
    batch, inputs = pack_rows(tokenizer), tokenize_with_transformers(directory)
    assert ("token_type_ids" in inputs) == (family in ("bert", "electra"))
    torch.testing.assert_close(batch.to_padded_inputs(tokenizer.pad_id), inputs)
    tokenizer.save(tmp_path / "saved")
    torch.testing.assert_close(tokenize_with_transformers(tmp_path / "saved"), inputs)

    network = BertClassifier(str(directory), tokenizer.pad_id).train()
    reference = AutoModelForSequenceClassification.from_pretrained(directory).train()
    logits, expected_logits = network(batch), reference(**inputs).logits
    torch.testing.assert_close(logits, expected_logits, atol=1e-4, rtol=0)

    def compute_losses(logits, targets):
        return cross_entropy(logits, targets, reduction="none")

    losses = [compute_losses(logits, TARGETS).sum()]
    if network.family:  # The loss that CUDA graphs capture.
        static_batch = StaticBatch.from_batch(batch, network.get_output_indices(batch), TARGETS)
        losses.append(StaticLoss(network, compute_losses)(static_batch))
    expected = compute_gradients(compute_losses(expected_logits, TARGETS).sum(), reference)
    for loss in losses:
        actual = compute_gradients(loss, network.transformer)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_an_encoder_with_one_token_type_gets_none_from_a_bert_tokenizer(tmp_path):
    directory = make_pair_encoder(tmp_path / "model", "bert")
    make_encoder(directory, "roberta", size=3000, type_vocab_size=1)
    tokenizer = load_tokenizer(str(directory))
    tokenizer.save(tmp_path / "saved")
    assert pack_rows(tokenizer).token_types is None
    assert "token_type_ids" not in tokenize_with_transformers(tmp_path / "saved")


def test_cached_outputs_of_frozen_layers_keep_token_types(tmp_path):
    make_pair_encoder(tmp_path, "bert", AutoModelForSequenceClassification)
    tokenizer = load_tokenizer(str(tmp_path))
    network = BertClassifier(str(tmp_path), tokenizer.pad_id).train()
    network.freeze_layers(1)
    batch = pack_rows(tokenizer)
    expected = network(batch)
    # The longest row is not cached. The last two rows have the same ids, with different types.
    network.cache_frozen_outputs([batch], {}, batch.lengths.max())
    torch.testing.assert_close(network(batch), expected, atol=1e-5, rtol=0)
