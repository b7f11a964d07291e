"""Writes a run's directory: its settings when training starts, and its results when it ends."""

import logging
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from lightning import Callback, Trainer

from datamodules.drop_reasons import serialize_test_drop_counts
from lightning_modules.callbacks.checkpoints import require_finite_weights
from lightning_modules.callbacks.finalizers import AdaptationFinalizer, ClassifierFinalizer
from lightning_modules.callbacks.training_monitor import TrainingMonitor
from maltu.errors import MaltuError, require
from maltu.files import lock_directory, remove_path, write_atomically, write_json
from maltu.hub import get_encoder_commit
from maltu.models.verification import verify_model_loads
from maltu_train.estimators.baseline import (
    compute_baseline_learning_curve,
    predict_baseline_decisions,
)
from maltu_train.runs.config import RunConfig
from maltu_train.runs.directory import RunDirectory
from maltu_train.runs.fold_ensemble import finalize_fold_ensemble
from maltu_train.runs.identity import RunIdentity
from maltu_train.runs.results import finalize_run
from maltu_train.settings import Settings, flatten_settings

logger = logging.getLogger("maltu")


class RunRecorder(Callback):
    """Writes the run's directory from rank zero, once the data and the encoder have loaded.

    Args:
        run_directory: The directory to write, which is locked during training.
        config: The run's settings.
        identity: The run's identity, which an existing directory must match.
        monitor: The source of the throughput and the curves.
        finalizer: Produces and scores the final weights.
    """

    def __init__(
        self,
        run_directory: RunDirectory,
        config: RunConfig,
        identity: RunIdentity,
        monitor: TrainingMonitor,
        finalizer: AdaptationFinalizer | ClassifierFinalizer,
    ) -> None:
        self.run_directory = run_directory
        self.config = config
        self.identity = identity
        self.monitor = monitor
        self.finalizer = finalizer
        self.start_step = 0
        self.baseline_decisions: np.ndarray | None = None
        self.learning_curve: dict[str, Any] | None = None
        self._directory_lock = ExitStack()

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        """Require that either all nodes or none see an already started run."""
        is_started = self.run_directory.is_started
        started_on_all = trainer.strategy.reduce_boolean_decision(is_started, all=True)
        started_on_any = trainer.strategy.reduce_boolean_decision(is_started, all=False)
        require(
            started_on_all == started_on_any,
            f"only some nodes see the run in {self.run_directory.path}; to resume, copy it to "
            "them all",
        )

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        """Fit the TF-IDF baseline now: after training, it would add to the peak memory."""
        if not (getattr(module, "scores_tfidf_baseline", False) and trainer.is_global_zero):
            return
        if "test" in module.data.splits:
            self.baseline_decisions = predict_baseline_decisions(module.data)
        if not self.config.is_fold:
            self.learning_curve = compute_baseline_learning_curve(module.data)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        """Lock the directory, and write the settings, the splits and the training text filter."""
        directory = self.run_directory
        self.start_step = trainer.global_step
        logger.info("Run directory: %s", directory.path)
        if self.start_step:
            logger.info("Resuming at step %d of %d.", self.start_step, module.total_steps)
        if not trainer.is_global_zero:
            return
        self._directory_lock.enter_context(lock_directory(directory.path))
        require(
            not directory.is_finished,
            f"another process has just finished the run in {directory.path}",
        )
        directory.check_compatible(self.identity)
        directory.delete_partial_files()
        if not directory.is_started:
            directory.write_settings(self.identity, self._resolve_settings(trainer))
        directory.save_frames(self.config.to_flags())
        module.data.save_splits(directory.path)
        module.training_text_filter.save(directory.path)

    def _resolve_settings(self, trainer: Trainer) -> Settings:
        """Return the settings that reproduce this run, with the budget and precision resolved."""
        flags = self.config.to_flags()
        serialized_flags = flatten_settings(self.config.serialize())
        # Python objects cannot be serialized, so their flags revert to the defaults.
        overrides = {
            flag: self.identity.defaults.get(flag)
            for flag, value in flags.items()
            if serialized_flags.get(flag) != value
        }
        overrides |= self.run_directory.get_frame_paths(flags)
        overrides |= {
            "minutes": None,
            "output_dir": str(self.run_directory.path),
            "trainer.max_epochs": trainer.max_epochs,
            "trainer.max_steps": trainer.max_steps,
            "trainer.max_time": None,
            "trainer.precision": trainer.precision,
        }
        settings = self.config.with_overrides(overrides).serialize()
        # Whoever reproduces a run decides for themselves whether to log it.
        return {name: value for name, value in settings.items() if not name.startswith("wandb")}

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        """Write the curves so far to `history.json`."""
        if trainer.is_global_zero and not trainer.sanity_checking:
            # Windows refuses while a reader has it open; the next validation writes it again.
            with suppress(PermissionError):
                write_json(self.run_directory.history, self.monitor.history.curves)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        """Finalize the weights, and write the checkpoint, the model and the results."""
        require_finite_weights(module)
        evaluation = self.finalizer.finalize(module)
        metrics = self._collect_metrics(trainer, module, evaluation.metrics)
        trainer.save_checkpoint(self.run_directory.best_checkpoint, weights_only=True)
        if trainer.is_global_zero:
            self._write_results(module, metrics, evaluation.logits)
        self._directory_lock.close()
        # Every rank returns the result, so it must be on disk first.
        trainer.strategy.barrier()

    def _collect_metrics(
        self, trainer: Trainer, module: Any, final_metrics: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the contents of `metrics.json`, except what `finalize_run` adds."""
        metrics = {
            "kind": module.kind,
            "model": module.description,
            **final_metrics,
            "steps": trainer.global_step,
            "train_seconds": round(self.monitor.train_seconds, 1),
            "tokens_per_second": round(self.monitor.tokens_per_second),
            "device": f"{trainer.world_size} x {module.device.type}",
            "precision": trainer.precision,
            "data": module.data.describe(),
            "history": self.monitor.history.curves,
        }
        if getattr(module, "encoder", None):
            metrics["encoder_commit"] = get_encoder_commit(module.encoder)
        if module.device.type == "cuda" or module.active_gpu_step != "plain":
            metrics["gpu_step"] = module.active_gpu_step
        if self.learning_curve:
            metrics["learning_curve"] = self.learning_curve
        if self.config.is_fold:
            metrics["dropped_test_rows"] = serialize_test_drop_counts(module.data.drop_counts)
        if self.start_step:
            metrics["resumed_from_step"] = self.start_step
        return metrics

    def _write_results(
        self, module: Any, metrics: dict[str, Any], logits: dict[str, np.ndarray]
    ) -> None:
        """Write the model, its predictions and the report, and delete the resumption files."""
        directory = self.run_directory
        remove_path(directory.model)
        with write_atomically(directory.model) as staging_directory:
            module.write_model_files(staging_directory)
            module.training_text_filter.to_bloom_filters().save(staging_directory)
        if not self.config.is_fold:
            verify_model_loads(directory.model)
        if logits:
            directory.save_predictions(logits, self.baseline_decisions)
        flags = directory.read_identifying_flags()
        parent_models = module.get_parent_models()
        if flags.get("data.teacher"):
            parent_models = [*parent_models, flags["data.teacher"]]
        if self.config.fold_ensemble and self.config.fold_count:
            metrics["fold_ensemble"] = finalize_fold_ensemble(
                directory, self.config.fold_count, module.data, parent_models
            )
        finalize_run(
            directory,
            metrics,
            parent_models,
            self.config.fold_count,
            flags,
            module.data.row_locations,
        )
        remove_path(directory.last_checkpoint)
        with suppress(PermissionError):
            remove_path(directory.history)

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        """Unlock the directory and, after a `MaltuError`, kill the ranks that this one launched."""
        self._directory_lock.close()
        if trainer.is_global_zero and isinstance(exception, MaltuError):
            # They did not get the error, and would block in a collective while holding GPUs.
            for process in getattr(trainer.strategy.launcher, "procs", []):
                process.kill()
