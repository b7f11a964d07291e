"""Fits the Lightning callbacks in `--trainer.callbacks` to a run, its folds and its scoring."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from lightning import Trainer
from lightning.pytorch.callbacks import (
    EarlyStopping,
    ModelCheckpoint,
    StochasticWeightAveraging,
    WeightAveraging,
)

from maltu.errors import require
from maltu_train.runs.directory import RunDirectory

# These keep the state of one training run, and have no use outside training.
STATEFUL_CALLBACKS = (EarlyStopping, ModelCheckpoint, StochasticWeightAveraging, WeightAveraging)


@contextmanager
def direct_checkpoints(trainer: Trainer, run: RunDirectory) -> Iterator[None]:
    """Make each `ModelCheckpoint` of `trainer` that has no `dirpath` write inside `run`."""
    callbacks = [item for item in trainer.checkpoint_callbacks if isinstance(item, ModelCheckpoint)]
    for callback in callbacks:
        file_names = {callback.filename, callback.save_last and callback.CHECKPOINT_NAME_LAST}
        require(
            Path(callback.dirpath or "") != run.checkpoints.resolve()
            or not file_names & {run.best_checkpoint.stem, run.last_checkpoint.stem},
            f"the run writes its own best.ckpt and last.ckpt in {run.checkpoints}; omit "
            "ModelCheckpoint's dirpath",
        )
    directed_callbacks = [callback for callback in callbacks if callback.dirpath is None]
    for callback in directed_callbacks:
        callback.dirpath = str(run.callback_checkpoints.resolve())
    try:
        yield
    finally:
        # A callback object's arguments are part of the run's identity when the call is repeated.
        for callback in directed_callbacks:
            callback.dirpath = None


def isolate_fold_callbacks(trainer: Trainer) -> None:
    """Give the Trainer of a fold its own stateful callbacks, and no `ModelCheckpoint`."""
    trainer.callbacks = [  # type: ignore[attr-defined]
        deepcopy(callback) if isinstance(callback, STATEFUL_CALLBACKS) else callback
        for callback in trainer.callbacks  # type: ignore[attr-defined]
        if not isinstance(callback, ModelCheckpoint)
    ]


def remove_training_callbacks(trainer: Trainer) -> None:
    """Remove the callbacks that only training uses from `trainer`, which scores a checkpoint."""
    trainer.callbacks = [  # type: ignore[attr-defined]
        callback
        for callback in trainer.callbacks  # type: ignore[attr-defined]
        if not isinstance(callback, STATEFUL_CALLBACKS)
    ]
