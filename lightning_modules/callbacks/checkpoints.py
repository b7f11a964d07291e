"""Checkpoints between optimiser steps: each epoch, periodically, and on a stop signal."""

import logging
import signal
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning import Callback, Trainer

from maltu.errors import Advice, Flag, Message, require

logger = logging.getLogger("maltu")

# The shipped SLURM scripts request SIGUSR1 before a job's time limit. Windows has no such signal.
PREEMPTION_SIGNAL = getattr(signal, "SIGUSR1", None)
STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT, *filter(None, [PREEMPTION_SIGNAL])]
# An epoch can be far shorter than a checkpoint takes to write, so an end-of-epoch checkpoint is
# skipped until training has run for this multiple of the last write's duration.
MIN_TRAIN_TO_WRITE_TIME_RATIO = 20


class PreemptionCheckpoint(Callback):
    """Saves a resumable checkpoint, and exits cleanly on SIGTERM, SIGINT or SIGUSR1.

    It saves just before an optimiser step's first batch, when everything that earlier steps
    triggered, validation included, has finished.

    Args:
        path: The checkpoint file, which each save replaces.
        interval_minutes: The longest time between checkpoints.
    """

    def __init__(self, path: Path, interval_minutes: float) -> None:
        self.path = path
        self.interval_seconds = 60 * interval_minutes
        self.stop_signal = 0
        self._has_received_sigint = False
        self._write_seconds = 0.0
        self._previous_handlers: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        """Start the timer, and install the signal handlers."""
        self._saved_step = trainer.global_step
        self._saved_time = time.monotonic()
        # A checkpoint counts the batch that was about to start, which would shift a step-based
        # validation interval. Lightning has no public way to correct this counter.
        batch_counts = trainer.fit_loop.epoch_loop.batch_progress.total
        batch_counts.ready = batch_counts.completed
        if threading.current_thread() is threading.main_thread():
            # These replace Lightning's handlers, which would save or exit in the middle of a step.
            for signal_number in STOP_SIGNALS:
                previous_handler = signal.signal(signal_number, self._request_stop)
                self._previous_handlers[signal_number] = previous_handler

    def _request_stop(self, signal_number: int, frame: FrameType | None) -> None:
        """Defer the stop to the next step boundary. A second SIGINT stops immediately."""
        if signal_number == signal.SIGINT:
            if self._has_received_sigint:
                raise KeyboardInterrupt
            self._has_received_sigint = True
        # SLURM follows its warning with SIGTERM, but the run must still exit as preempted.
        if self.stop_signal != PREEMPTION_SIGNAL:
            self.stop_signal = signal_number

    def on_train_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, batch_index: int
    ) -> None:
        """At a step boundary, save if a checkpoint is due, and exit if a signal has arrived."""
        if batch_index % trainer.accumulate_grad_batches:
            return
        is_due, stop_signal = self._is_checkpoint_due(batch_index), self.stop_signal
        if trainer.world_size > 1:
            # Clocks and signals differ between ranks, but all must act at the same step.
            decision = torch.tensor([is_due, stop_signal], device=module.device)
            torch.distributed.all_reduce(decision, torch.distributed.ReduceOp.MAX)
            is_due, stop_signal = decision.tolist()
        if (is_due or stop_signal) and trainer.global_step > self._saved_step:
            self._save_checkpoint(trainer, module)
        if stop_signal:
            logger.info("Stopped at step %d. Run the same command to resume.", trainer.global_step)
            raise SystemExit(128 + stop_signal)

    def _is_checkpoint_due(self, batch_index: int) -> bool:
        elapsed_seconds = time.monotonic() - self._saved_time
        if elapsed_seconds >= self.interval_seconds:
            return True
        min_seconds = MIN_TRAIN_TO_WRITE_TIME_RATIO * self._write_seconds
        return batch_index == 0 and elapsed_seconds >= min_seconds

    def _save_checkpoint(self, trainer: Trainer, module: Any) -> None:
        require_finite_weights(module)
        start_time = time.monotonic()
        trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_step = trainer.global_step
        self._saved_time = time.monotonic()
        self._write_seconds = self._saved_time - start_time

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        """Restore the previous signal handlers."""
        self.on_fit_end(trainer, module)

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        """Restore the previous signal handlers, unless other code has replaced this callback's."""
        for signal_number, handler in self._previous_handlers.items():
            if signal.getsignal(signal_number) == self._request_stop:
                signal.signal(signal_number, handler)


def require_finite_weights(module: Any, loss: float = 0.0) -> None:
    """Raise `MaltuError` if `loss` or a trainable weight of `module` is NaN or infinite.

    This stops a diverged run before it overwrites a good checkpoint.
    """
    weight_sums = [weight.detach().sum() for weight in module.trained_weights().values()]
    require(
        (torch.stack(weight_sums).sum() + loss).isfinite(),
        Message(
            f"the loss is not finite by step {module.global_step}; any earlier checkpoint is kept",
            Advice(
                ". Try a lower ",
                Flag(module.learning_rate_flag),
                ", or ",
                Flag("trainer.precision"),
                " 32-true",
            ),
        ),
    )
