"""Builders of command lines for tiny runs, and readers of their output files."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import torch
from safetensors.torch import load_file

from maltu.files import packaged_configs
from maltu.split_files import get_split_path, read_split_file

ROOT = Path(__file__).parents[2]
TRAIN_COMMAND = [sys.executable, str(ROOT / "train.py")]
SAMPLE = packaged_configs() / "sample"
TWO_DEVICES = ["--trainer.devices=2", "--trainer.strategy=ddp"]
TWO_STEPS = "--trainer.max_steps=2"
INTERRUPT = "--trainer.callbacks=tests.helpers.probes.Interrupt"


def build_fit_arguments(config, run_directory, *flags):
    cpu_flags = ["--trainer.accelerator=cpu", "--trainer.precision=32-true"]
    return [
        "fit",
        "--config",
        config,
        f"--output_dir={run_directory}",
        *cpu_flags,
        *map(str, flags),
    ]


def build_finetune_arguments(encoder, run_directory, *flags):
    model_flags = [f"--model.encoder={encoder}", "--model.learning_rate=3e-3"]
    return build_fit_arguments("finetune.yaml", run_directory, *model_flags, *flags)


def build_adapt_arguments(encoder, run_directory, *flags):
    model_flags = [f"--model.encoder={encoder}", "--model.learning_rate=1e-3"]
    return build_fit_arguments("adapt.yaml", run_directory, *model_flags, *flags)


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text(encoding="utf-8"))


def read_weights(run_directory):
    return load_file(run_directory / "model" / "model.safetensors")


def read_saved_split(run_directory, split):
    return read_split_file(get_split_path(run_directory, split))


def read_sample_emotions():
    return pl.read_csv(SAMPLE / "emotions.tsv", separator="\t")


def launch_command(*arguments, **environment):
    """Run `train.py` with `arguments` in a subprocess, with extra `environment` variables."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    return subprocess.run(
        [*TRAIN_COMMAND, *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=200,
    )


def assert_same_run(resumed, uninterrupted):
    """Assert that the run in `resumed` has the weights and metrics of `uninterrupted`."""
    torch.testing.assert_close(read_weights(resumed), read_weights(uninterrupted), atol=0, rtol=0)
    actual, expected = read_metrics(resumed), read_metrics(uninterrupted)
    assert actual.pop("resumed_from_step") > 0
    for timing in ("train_seconds", "tokens_per_second"):
        del actual[timing], expected[timing]
    assert actual == expected


def assert_resumes_exactly(run_fit, directory, monkeypatch):
    """Assert that `run_fit`, with the flag `INTERRUPT`, resumes exactly after its third batch."""
    assert run_fit(directory / "unbroken").code == 0
    monkeypatch.setenv("INTERRUPT", "SIGTERM:3")
    exit_codes = [run_fit(directory / "resumed").code for _ in range(2)]
    assert exit_codes == [128 + signal.SIGTERM, 0]
    assert_same_run(directory / "resumed", directory / "unbroken")


def build_short_run_settings(encoder, run_directory, **trainer):
    """Return the settings of `maltu_train.fit` for three epochs of two steps."""
    hardware = {"accelerator": "cpu", "precision": "32-true"}
    return {
        "model": {"encoder": encoder, "learning_rate": 4e-3, "floor": False},
        "trainer": hardware | {"max_epochs": 3, "limit_train_batches": 2} | trainer,
        "output_dir": run_directory,
    }
