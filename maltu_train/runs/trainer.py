"""Builds a run's Trainer, and translates Lightning's errors into one-line messages."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pkgutil import resolve_name
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint, Timer
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from lightning_modules.hardware.cluster import is_slurm_job, select_slurm_environment
from lightning_modules.hardware.precision import select_precision
from lightning_modules.hardware.strategies import require_unsharded_strategy
from lightning_modules.setup.weight_averaging import AVERAGING_CALLBACKS
from maltu.errors import Advice, Flag, MaltuError, Message, require
from maltu_train.runs.checkpoint_io import AtomicCheckpointIO
from maltu_train.runs.config import RunConfig

TRAINER_DEFAULTS = {
    "gradient_clip_val": 1.0,
    "logger": False,
    "num_sanity_val_steps": 0,
    # Maltu's own callbacks and sampler do these jobs.
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "use_distributed_sampler": False,
}

# Patterns of the warnings that do not apply to a run. All others are shown.
IGNORED_WARNINGS = (
    # Lightning calls a deprecated function of torch.
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    # `RunCLI` is given the command line without the command's name and its `--config` options.
    r"LightningCLI's args parameter is intended",
    # The sampler resumes at the exact batch from the Trainer's progress, with no state of its own.
    r"You're resuming from a checkpoint that ended before the epoch ended",
    # Scoring a checkpoint does not need the state of the callbacks that trained it.
    r"Be aware that when using `ckpt_path`.*'Monitor'",
    # A resumed run finds the files of its own `ModelCheckpoint`.
    r"Checkpoint directory .*model_checkpoint exists and is not empty",
    # SWA replaces the per-step schedule with its own once it starts.
    r"SWA is currently only supported every epoch",
    # `TrainingMonitor` shortens its logging interval in a short run.
    r"The number of training batches .* is smaller than the logging interval",
    # A rank that got only dummy batches has no loss to add, but must join the reduction.
    r"The ``compute`` method of metric MeanMetric was called before",
    # Maltu's `configure_model` builds the network but does not shard it.
    r"You're using the WeightAveraging callback with a model that overrides",
    # One node needs no srun, and `select_slurm_environment` rejects a mismatched launch.
    r"The `srun` command is available on your system but is not used",
    # The accelerator defaults to `auto`, so a run on the CPU is the user's explicit choice.
    r"GPU available but not used",
)


def get_budget_minutes(config: RunConfig) -> float | None:
    """Return the time budget of `config` in minutes, or None if it has none.

    `trainer.max_time` counts as `minutes`: Lightning would stop before the schedule's end.
    """
    minutes, max_time = config.minutes, config.trainer["max_time"]
    if max_time is not None:
        minutes = (Timer(max_time).time_remaining() or 0) / 60
    require(minutes is None or minutes > 0, "--minutes must be above zero")
    return minutes


def build_trainer(config: RunConfig) -> Trainer:
    """Return the Trainer for `config`, after checks that Lightning makes late or not at all."""
    settings = config.trainer
    max_epochs = resolve_max_epochs(config)
    for name in ("accumulate_grad_batches", "log_every_n_steps"):
        require(
            settings[name] is None or settings[name] > 0,
            Message(Flag(f"trainer.{name}"), " must be at least 1"),
        )
    # Before instantiation, which may fail for another reason, such as a missing package.
    strategy = settings["strategy"]
    if isinstance(strategy, dict):
        require_unsharded_strategy(resolve_name(strategy["class_path"]))
    else:
        require_unsharded_strategy(strategy if isinstance(strategy, str) else type(strategy))
    arguments: dict[str, Any] = settings | _instantiate_class_specs(settings)
    callbacks = arguments["callbacks"]
    callbacks = callbacks if isinstance(callbacks, list) else [callbacks] if callbacks else []
    # The Trainer appends to its list. An averaging callback overwrites its own arguments, and would
    # carry its progress into the next run that is given the same object.
    callbacks = [
        deepcopy(callback) if isinstance(callback, AVERAGING_CALLBACKS) else callback
        for callback in callbacks
    ]
    if any(isinstance(callback, Checkpoint) for callback in callbacks):
        arguments["enable_checkpointing"] = True
    arguments |= {
        "callbacks": callbacks,
        "max_epochs": max_epochs,
        "precision": settings["precision"] or select_precision(settings["accelerator"]),
        # `TimeBudget` and `TrainingMonitor` replace these.
        "max_time": None,
        "enable_progress_bar": False,
    }
    try:
        if is_slurm_job() and not settings["plugins"]:
            # Only a Trainer can resolve `devices="auto"` to a count.
            hardware = {name: arguments[name] for name in ("accelerator", "devices", "num_nodes")}
            probe = Trainer(**hardware, plugins=LightningEnvironment(), logger=False)
            arguments["plugins"] = select_slurm_environment(probe.num_devices, probe.num_nodes)
        trainer = Trainer(**arguments)
        cluster_environment = getattr(trainer.strategy, "cluster_environment", None)
        if cluster_environment:
            cluster_environment.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (ValueError, RuntimeError) as error:
        raise MaltuError(str(error)) from error
    trainer.strategy.checkpoint_io = AtomicCheckpointIO()
    return trainer


def resolve_max_epochs(config: RunConfig) -> int:
    """Return the epoch limit, -1 for none, and require that the run has a positive budget."""
    minutes = get_budget_minutes(config)
    max_epochs, max_steps = config.trainer["max_epochs"], config.trainer["max_steps"]
    if max_epochs is None:
        max_epochs = -1 if minutes or max_steps >= 0 else config.model.cls.default_epochs
    require(
        0 not in (max_epochs, max_steps, config.trainer["limit_train_batches"])
        and (minutes or max(max_epochs, max_steps) > 0),
        Message(
            "the budget must be above zero: ",
            Advice(Flag("trainer.max_epochs"), ", ", Flag("trainer.max_steps"), " or "),
            Flag("minutes"),
        ),
    )
    return max_epochs


def _instantiate_class_specs(settings: dict[str, Any]) -> dict[str, Any]:
    """Instantiate the callbacks, loggers and plugins that `settings` names by `class_path`."""
    specs = {name: value for name, value in settings.items() if "'class_path'" in repr(value)}
    if not specs:
        return {}
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_lightning_class_args(Trainer, "trainer")
    parsed = parser.parse_object({"trainer": deepcopy(specs)})
    instances = parser.instantiate(parsed).trainer
    return {name: instances[name] for name in specs}


@contextmanager
def translate_lightning_errors() -> Iterator[None]:
    """Raise Lightning's configuration and memory errors as `MaltuError`.

    Also hides Lightning's INFO logs and, unless Python was given `-W`, `IGNORED_WARNINGS`.
    """
    with warnings.catch_warnings(), ExitStack() as stack:
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        if not sys.warnoptions:
            for pattern in IGNORED_WARNINGS:
                warnings.filterwarnings("ignore", message=pattern)
        try:
            yield
        except (MisconfigurationException, ValueError) as error:
            # Lightning reports this one bad setting as a plain ValueError, once training starts.
            if isinstance(error, ValueError) and "val_check_interval" not in str(error):
                raise
            raise MaltuError(" ".join(str(error).split())) from error
        except torch.OutOfMemoryError as error:
            advice = Advice(
                "; lower ",
                Flag("data.batch_size"),
                ", and raise ",
                Flag("trainer.accumulate_grad_batches"),
                " by as much to train the same way",
            )
            raise MaltuError(Message("the device is out of memory", advice)) from error
        except SIGTERMException:
            # Lightning would exit with 0, which a job scheduler would take for a finished run.
            sys.exit(128 + signal.SIGTERM)
