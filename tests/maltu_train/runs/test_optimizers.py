"""`--optimizer` and `--lr_scheduler`, in LightningCLI's syntax."""

from unittest.mock import Mock, patch

import pytest
import torch
import yaml
from lightning.pytorch.callbacks import LambdaCallback

import maltu_train
from maltu import MaltuError
from maltu_train.runs import optimizers
from maltu_train.runs.parser import load_config
from maltu_train.studies.config import read_study_config
from maltu_train.sweeps.config import SweepConfig
from tests.helpers.cuda_graph_emulation import emulate_cuda_graphs
from tests.helpers.runs import (
    INTERRUPT,
    assert_resumes_exactly,
    build_adapt_arguments,
    build_finetune_arguments,
    build_short_run_settings,
    read_metrics,
    read_weights,
)

SGD_FLAGS = ["--optimizer=SGD", "--optimizer.lr=0.1", "--optimizer.momentum=0.9"]
STEP_FLAGS = ["--lr_scheduler=StepLR", "--lr_scheduler.step_size=1", "--lr_scheduler.gamma=0.5"]
ONE_CYCLE_FLAGS = [
    "--lr_scheduler=OneCycleLR",
    "--lr_scheduler.max_lr=0.01",
    "--lr_scheduler.total_steps=2",
]
# No loss beats this threshold, so the rate halves after each epoch but the first.
PLATEAU_ARGUMENTS = {"patience": 0, "factor": 0.5, "threshold": 0.99}


def test_every_syntax_gives_the_same_config(tmp_path):
    section = {"class_path": "torch.optim.SGD", "init_args": {"lr": 1e-5}}
    (tmp_path / "sgd.yaml").write_text(yaml.safe_dump({"optimizer": section}))
    sweep_content = {
        "method": "grid",
        "metric": {"name": "validation_loss"},
        "command": ["fit", "--config=finetune.yaml", "--optimizer.lr=1e-5", "${args}"],
        "parameters": {"optimizer": {"values": ["Adam", "SGD"]}},
    }
    configs = [
        load_config(["finetune.yaml", tmp_path / "sgd.yaml"]),
        load_config(["finetune.yaml"], {"optimizer": {"class_path": torch.optim.SGD, "lr": 1e-5}}),
        # As a W&B agent passes its parameters.
        load_config(
            ["finetune.yaml"],
            arguments=["--optimizer.lr=1e-05", "--lr_scheduler=None", "--optimizer=SGD"],
        ),
        SweepConfig(sweep_content, [], {}).build_run_config({"optimizer": 1}, tmp_path),
    ]
    assert configs[0].optimizer.init_args["lr"] == 1e-5
    assert all(config.optimizer == configs[0].optimizer for config in configs)
    assert not any(config.lr_scheduler for config in configs)
    assert not {"optimizer", "lr_scheduler"} & load_config(["finetune.yaml"]).serialize().keys()


def test_study_settings_take_an_optimizer(tmp_path):
    content = {
        "data": {"train": "sample-emotions"},
        "models": {"sgd": {"settings": {"optimizer": {"class_path": "SGD", "lr": 0.1}}}},
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(content))
    flags = ["--models.sgd.settings.optimizer.momentum=0.5"]
    model = read_study_config(tmp_path / "study.yaml", flags, {}).models["sgd"]
    arguments = load_config(model.configs, model.settings).optimizer.init_args
    assert (arguments["lr"], arguments["momentum"]) == (0.1, 0.5)


@pytest.mark.parametrize(
    ("sections", "expected_class", "expected_rates"),
    [
        ({"optimizer": {"class_path": "SGD", "lr": 0.1}}, torch.optim.SGD, [0.1, 0.1, 0.1]),
        (
            {"lr_scheduler": {"class_path": "StepLR", "step_size": 1, "gamma": 0.5}},
            torch.optim.AdamW,
            [4e-3, 2e-3, 1e-3],
        ),
        (
            {
                "optimizer": {"class_path": "RAdam", "lr": 0.04, "betas": (0.8, 0.9)},
                "lr_scheduler": {"class_path": torch.optim.lr_scheduler.ReduceLROnPlateau}
                | PLATEAU_ARGUMENTS,
            },
            torch.optim.RAdam,
            [0.04, 0.04, 0.02],
        ),
    ],
)
def test_sections_replace_the_modules_settings(
    tmp_path, tiny_bert, sections, expected_class, expected_rates
):
    rates = []

    def record_rate(trainer, module, optimizer):
        assert isinstance(optimizer, expected_class)
        parameters = {weight for group in optimizer.param_groups for weight in group["params"]}
        assert parameters == set(module.trained_weights().values())
        rates.append(optimizer.param_groups[0]["lr"])

    callback = LambdaCallback(on_before_optimizer_step=record_rate)
    settings = build_short_run_settings(tiny_bert, tmp_path, callbacks=[callback])
    maltu_train.fit("finetune.yaml", **settings, **sections)
    # An epoch has two steps.
    assert rates == pytest.approx([rate for rate in expected_rates for _ in range(2)])
    with pytest.raises(MaltuError, match=r"(optimizer|lr_scheduler) was .*, now None"):
        maltu_train.fit("finetune.yaml", **settings)


@pytest.mark.parametrize(
    ("config_name", "flags", "expected_flags"),
    [
        ("finetune.yaml", [*STEP_FLAGS, "--model.layer_decay=0.9"], []),
        ("finetune.yaml", [*ONE_CYCLE_FLAGS, "--model.layer_decay=0.9"], ["--model.layer_decay"]),
        ("finetune.yaml", [*SGD_FLAGS, "--model.learning_rate=1e-4"], []),
        ("finetune.yaml", [*SGD_FLAGS, "--model.learning_rate=1e-3"], ["--model.learning_rate"]),
        ("baseline.yaml", [*SGD_FLAGS, "--model.vector_rate_factor=0"], []),
        (
            "baseline.yaml",
            [*SGD_FLAGS, "--model.vector_rate_factor=2"],
            ["--model.vector_rate_factor"],
        ),
    ],
)
def test_a_replaced_flag_is_reported(config_name, flags, expected_flags):
    config = load_config([config_name], arguments=flags)
    with patch.object(optimizers.logger, "warning") as warn:
        optimizers.override_optimizers(Mock(), Mock(), config)
    assert [call.args[-1] for call in warn.call_args_list] == expected_flags


@pytest.mark.parametrize("fused", [False, True])
def test_gradients_are_clipped_for_another_optimizer(tmp_path, tiny_bert, fused):
    snapshots = []

    def record_weights(trainer, module, *_):
        weights = module.trained_weights().values()
        snapshots.append(torch.nn.utils.parameters_to_vector(weights).detach())

    callback = LambdaCallback(on_train_start=record_weights, on_train_batch_end=record_weights)
    settings = build_short_run_settings(
        tiny_bert, tmp_path, callbacks=[callback], gradient_clip_val=0.01, max_steps=1
    )
    optimizer = {"class_path": "SGD", "lr": 1.0, "fused": fused}
    maltu_train.fit("finetune.yaml", **settings, optimizer=optimizer)
    assert (snapshots[1] - snapshots[0]).norm() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.slow
def test_replayed_step_matches_the_plain_one_with_another_optimizer(
    cli, tmp_path, tiny_bert, monkeypatch
):
    emulate_cuda_graphs(monkeypatch)
    flags = [*SGD_FLAGS, "--trainer.max_steps=3", "--model.dropout=false", "--model.floor=false"]
    for step in ("plain", "replayed"):
        cli(
            *build_finetune_arguments(
                tiny_bert, tmp_path / step, *flags, f"--model.gpu_step={step}"
            )
        )
    assert read_metrics(tmp_path / "replayed")["gpu_step"] == "replayed"
    actual, expected = read_weights(tmp_path / "replayed"), read_weights(tmp_path / "plain")
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build_arguments", "flags"),
    [
        (build_adapt_arguments, STEP_FLAGS),
        (
            build_finetune_arguments,
            [
                *SGD_FLAGS,
                "--lr_scheduler=ReduceLROnPlateau",
                "--lr_scheduler.monitor=validation_loss",
                *(f"--lr_scheduler.{name}={value}" for name, value in PLATEAU_ARGUMENTS.items()),
            ],
        ),
    ],
)
def test_resuming_mid_epoch_is_exact(cli, tmp_path, tiny_bert, monkeypatch, build_arguments, flags):
    def run_fit(directory):
        return cli(*build_arguments(tiny_bert, directory, INTERRUPT, *budget_flags, *flags))

    budget_flags = ["--trainer.max_epochs=3", "--trainer.limit_train_batches=2"]
    assert_resumes_exactly(run_fit, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--optimizer=Nope"], "--optimizer takes a class"),
        (["--optimizer=SparseAdam"], "needs sparse gradients"),
        (["--optimizer.lr=0.1"], "--optimizer.lr needs --optimizer CLASS"),
        ([*ONE_CYCLE_FLAGS, "--trainer.max_epochs=3"], "at least the run's 3 epochs"),
        (["--optimizer=SGD", "--optimizer.lr=-1"], "Invalid learning rate"),
        (["--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.monitor=val_loss"], "never logged"),
    ],
)
def test_bad_settings_are_refused_before_training(
    cli, tmp_path, tiny_bert, flags, expected_message
):
    result = cli(*build_finetune_arguments(tiny_bert, tmp_path / "run", *flags))
    assert result.refused(expected_message)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "expected_flag"),
    [
        (["--optimizer=SGD", "--optimizer.lr=1e30"], "--optimizer.lr"),
        ([*SGD_FLAGS, *ONE_CYCLE_FLAGS, "--lr_scheduler.max_lr=1e30"], "--lr_scheduler.max_lr"),
        ([*STEP_FLAGS, "--model.learning_rate=1e30"], "--model.learning_rate"),
    ],
)
def test_divergence_advice_names_the_flag_that_sets_the_rate(
    cli, tmp_path, tiny_bert, flags, expected_flag
):
    budget_flags = ["--trainer.max_epochs=1", "--model.floor=false"]
    result = cli(*build_finetune_arguments(tiny_bert, tmp_path, *budget_flags, *flags))
    assert result.refused(f"Try a lower {expected_flag},"), result.err


def test_collapse_advice_names_the_optimizers_rate(cli, tmp_path, tiny_bert):
    flags = ["--optimizer=Adam", "--optimizer.lr=5", "--trainer.max_epochs=1"]
    result = cli(*build_finetune_arguments(tiny_bert, tmp_path, *flags, "--model.floor=false"))
    assert "Train again with a lower --optimizer.lr or" in result.out
