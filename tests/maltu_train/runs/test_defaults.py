"""The default encoder of adaptation, and the default learning rate of fine-tuning."""

import shutil

import pytest

from lightning_modules.bert_classifier import BertClassifierModule
from maltu.files import packaged_configs, read_yaml
from maltu.models.pretrained import DEFAULT_ADAPTATION_ENCODER, DEFAULT_ENCODER
from maltu_train.runs.parser import load_config
from tests.helpers.auto_runs import add_to_hub_cache
from tests.helpers.runs import TWO_STEPS, build_fit_arguments

ENCODER_CONFIGS = sorted((packaged_configs() / "encoders").glob("*.yaml"))


@pytest.mark.parametrize("config_name", ["adapt.yaml", "adapt_written.yaml"])
@pytest.mark.parametrize(
    ("overlays", "expected_encoder"),
    [([], "FacebookAI/xlm-roberta-base"), (["encoders/minilm.yaml"], DEFAULT_ENCODER)],
)
def test_adaptation_takes_xlm_roberta_unless_overlaid(config_name, overlays, expected_encoder):
    arguments = load_config([config_name, *overlays]).model.init_args
    assert (arguments["encoder"], arguments["learning_rate"]) == (expected_encoder, 5e-5)


@pytest.mark.parametrize("config_path", ENCODER_CONFIGS, ids=lambda path: path.stem)
def test_encoder_has_the_same_rate_by_name_as_by_config(config_path):
    arguments = read_yaml(config_path)["model"]["init_args"]
    expected_rate = BertClassifierModule(**arguments).learning_rate
    assert BertClassifierModule(arguments["encoder"]).hparams["learning_rate"] == expected_rate


@pytest.mark.parametrize(
    ("arguments", "expected_rate"),
    [
        ({}, 1e-4),
        ({"encoder": "someone/unlisted"}, 1e-4),
        ({"encoder": "xlm-roberta-base@main"}, 5e-5),
        ({"encoder": "xlm-roberta-base", "learning_rate": 1e-4}, 1e-4),
        ({"encoder": "xlm-roberta-base", "learning_rate": 0}, 0),
    ],
)
def test_learning_rate_of_a_hub_name(arguments, expected_rate):
    assert BertClassifierModule(**arguments).learning_rate == expected_rate


@pytest.mark.slow
def test_copy_of_a_twice_adapted_encoder_is_fine_tuned_at_its_originals_rate(
    cli, tmp_path, tiny_bert, monkeypatch
):
    add_to_hub_cache(tmp_path / "hub", DEFAULT_ADAPTATION_ENCODER, tiny_bert)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.chdir(tmp_path)
    cli(*build_fit_arguments("adapt.yaml", "once", TWO_STEPS))
    cli(*build_fit_arguments("adapt.yaml", "twice", TWO_STEPS, "--model.encoder=once"))
    shutil.copytree("twice/model", "copy")
    flags = [TWO_STEPS, "--model.encoder=copy", "--model.floor=false"]
    command = build_fit_arguments("finetune.yaml", "classifier", *flags)
    assert cli(*command).code == 0
    settings = read_yaml(tmp_path / "classifier/config.yaml")
    assert settings["model"]["init_args"]["learning_rate"] == 5e-5
    assert "already finished" in cli(*command, "--model.learning_rate=5e-5").err
    assert cli(*command, "--model.learning_rate=1e-4").refused("was 5e-05, now 0.0001")
