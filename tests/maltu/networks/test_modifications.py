"""A changed model computes what transformers computes, and is saved as a plain model."""

import copy
import functools
import logging

import numpy as np
import peft
import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrizations, prune
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification

from maltu.errors import MaltuError
from maltu.networks.bert_classifier import BertClassifier
from maltu.networks.families import FAMILIES
from maltu.networks.masked_lm import MaskedLM
from maltu.networks.quantization import convert_to_half_precision
from tests.helpers.encoders import PAD_ID, make_encoder, make_random_batch

HAND_OVER = "hands over to transformers"


@pytest.fixture(autouse=True)
def capture_warnings(monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("maltu"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("maltu"), "propagate", False)


class Doubled(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, states):
        return 2 * self.inner(states)


def get_attention(model):
    return model.base_model.encoder.layer[0].attention.self


def double_output(module, inputs, output):
    return 2 * output


def patch_forward(model):
    query = get_attention(model).query
    query.forward = functools.wraps(query.forward)(lambda states: 2 * states @ query.weight.T)


def inject(config_class=peft.LoraConfig, **settings):
    """Return a function that injects adapters whose initial update is not zero."""
    is_lora = config_class is peft.LoraConfig
    settings = {"target_modules": ["query", "value"], **settings}
    settings["init_lora_weights" if is_lora else "init_weights"] = False
    return lambda model: peft.inject_adapter_in_model(config_class(**settings), model)


def inject_and_disable(model):
    inject()(model)
    get_attention(model).query.enable_adapters(False)


def inject_and_hook(model):
    inject()(model)
    get_attention(model).query.lora_B["default"].register_forward_hook(double_output)


HOOKS = {
    "forward hook": lambda model: get_attention(model).key.register_forward_hook(double_output),
    "pre-hook": lambda model: get_attention(model).register_forward_pre_hook(
        lambda _, inputs: (2 * inputs[0], *inputs[1:])
    ),
    "backward hook": lambda model: get_attention(model).query.register_full_backward_pre_hook(
        lambda _, gradients: (9 * gradients[0],)
    ),
    "embedding hook": lambda model: model.get_input_embeddings().register_forward_hook(
        double_output
    ),
    "patched forward": patch_forward,
    "hooked adapter": inject_and_hook,
}
SAVEABLE = {
    "DoRA": inject(use_dora=True),
    "LoHa": inject(peft.LoHaConfig),
    "LoRA with a bias": inject(lora_bias=True),
    "LoRA on embeddings": inject(target_modules=["word_embeddings"]),
    "disabled LoRA": inject_and_disable,
    "parametrization": lambda model: parametrizations.orthogonal(get_attention(model).query),
    "pruning": lambda model: prune.l1_unstructured(get_attention(model).query, "weight", 0.5),
    "container": lambda model: get_attention(model).add_module(
        "key", nn.Sequential(get_attention(model).key)
    ),
}
FUSED = {
    "LoRA": inject(),
    "LoRA on all layers and the head": inject(target_modules=["key", "dense", "classifier"]),
    "no bias": lambda model: get_attention(model).add_module("key", nn.Linear(32, 32, bias=False)),
}


def wrap_query(model):
    get_attention(model).query = Doubled(get_attention(model).query)


def load_pair(directory, network_class, auto_class, modify, family="bert"):
    """Return Maltu's network and transformers' model, after the same `modify` of each."""
    make_encoder(directory, family, auto_class, 300)
    network, reference = (
        network_class(str(directory), PAD_ID),
        auto_class.from_pretrained(directory),
    )
    if network_class is MaskedLM:
        network.restrict_vocabulary(np.arange(250))
    for model in (network.transformer, reference):
        torch.manual_seed(1)
        modify(model)
    return network, reference


def assert_same_computation(network, reference):
    """Assert that the logits and gradients of `network` are those of `reference`."""
    batch = make_random_batch()
    inputs = batch.to_padded_inputs(PAD_ID)
    expected = reference.train()(**inputs).logits
    if isinstance(network, MaskedLM):
        batch.masked = torch.arange(1, len(batch.ids), 5)
        expected = expected[inputs["attention_mask"].bool()][batch.masked, :250]
    logits = network.train()(batch)
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    for output in (logits, expected):
        nn.functional.cross_entropy(output, torch.arange(len(output)) % 2).backward()
    gradients = {name: weight.grad for name, weight in reference.named_parameters()}
    for name, weight in network.transformer.named_parameters():
        if weight.requires_grad:
            torch.testing.assert_close(weight.grad, gradients[name], atol=1e-4, rtol=0, msg=name)


@pytest.mark.parametrize("name", [*HOOKS, *SAVEABLE, *FUSED, "wrapper"])
def test_a_changed_classifier_matches_transformers(tmp_path, caplog, name):
    modify = (HOOKS | SAVEABLE | FUSED).get(name, wrap_query)
    network, reference = load_pair(
        tmp_path, BertClassifier, AutoModelForSequenceClassification, modify
    )
    assert_same_computation(network, reference)
    network(make_random_batch())
    assert caplog.text.count(HAND_OVER) == (name not in FUSED)


@pytest.mark.parametrize(
    "modify",
    [
        HOOKS["embedding hook"],
        lambda model: model.cls.register_forward_hook(double_output),
        inject(target_modules=["decoder"]),
    ],
)
def test_a_changed_masked_lm_matches_transformers(tmp_path, caplog, modify):
    network, reference = load_pair(tmp_path, MaskedLM, AutoModelForMaskedLM, modify)
    table = reference.get_input_embeddings().weight.requires_grad_()
    with torch.no_grad():
        # The frozen table now lags behind the trained rows.
        table[:250] = network.embedding_rows.values.mul_(2)
    assert_same_computation(network, reference)
    rows_gradient = network.embedding_rows.values.grad
    torch.testing.assert_close(rows_gradient, table.grad[:250], atol=1e-4, rtol=0)
    assert HAND_OVER in caplog.text


@pytest.mark.parametrize("family", FAMILIES)
def test_global_hooks_and_class_patches_apply_until_removed(tmp_path, monkeypatch, family):
    make_encoder(tmp_path, family, AutoModelForSequenceClassification, 300)
    network = BertClassifier(str(tmp_path), PAD_ID).eval()
    reference = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    fast_logits = network(make_random_batch())

    def double_linear_output(module, inputs, output):
        return 2 * output if isinstance(module, nn.Linear) else None

    with register_module_forward_hook(double_linear_output):
        assert_same_computation(network, copy.deepcopy(reference))
    network.zero_grad()
    with monkeypatch.context() as patch:
        patch.setattr(nn.Linear, "forward", lambda self, states: 2 * states @ self.weight.T)
        assert_same_computation(network, reference)
    assert network.select_fast_path() and torch.equal(network(make_random_batch()), fast_logits)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_hook_on_a_quantized_classifier_is_called(tmp_path, precision):
    network = load_pair(
        tmp_path, BertClassifier, AutoModelForSequenceClassification, lambda model: None
    )[0].eval()
    expected, calls = network(make_random_batch()), []
    if precision != "fp32":
        convert_to_half_precision(
            network.family.get_layers(network.transformer.base_model), precision
        )
    get_attention(network.transformer).key.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(network(make_random_batch()), expected, atol=1e-4, rtol=0)
    assert calls == [1]


@pytest.mark.parametrize(
    "name", [*SAVEABLE, "LoRA", "LoRA on all layers and the head", "PeftModel"]
)
def test_a_changed_model_is_saved_as_a_plain_one(tmp_path, name):
    modify = (SAVEABLE | FUSED).get(name, lambda model: None)
    network, _ = load_pair(tmp_path, BertClassifier, AutoModelForSequenceClassification, modify)
    if name == "PeftModel":
        config = peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
        network.transformer = peft.get_peft_model(network.transformer, config)
        nn.init.normal_(network.find_output_layer()[1].weight)
    expected = network.eval()(make_random_batch())
    network.save(tmp_path / "saved")
    saved = BertClassifier(str(tmp_path / "saved"), PAD_ID).eval()
    assert not saved.missing_weight_names
    torch.testing.assert_close(saved(make_random_batch()), expected, atol=1e-4, rtol=0)
    assert torch.equal(network(make_random_batch()), expected)


def test_what_cannot_be_saved_is_reported(tmp_path, caplog):
    network, _ = load_pair(
        tmp_path, BertClassifier, AutoModelForSequenceClassification, HOOKS["embedding hook"]
    )
    network.save(tmp_path / "hooked")
    assert "word_embeddings has a hook, which is not saved" in caplog.text
    network.transformer.classifier = Doubled(network.transformer.classifier)
    with pytest.raises(MaltuError, match="classifier was replaced"):
        network.save(tmp_path / "wrapped")


def test_the_cache_of_frozen_outputs_hides_no_change(tmp_path):
    make_encoder(tmp_path, "bert", AutoModelForSequenceClassification, 300)
    batch = make_random_batch()
    batch.rows = np.arange(len(batch.lengths))
    for modify in (HOOKS["forward hook"], FUSED["LoRA"]):
        network = BertClassifier(str(tmp_path), PAD_ID).train()
        network.freeze_layers(1)
        network.cache_frozen_outputs([batch], {}, max_length=128)
        modify(network.transformer)
        # Evaluation never reads the cache.
        torch.testing.assert_close(network(batch), network.eval()(batch), atol=1e-5, rtol=0)
