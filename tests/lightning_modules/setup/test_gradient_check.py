"""A run trains every trainable parameter, including a user's adapters, or else it stops."""

import numpy as np
import peft
import pytest
import torch
from lightning import Callback

import maltu
import maltu_train
from lightning_modules.bert_classifier import BertClassifierModule
from maltu.errors import MaltuError
from tests.helpers.encoders import make_encoder
from tests.helpers.plain_trainer import fit_briefly
from tests.helpers.runs import read_saved_split


def inject_adapters(network, **settings):
    config = peft.LoraConfig(target_modules=["query", "value", "classifier"], **settings)
    peft.inject_adapter_in_model(config, network.transformer)


class AfterFirstStep(Callback):
    def __init__(self, modify):
        self.modify = modify

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_index):
        if batch_index == 0:
            self.modify(module.network)


class DoraModule(BertClassifierModule):
    def configure_network(self):
        network = super().configure_network()
        inject_adapters(network, use_dora=True)
        return network


@pytest.mark.slow
def test_a_users_adapters_are_trained_calibrated_and_saved(tmp_path, tiny_bert):
    settings = {"encoder": tiny_bert, "learning_rate": 0.01, "floor": False}
    maltu_train.fit(
        "finetune.yaml",
        model={"class_path": DoraModule, **settings},
        trainer={"max_steps": 4, "accelerator": "cpu", "precision": "32-true"},
        output_dir=tmp_path,
    )
    [checkpoint] = tmp_path.rglob("best.ckpt")
    state = torch.load(checkpoint)["state_dict"]
    assert all(weight.any() for name, weight in state.items() if "lora_B" in name)
    texts = read_saved_split(tmp_path, "test")["text"]
    probabilities = maltu.load(tmp_path, precision="fp32").predict_probabilities(texts)[0]
    np.testing.assert_allclose(
        probabilities, np.load(tmp_path / "predictions.npz")["test"], atol=1e-4
    )


def test_a_parameter_without_a_gradient_stops_the_run(tiny_bert):
    def detach_first_layer(network):
        network.get_layers()[0].register_forward_hook(lambda _, inputs, output: output.detach())

    with pytest.raises(MaltuError, match=r"embeddings\S+ and \d+ more got no gradient in step 2"):
        fit_briefly(BertClassifierModule(tiny_bert), AfterFirstStep(detach_first_layer))


def test_adapters_that_miss_the_optimiser_stop_the_run(tiny_bert):
    with pytest.raises(MaltuError, match=r"lora_A\S+ and \d+ more would not be updated"):
        fit_briefly(BertClassifierModule(tiny_bert), AfterFirstStep(inject_adapters))


def test_a_pooler_that_the_architecture_never_uses_is_allowed(tmp_path):
    encoder = make_encoder(tmp_path, "big_bird", attention_type="original_full")
    module = BertClassifierModule(encoder)
    fit_briefly(module)
    assert module.network.find_unused_parameters() == {
        *module.network.transformer.bert.pooler.parameters()
    }


def test_a_skipped_batch_is_allowed(tiny_bert):
    class SkippingModule(BertClassifierModule):
        def training_step(self, batch, batch_index):
            return super().training_step(batch, batch_index) if batch_index else None

    with pytest.warns(UserWarning, match="returned `None`"):
        trainer = fit_briefly(SkippingModule(tiny_bert))
    assert trainer.global_step == 2
