"""Whole runs under `CudaGraphStep`: selecting a step, resuming, DDP and falling back."""

import logging
import os
import socket
import subprocess

import pytest
import torch
from lightning import Callback, Trainer

from datamodules.emotion import EmotionDataModule
from lightning_modules.bert_classifier import BertClassifierModule
from lightning_modules.cuda_graphs import (
    callback,
    graphed_loss,
    selection,
    static_loss,
    verification,
)
from lightning_modules.cuda_graphs.static_loss import _apply_layer
from tests.helpers.cuda_graph_emulation import emulate_cuda_graphs
from tests.helpers.encoders import make_encoder
from tests.helpers.graph_inputs import DROPOUT
from tests.helpers.runs import (
    INTERRUPT,
    TRAIN_COMMAND,
    assert_same_run,
    build_adapt_arguments,
    build_finetune_arguments,
    read_metrics,
    read_weights,
)

pytestmark = pytest.mark.slow

ARGUMENT_BUILDERS = {"finetune": build_finetune_arguments, "adapt": build_adapt_arguments}


def build_device_flags(device):
    return [f"--trainer.accelerator={device}", "--trainer.devices=1"]


@pytest.mark.parametrize(
    ("step", "task", "precision"),
    [
        ("plain", "finetune", "bf16-mixed"),
        ("replayed", "finetune", "32-true"),
        ("replayed", "finetune", "16-mixed"),
        ("replayed", "adapt", "bf16-mixed"),
        ("compiled", "adapt", "16-mixed"),
        ("compiled", "finetune", "bf16-mixed"),
    ],
)
def test_a_stopped_run_resumes_exactly_on_its_step(
    cli, tmp_path, monkeypatch, device, step, task, precision
):
    if device == "cpu" and (step != "replayed" or precision == "16-mixed"):
        pytest.skip("needs a GPU's kernels")
    encoder = make_encoder(tmp_path / "encoder", **DROPOUT)
    flags = [*build_device_flags(device), INTERRUPT, f"--trainer.precision={precision}"]
    flags += ["--trainer.max_epochs=6", "--trainer.accumulate_grad_batches=2"]

    def run_fit(name, *extra_flags):
        return cli(*ARGUMENT_BUILDERS[task](encoder, tmp_path / name, *flags, *extra_flags))

    result = run_fit("uninterrupted", f"--model.gpu_step={step}")
    metrics = read_metrics(tmp_path / "uninterrupted")
    assert metrics.get("gpu_step", "plain") == step, result.err
    losses = [loss for _, loss in metrics["history"]["train_loss"]]
    assert sum(losses[-3:]) < sum(losses[:3])
    monkeypatch.setenv("INTERRUPT", "SIGTERM:23")
    assert run_fit("resumed", f"--model.gpu_step={step}").code == 143
    monkeypatch.delenv("INTERRUPT")
    assert run_fit("resumed").code == 0
    assert_same_run(tmp_path / "resumed", tmp_path / "uninterrupted")


@pytest.mark.parametrize("accumulation", [1, 3])
def test_a_replayed_run_trains_as_a_plain_one_does(cli, tmp_path, tiny_bert, device, accumulation):
    flags = [*build_device_flags(device), "--trainer.max_steps=12"]
    flags += [
        f"--trainer.accumulate_grad_batches={accumulation}",
        "--trainer.gradient_clip_val=0.1",
    ]
    for step in ("plain", "replayed"):
        cli(
            *build_finetune_arguments(
                tiny_bert, tmp_path / step, *flags, f"--model.gpu_step={step}"
            )
        )
    plain, replayed = read_metrics(tmp_path / "plain"), read_metrics(tmp_path / "replayed")
    assert replayed["gpu_step"] == "replayed"
    torch.testing.assert_close(replayed["history"], plain["history"], atol=1e-4, rtol=0)


def test_two_processes_train_as_one_does(cli, tmp_path, tiny_bert, device):
    """They share one device, which only gloo allows."""
    flags = [*build_device_flags(device), "--trainer.max_steps=8"]
    flags += ["--trainer.accumulate_grad_batches=2"]
    cli(*build_finetune_arguments(tiny_bert, tmp_path / "one", *flags))
    flags += ["--trainer.num_nodes=2", "--trainer.strategy=DDPStrategy"]
    flags += ["--trainer.strategy.process_group_backend=gloo", "--model.gpu_step=replayed"]
    if device == "cpu":
        flags += ["--trainer.callbacks=tests.helpers.cuda_graph_emulation.EmulateCudaGraphs"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
    command = [*TRAIN_COMMAND, *build_finetune_arguments(tiny_bert, tmp_path / "two", *flags)]
    nodes = [
        subprocess.Popen(command, env=os.environ | address | {"NODE_RANK": rank}) for rank in "01"
    ]
    assert [node.wait(200) for node in nodes] == [0, 0]
    one, two = read_metrics(tmp_path / "one"), read_metrics(tmp_path / "two")
    assert (one.get("gpu_step", "plain"), two["gpu_step"]) == ("plain", "replayed")
    assert two["device"] == f"2 x {device}"
    torch.testing.assert_close(two["history"], one["history"], atol=1e-4, rtol=0)


def test_minutes_are_timed_on_the_step_in_use(cli, tmp_path, tiny_bert, device, monkeypatch):
    """The step comes from the environment here."""
    monkeypatch.setenv("MALTU_GPU_STEP", "replayed")
    replay_batch, replayed_steps = selection.GraphedStep.__call__, []

    def record_replay(step, batch):
        replayed_steps.append(step.module.global_step)
        return replay_batch(step, batch)

    monkeypatch.setattr(selection.GraphedStep, "__call__", record_replay)
    flags = [*build_device_flags(device), "--minutes=0.02", "--model.frozen_layers=1"]
    assert cli(*build_finetune_arguments(tiny_bert, tmp_path, *flags)).code == 0
    assert read_metrics(tmp_path)["gpu_step"] == "replayed"
    # The timing's batches come before the first step.
    assert replayed_steps.count(0) > 1


def test_an_unknown_step_is_refused(cli, tmp_path, tiny_bert, monkeypatch):
    assert cli(*build_finetune_arguments(tiny_bert, tmp_path, "--model.gpu_step=fast")).refused(
        "gpu_step"
    )
    monkeypatch.setenv("MALTU_GPU_STEP", "fast")
    assert cli(*build_finetune_arguments(tiny_bert, tmp_path)).refused("MALTU_GPU_STEP", "'fast'")


def test_a_failed_capture_leaves_the_run_unchanged(cli, tmp_path, tiny_bert, monkeypatch):
    flags = ["--trainer.max_steps=3", "--model.gpu_step=replayed"]
    cli(*build_finetune_arguments(tiny_bert, tmp_path / "plain", *flags))
    emulate_cuda_graphs(monkeypatch)
    monkeypatch.delattr(torch.cuda, "graph")
    result = cli(*build_finetune_arguments(tiny_bert, tmp_path / "failed", *flags))
    assert "replayed training step failed" in result.err and "plain one is used" in result.err
    actual, expected = read_weights(tmp_path / "failed"), read_weights(tmp_path / "plain")
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


class StepLog(Callback):
    """Lists the distinct steps that a run trains on, in order."""

    def __init__(self):
        self.steps = []

    def on_train_batch_end(self, trainer, module, *_):
        if module.active_gpu_step not in self.steps:
            self.steps.append(module.active_gpu_step)


@pytest.fixture
def fit_module(tmp_path, monkeypatch, caplog, device):
    """Trains under a plain Trainer, and returns the steps that were used and the warnings."""
    monkeypatch.setattr(callback, "MIN_BATCHES_TO_CAPTURE", 10)
    monkeypatch.setattr(logging.getLogger("maltu"), "handlers", [caplog.handler])

    def run_fit(*callbacks, max_steps=12, module_class=BertClassifierModule, **settings):
        module, step_log = module_class(make_encoder(tmp_path, **DROPOUT), **settings), StepLog()
        trainer = Trainer(
            accelerator=device,
            devices=1,
            precision="bf16-mixed" if device == "cuda" else "32-true",
            max_steps=max_steps,
            gradient_clip_val=1.0,
            callbacks=[step_log, *callbacks],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        trainer.fit(module, datamodule=EmotionDataModule())
        assert trainer.global_step == max_steps and module.graphed_loss is None
        return step_log.steps, caplog.text

    return run_fit


@pytest.mark.parametrize(
    ("max_steps", "pass_seconds", "expected_step"),
    [
        (9, [], "plain"),
        (12, [1, 2], "plain"),
        (12, [2, 1], "replayed"),
        (12, [800, 400, 400, 300], "compiled"),
        (12, [800, 400, 400, 500], "replayed"),
    ],
)
def test_auto_selects_the_fastest_step_that_the_run_repays(
    fit_module, monkeypatch, max_steps, pass_seconds, expected_step
):
    """`pass_seconds` has the timing of the active step, then of a candidate, for each trial."""
    timings = iter(pass_seconds)
    monkeypatch.setattr(verification, "measure_pass_seconds", lambda *_: next(timings))
    monkeypatch.setattr(static_loss, "run_compiled", static_loss.run_eagerly)
    steps, warnings = fit_module(max_steps=max_steps)
    assert steps == [expected_step] and not list(timings)
    assert ("is no faster" in warnings) == (pass_seconds[-2:-1] < pass_seconds[-1:])


def apply_layer_wrongly(layer, states, *arguments):
    return 0.5 * _apply_layer(layer, states, *arguments)


def apply_layer_with_host_read(layer, states, *arguments):
    return _apply_layer(layer, states, *arguments) + 0 * states.sum().item()


@pytest.mark.parametrize(
    ("apply_layer", "expected_warning"),
    [(apply_layer_wrongly, "differs"), (apply_layer_with_host_read, "failed")],
)
def test_the_plain_step_takes_over_and_says_why(
    fit_module, monkeypatch, apply_layer, expected_warning
):
    with monkeypatch.context() as patch:
        patch.setattr(static_loss, "_apply_layer", apply_layer)
        steps, warnings = fit_module(gpu_step="replayed")
    assert steps == ["plain"] and expected_warning in warnings
    assert fit_module(gpu_step="replayed")[0] == ["replayed"]


def test_running_out_of_memory_in_a_capture_ends_only_the_replaying(fit_module, monkeypatch):
    """A change of the dropout rate forces the new capture."""
    run_backward = graphed_loss.CapturedGraphs._run_backward
    calls = []

    def run_out_of_memory_after_warmup(capture):
        calls.append(capture)
        if len(calls) > 1:
            capture.loss.new_empty(2**46)
        run_backward(capture)

    class ForceCapture(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if trainer.global_step == 3:
                module.network.transformer.dropout.p = 0.2
                monkeypatch.setattr(
                    graphed_loss.CapturedGraphs, "_run_backward", run_out_of_memory_after_warmup
                )

    steps, warnings = fit_module(ForceCapture(), gpu_step="replayed")
    assert steps == ["replayed", "plain"] and "memory" in warnings.lower()


def test_a_custom_loss_is_never_captured(fit_module):
    class AnnealedModule(BertClassifierModule):
        def loss(self, logits, targets):
            return super().loss(logits / (1 + self.current_epoch), targets)

    steps, warnings = fit_module(module_class=AnnealedModule, gpu_step="replayed")
    assert steps == ["plain"] and "AnnealedModule.loss" in warnings


def test_lora_and_the_focal_loss_are_replayed(fit_module):
    steps, warnings = fit_module(gpu_step="replayed", lora_rank=2, focal_gamma=2.0)
    assert steps == ["replayed"] and "WARNING" not in warnings


def test_a_forward_that_is_patched_during_training_ends_the_replaying(fit_module):
    calls = []

    class PatchForward(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if trainer.global_step == 3:
                dense = module.network.get_layers()[0].output.dense
                forward = dense.forward
                dense.forward = lambda states: calls.append(1) or forward(states)

    steps, warnings = fit_module(PatchForward(), max_steps=5, gpu_step="replayed")
    assert steps == ["replayed", "plain"] and "patched forward" in warnings and len(calls) == 2
