"""`fit`: starts or resumes a run."""

import logging
import signal
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer, seed_everything

from lightning_modules.base import TextModule
from lightning_modules.callbacks.checkpoints import PreemptionCheckpoint
from lightning_modules.callbacks.finalizers import AdaptationFinalizer, ClassifierFinalizer
from lightning_modules.callbacks.history import MetricHistory
from lightning_modules.callbacks.time_budget import TimeBudget
from lightning_modules.callbacks.training_monitor import TrainingMonitor
from lightning_modules.classification import ClassifierModule
from lightning_modules.optim.frozen_outputs import share_frozen_outputs
from maltu.errors import Advice, Flag, Message, require
from maltu_train import migrations
from maltu_train.runs.budget import apply_least_steps
from maltu_train.runs.callbacks.recorder import RunRecorder
from maltu_train.runs.callbacks.tracking import WandbTracking, is_stopped_trial, is_wandb_agent_run
from maltu_train.runs.callbacks.user_callbacks import direct_checkpoints, isolate_fold_callbacks
from maltu_train.runs.checkpoint_io import AtomicCheckpointIO
from maltu_train.runs.config import RunConfig
from maltu_train.runs.directory import RunDirectory, RunResult
from maltu_train.runs.folds import FoldTrainer
from maltu_train.runs.identity import RunIdentity
from maltu_train.runs.optimizers import override_optimizers
from maltu_train.runs.parser import load_config
from maltu_train.runs.prediction import write_run_predictions
from maltu_train.runs.trainer import (
    build_trainer,
    get_budget_minutes,
    resolve_max_epochs,
    translate_lightning_errors,
)

logger = logging.getLogger("maltu")


def fit(*configs: str | Path, **settings: Any) -> RunResult:
    """Adapt an encoder or train a classifier, as `maltu fit` does. The same call resumes.

    Args:
        configs: Shipped or local config files, merged from left to right.
        settings: The flags as keywords: `model={"encoder": name}`, `data={"train": frame}`,
            `trainer={"max_epochs": 2}`, `output_dir="runs/emotion"` and so on.
    """
    return execute_run(load_config(configs, settings))


def execute_run(
    config: RunConfig, keep_all_rows: bool = False, inherit_read_options: bool = True
) -> RunResult:
    """Start or resume a run. If it has already finished, return its result without training.

    Args:
        config: The run's settings.
        keep_all_rows: Use the given splits verbatim, because they are already free of leakage.
        inherit_read_options: Whether a parent classifier's label map applies to the data.
    """
    try:
        with translate_lightning_errors():
            config = inherit_parent_splits(config)
            return RunResult(_train_run(config, keep_all_rows, inherit_read_options).path)
    except SystemExit as exit_request:
        if is_stopped_trial(exit_request):
            raise SystemExit(0) from None
        if exit_request.code == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise


def resolve_run(
    config: RunConfig, keep_all_rows: bool = False, inherit_read_options: bool = True
) -> tuple[RunDirectory, Any, RunIdentity]:
    """Return the directory, the loaded DataModule and the identity of a run.

    Args:
        config: The run's settings.
        keep_all_rows, inherit_read_options: See `execute_run`.
    """

    def load_data(run_path: Path | None) -> tuple[Any, RunIdentity]:
        # The module's parent models are part of the identity.
        module = migrations.migrate_run_defaults(config, run_path).model.instantiate()
        data = config.data.instantiate()
        if keep_all_rows:
            data.use_splits_verbatim()
        migrations.migrate_data_module(data, run_path)
        data.inherits_read_options = inherit_read_options
        data.inherit_read_options(module.get_parent_models())
        data.setup("fit")
        data.inherit_from_parents(module.get_parent_models())
        input_hashes = data.get_fingerprints() | module.compute_fingerprints()
        settings = _resolve_config(config, data, run_path).serialize()
        return data, RunIdentity(settings, input_hashes, config.get_defaults())

    return RunDirectory.choose(config.output_dir, config.model.cls.kind, load_data)


def _resolve_config(config: RunConfig, data: Any, run_path: Path | None) -> RunConfig:
    """Return `config` with its learning rate and its epochs, for a run on `data` in `run_path`."""
    config = migrations.migrate_run_defaults(config, run_path).resolve_learning_rate()
    config = migrations.migrate_run_config(config, run_path)
    if config.least_steps is None:
        return config
    return apply_least_steps(config, len(data.get_input_texts("train")))


def _train_run(
    config: RunConfig, keep_all_rows: bool = False, inherit_read_options: bool = True
) -> RunDirectory:
    """Train the run unless it has finished, and label its `data.predict` file if it has one."""
    trainer = build_trainer(config)
    if not trainer.is_global_zero:
        logger.setLevel(logging.ERROR)
    directory, data, identity = resolve_run(config, keep_all_rows, inherit_read_options)
    directory.check_compatible(identity)
    # Read before training, so that a bad file costs no time.
    has_prediction_file = getattr(data, "predict", None) and not config.is_fold
    prediction_inputs = data.prediction_inputs if has_prediction_file else None
    if directory.is_finished:
        directory.check_finished_models()
        logger.info("This run has already finished.")
        if is_wandb_agent_run() and trainer.is_global_zero and not config.is_fold:
            _build_wandb_tracking(config, directory, MetricHistory()).log_finished_run()
    else:
        _train_models(config, trainer, data, directory, identity)
    if prediction_inputs and trainer.is_global_zero:
        write_run_predictions(directory, prediction_inputs)
    return directory


def _train_models(
    config: RunConfig, trainer: Trainer, data: Any, directory: RunDirectory, identity: RunIdentity
) -> None:
    """Train the run's cross-validation folds, if it has any, and then its own model."""
    config = _resolve_config(config, data, directory.path)
    module = config.model.instantiate()
    trainer.fit_loop.max_epochs = resolve_max_epochs(config)
    trainer.check_val_every_n_epoch = config.trainer["check_val_every_n_epoch"]
    # The flag also applies to a run that starts from another run's checkpoint.
    module.seed_override = config.seed_everything
    migrations.migrate_lightning_module(module, directory.path)
    trainer.strategy.checkpoint_io = AtomicCheckpointIO(directory)
    if config.is_fold:
        isolate_fold_callbacks(trainer)
    override_optimizers(module, trainer, config)
    _add_run_callbacks(trainer, module, config, directory, identity)
    has_checkpoint = directory.last_checkpoint.is_file()
    checkpoint_path = directory.last_checkpoint if has_checkpoint else config.ckpt_path
    with share_frozen_outputs() if config.fold_count else nullcontext():
        # The folds run first, so a run that has started has finished them.
        if not directory.is_started:
            _train_folds(config, directory, trainer.is_global_zero)
        seed_everything(config.seed_everything, workers=True, verbose=False)
        with direct_checkpoints(trainer, directory):
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint_path)


def _train_folds(config: RunConfig, directory: RunDirectory, is_global_zero: bool) -> None:
    """Train each fold as a run under `directory`."""

    def train_model(fold_index: int, fold_run: RunDirectory) -> None:
        overrides = {
            "data.fold": fold_index,
            "output_dir": str(fold_run.path),
            "minutes": _get_minutes_per_model(config),
            "trainer.max_time": None,
        }
        _train_run(config.with_overrides(overrides))

    fold_trainer = FoldTrainer(
        directory, config.fold_count, train_model, is_global_zero, config.fold_ensemble
    )
    fold_trainer.train_folds(range(config.fold_count))


def _get_minutes_per_model(config: RunConfig) -> float | None:
    """Divide the time budget, if any, equally among the folds and the final model."""
    minutes = get_budget_minutes(config)
    return minutes and minutes / (config.fold_count + 1)


def _add_run_callbacks(
    trainer: Trainer,
    module: TextModule,
    config: RunConfig,
    directory: RunDirectory,
    identity: RunIdentity,
) -> None:
    """Add the callbacks that make `trainer.fit` a run, around the user's own."""
    history = MetricHistory()
    is_classifier = isinstance(module, ClassifierModule)
    finalizer = ClassifierFinalizer(history) if is_classifier else AdaptationFinalizer(history)
    monitor = TrainingMonitor(config.trainer["enable_progress_bar"] is not False, history)
    # The first two precede the user's callbacks, so that a checkpoint which one of those saves
    # after a validation includes that validation.
    callbacks: list[Callback] = [history, finalizer, *trainer.callbacks]  # type: ignore[attr-defined]
    minutes = _get_minutes_per_model(config)
    if minutes:
        max_steps = None
        if directory.is_started:
            max_steps = directory.read_settings()["trainer"]["max_steps"]
        callbacks.append(TimeBudget(minutes, max_steps))
    callbacks += [
        PreemptionCheckpoint(directory.last_checkpoint, config.checkpoint_minutes),
        monitor,
        RunRecorder(directory, config, identity, monitor, finalizer),
    ]
    if (config.wandb or is_wandb_agent_run()) and not config.is_fold:
        callbacks.append(_build_wandb_tracking(config, directory, history))
    trainer.callbacks = callbacks  # type: ignore[attr-defined]


def _build_wandb_tracking(
    config: RunConfig, directory: RunDirectory, history: MetricHistory
) -> WandbTracking:
    return WandbTracking(directory, config.wandb_project, config.wandb_upload, history)


def inherit_parent_splits(config: RunConfig) -> RunConfig:
    """Return `config` with `data.splits_from` set to the run of its parent model, if it has one.

    This prevents leakage: the parent's training rows must not become test rows.
    """
    flags = config.to_flags()
    if "data.splits_from" not in flags or flags["data.splits_from"]:
        return config
    candidates = [RunDirectory.from_checkpoint(config.ckpt_path)]
    for flag in ("model.encoder", "model.vectors", "data.teacher"):
        candidates.append(RunDirectory.from_model(flags.get(flag)))
    output_directory = Path(config.output_dir or "").expanduser().resolve()
    parent_runs = [
        run
        for run in candidates
        if run and run.splits.is_dir() and run.path.resolve() != output_directory
    ]
    if not parent_runs:
        return config
    require(
        len({run.read_input_hashes()["data.train"] for run in parent_runs}) == 1,
        Message(
            f"{' and '.join(str(run.path) for run in parent_runs)} were trained on different rows",
            Advice(
                "; give ",
                Flag("data.splits_from"),
                " a run whose held-out rows none of them was trained on",
            ),
        ),
    )
    return config.with_overrides({"data.splits_from": str(parent_runs[0].path)})
