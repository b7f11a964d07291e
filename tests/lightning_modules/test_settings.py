"""Schedules, layer decay, the losses, gradient checkpointing and LoRA change training."""

import math

import numpy as np
import peft
import pytest
import torch
from lightning import Callback
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM

import maltu
from lightning_modules.adaptation import AdaptationModule
from lightning_modules.bert_classifier import BertClassifierModule
from lightning_modules.encoder_tuning import EncoderTuning
from lightning_modules.losses import CrossEntropy
from maltu.errors import MaltuError
from maltu.networks.families import FAMILIES
from maltu_train.runs.identity import RunIdentity
from tests.helpers.encoders import make_encoder
from tests.helpers.graph_inputs import DROPOUT, compute_plain_gradients, make_batch, make_module
from tests.helpers.plain_trainer import fit_briefly
from tests.helpers.runs import (
    INTERRUPT,
    assert_same_run,
    build_finetune_arguments,
    read_metrics,
    read_saved_split,
    read_weights,
)


class LearningRateLog(Callback):
    def __init__(self):
        self.rates = []

    def on_train_batch_start(self, trainer, *_):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])


@pytest.mark.parametrize(
    ("schedule", "decay"),
    [
        ("linear", [0.75, 0.5, 0.25]),
        ("cosine", [(1 + math.cos(math.pi * step / 4)) / 2 for step in (1, 2, 3)]),
        ("constant", [1, 1, 1]),
    ],
)
def test_a_schedule_follows_the_warmup(tiny_bert, schedule, decay):
    log = LearningRateLog()
    fit_briefly(BertClassifierModule(tiny_bert, 0.01, schedule=schedule, warmup=0.4), log, steps=5)
    assert log.rates == pytest.approx([0.005, 0.01, *(0.01 * factor for factor in decay)])


@pytest.mark.parametrize("module_class", [BertClassifierModule, AdaptationModule])
def test_layer_decay_scales_each_layers_update(tiny_bert, module_class):
    """AdamW's first update has the size of the learning rate."""
    module = module_class(tiny_bert, 0.01, prepare_head=False, layer_decay=0.5, weight_decay=0.0)
    fit_briefly(module, steps=1)
    initial = load_file(tiny_bert / "model.safetensors")
    trained = module.network.transformer.bert.state_dict()
    names = ["embeddings.LayerNorm.bias", *(f"encoder.layer.{i}.output.dense.bias" for i in (0, 1))]
    updates = [(trained[name] - initial[name]).abs().max().item() for name in names]
    assert updates == pytest.approx([0.0025, 0.005, 0.01], rel=0.01)


@pytest.mark.parametrize("task", ["finetune", "adapt"])
@pytest.mark.parametrize("settings", [{"label_smoothing": 0.3}, {"focal_gamma": 2.0}])
def test_a_loss_setting_changes_training_but_not_the_reported_loss(tmp_path, task, settings):
    module = make_module(tmp_path, task=task)
    batch = make_batch(module, 6)
    logits = module(batch)
    plain_losses = module.compute_losses(logits, batch)
    module.default_loss = type(module)(tmp_path, **settings).default_loss
    assert module.default_loss == CrossEntropy(**settings)
    assert torch.equal(module.compute_evaluation_losses(logits, batch), plain_losses)
    assert not torch.allclose(module.compute_losses(logits, batch), plain_losses)


def test_a_subclass_can_have_its_own_criterion(tmp_path):
    module = make_module(tmp_path)
    module.criterion = torch.nn.CrossEntropyLoss(reduction="none", label_smoothing=0.1)
    module.loss = lambda logits, targets: module.criterion(logits, targets)
    batch = make_batch(module, 6)
    logits = module(batch)
    expected = module.criterion(logits, batch.targets)
    assert torch.equal(module.compute_evaluation_losses(logits, batch), expected)


@pytest.mark.parametrize(
    ("family", "task", "is_hooked", "dropout_rates"),
    [
        ("bert", "finetune", False, DROPOUT),
        ("bert", "finetune", True, DROPOUT),
        ("xlm-roberta", "adapt", False, DROPOUT),
        ("modernbert", "finetune", False, {"attention_dropout": 0.1, "mlp_dropout": 0.1}),
    ],
)
def test_checkpointing_gives_the_same_gradients_from_fewer_activations(
    tmp_path, family, task, is_hooked, dropout_rates
):
    module = make_module(tmp_path, family, task, num_hidden_layers=4, **dropout_rates)
    if is_hooked:
        module.network.get_layers()[0].register_forward_hook(lambda *_: None)
    batch = make_batch(module, 11)

    def run_step(seed):
        torch.manual_seed(seed)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.nbytes) or tensor, lambda tensor: tensor
        ):
            return compute_plain_gradients(module, batch), sum(sizes)

    expected, stored_bytes = run_step(seed=0)
    EncoderTuning(gradient_checkpointing=True).apply(module.network)
    actual, checkpointed_bytes = run_step(seed=0)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert checkpointed_bytes < stored_bytes / 3
    assert run_step(seed=1)[0][0] != expected[0]
    assert module.network.select_fast_path() != is_hooked


@pytest.mark.parametrize("family", [*FAMILIES, "mpnet"])
def test_lora_trains_adapters_and_the_head_on_the_fast_path(tmp_path, family):
    encoder = make_encoder(tmp_path / "encoder", family)
    module = BertClassifierModule(encoder, 1e-3, lora_rank=2)
    fit_briefly(module)
    network = module.network.eval()
    assert network.select_fast_path() == (family != "mpnet")
    head = set(network.list_head_parameters())
    assert all(
        "lora_" in name or weight in head for name, weight in module.trained_weights().items()
    )
    saved = maltu.load(module.save_model(tmp_path / "model"), precision="fp32").scorer.network
    batch = make_batch(module, 5)
    torch.testing.assert_close(saved(batch), network(batch), atol=1e-4, rtol=0)
    initial, merged = load_file(encoder / "model.safetensors"), saved.transformer.base_model
    for name, weight in merged.named_parameters():
        if name in initial and weight.ndim == 2 and "layer" in name:
            assert torch.linalg.matrix_rank(weight - initial[name], atol=1e-5) == 2, name


@pytest.mark.slow
def test_a_lora_run_learns_and_resumes_exactly_from_a_small_checkpoint(cli, tmp_path, monkeypatch):
    encoder = make_encoder(tmp_path / "encoder", **DROPOUT)
    flags = [INTERRUPT, "--trainer.max_epochs=2", "--model.floor=false", "--model.lora_rank=4"]
    flags += ["--model.schedule=cosine", "--model.layer_decay=0.9", "--model.label_smoothing=0.1"]

    def run_fit(name, *extra_flags):
        return cli(*build_finetune_arguments(encoder, tmp_path / name, *flags, *extra_flags))

    result = run_fit("whole")
    assert result.code == 0 and "hands over" not in result.err
    losses = [loss for _, loss in read_metrics(tmp_path / "whole")["history"]["train_loss"]]
    assert losses[-1] < losses[0]
    assert not any("lora" in name for name in read_weights(tmp_path / "whole"))
    monkeypatch.setenv("INTERRUPT", "SIGTERM:23")
    assert run_fit("resumed").code == 143
    [checkpoint] = (tmp_path / "resumed").rglob("*.ckpt")
    names = torch.load(checkpoint)["state_dict"]
    assert any("lora_B" in name for name in names) and not any("base_layer" in n for n in names)
    monkeypatch.delenv("INTERRUPT")
    assert run_fit("resumed", "--model.gradient_checkpointing=true").code == 0
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")

    texts = read_saved_split(tmp_path / "whole", "test")["text"]
    [checkpoint] = (tmp_path / "whole").rglob("best.ckpt")
    BertClassifierModule.load_from_checkpoint(checkpoint).save_model(tmp_path / "reloaded")
    np.testing.assert_allclose(
        maltu.load(tmp_path / "reloaded", precision="fp32").predict_probabilities(texts)[0],
        np.load(tmp_path / "whole" / "predictions.npz")["test"],
        atol=1e-4,
    )


class PeftModelModule(BertClassifierModule):
    def configure_network(self):
        network = super().configure_network()
        adapters = peft.LoraConfig(task_type="SEQ_CLS", r=2)
        network.transformer = peft.get_peft_model(network.transformer, adapters)
        return network


def test_a_checkpoint_of_get_peft_model_opens_under_another_seed(tmp_path, tiny_bert):
    """peft freezes the original output layer, which is initialised randomly."""
    module = PeftModelModule(tiny_bert)
    fit_briefly(module).save_checkpoint(tmp_path / "peft.ckpt")
    restored = PeftModelModule.load_from_checkpoint(tmp_path / "peft.ckpt")
    batch = make_batch(module, 5)
    assert torch.equal(restored.eval()(batch), module.eval()(batch))


def test_adaptation_with_lora_saves_the_interpolated_update(tmp_path, tiny_bert):
    module = AdaptationModule(tiny_bert, 1e-3, lora_rank=2, keep_original=0.25, prepare_head=False)
    fit_briefly(module)
    saved = AutoModelForMaskedLM.from_pretrained(module.save_model(tmp_path / "model")).bert
    layer = module.network.get_layers()[0].output.dense
    update = saved.encoder.layer[0].output.dense.weight - layer.base_layer.weight
    assert update.abs().max() > 1e-3
    torch.testing.assert_close(update, 0.75 * layer.get_delta_weight("default"))
    initial_table = load_file(tiny_bert / "model.safetensors")["embeddings.word_embeddings.weight"]
    assert torch.equal(saved.get_input_embeddings().weight, initial_table)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("schedule", "step"),
        ("layer_decay", 0),
        ("layer_decay", 1.5),
        ("label_smoothing", 1),
        ("label_smoothing", math.nan),
        ("focal_gamma", -1),
        ("focal_gamma", math.inf),
        ("lora_rank", -1),
        ("lora_rank", 33),
        ("gradient_checkpointing", True),
    ],
)
def test_an_invalid_setting_is_refused(tmp_path, name, value):
    """transformers has no gradient checkpointing for MPNet."""
    encoder = make_encoder(tmp_path, "mpnet")
    with pytest.raises(MaltuError, match=f"--model.{name}"):
        fit_briefly(BertClassifierModule(encoder, **{name: value}))


def test_only_a_setting_that_changes_the_result_changes_a_runs_key():
    def get_key(**settings):
        return RunIdentity({"model": {"class_path": "Module", "init_args": settings}}, {}).key

    neutral = {"schedule": "linear", "layer_decay": 1.0, "label_smoothing": 0.0, "lora_rank": 0}
    assert get_key(**neutral, focal_gamma=0.0, gradient_checkpointing=True) == get_key()
    assert get_key(lora_rank=8) != get_key()
