"""Trains the cross-validation folds of a `fit` or `auto` run, each in its own directory."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from maltu.files import remove_path
from maltu_train.estimators.cross_validation import cross_validate
from maltu_train.runs.directory import RunDirectory
from maltu_train.scheduler import free_memory

logger = logging.getLogger("maltu")


@dataclass(frozen=True)
class FoldTrainer:
    """Trains a run's folds, and keeps their predictions but not their weights.

    Attributes:
        run: The run that contains the folds' directories.
        fold_count: The number of folds.
        train_model: Trains and scores one fold, given its index and its directory.
        is_global_zero: False in the other processes of a distributed run, which delete nothing.
        keep_models: Keep each fold's model directory too, for an ensemble.
    """

    run: RunDirectory
    fold_count: int
    train_model: Callable[[int, RunDirectory], object]
    is_global_zero: bool = True
    keep_models: bool = False

    def train_folds(self, fold_indices: Iterable[int]) -> None:
        """Train the folds in `fold_indices`, one after another."""
        cross_validate(self.train_fold, fold_indices)

    def train_fold(self, fold_index: int) -> None:
        """Train the fold `fold_index`. A worker process can call this directly."""
        logger.info("\nFold %d of %d", fold_index + 1, self.fold_count)
        fold_run = self.run.get_fold_directory(fold_index)
        self.train_model(fold_index, fold_run)
        free_memory()
        if self.is_global_zero and self.keep_models:
            remove_path(fold_run.checkpoints)
        elif self.is_global_zero:
            fold_run.delete_weights()
