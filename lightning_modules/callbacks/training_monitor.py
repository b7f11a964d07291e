"""The progress bar, the training loss curve and the throughput of a run."""

import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from lightning_modules.callbacks.checkpoints import require_finite_weights
from lightning_modules.callbacks.history import MetricHistory
from maltu.progress import create_progress_bar

TARGET_CURVE_POINT_COUNT = 100
MIN_LOG_INTERVAL_STEPS = 5


@dataclass
class PendingLogEntry:
    """One logging interval's values, which may still be in transit from the GPU."""

    trainer: Trainer
    step: int
    learning_rate: float
    # The mean loss and the token count, each summed over the ranks.
    totals: Tensor
    # Completes when `totals` has reached the host; None if the copy was synchronous.
    copy_event: torch.cuda.Event | None


class TrainingMonitor(Callback):
    """Logs the mean training loss, the learning rate and the throughput once per interval.

    Reading the loss from a GPU blocks the host, so it is read only at the end of an interval.
    With CUDA graphs it is copied asynchronously and logged one interval later.

    Args:
        show_progress: Whether to show a progress bar.
        history: Receives the `train_loss` curve.

    Attributes:
        token_count: The tokens trained on, over all starts of this run.
        train_seconds: The time spent in training steps, over all starts of this run.
    """

    def __init__(self, show_progress: bool = True, history: MetricHistory | None = None) -> None:
        self.show_progress = show_progress
        self.history = history or MetricHistory()
        self.token_count = 0
        self.train_seconds = 0.0
        self._progress_bar: Any = None
        self._pending_entry: PendingLogEntry | None = None
        self._reset_interval()

    @property
    def state_key(self) -> str:
        """The key of this callback's state in checkpoints."""
        return "Monitor"

    @property
    def tokens_per_second(self) -> float:
        """The mean training throughput."""
        return self.token_count / max(self.train_seconds, 1e-9)

    def _reset_interval(self) -> None:
        self._interval_loss_sum: Any = 0.0
        self._interval_batch_count = 0
        self._interval_token_count = 0

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        """Stop `module` from logging each step's loss, since this callback logs the mean."""
        module.log_every_train_loss = False

    def on_train_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, batch_index: int
    ) -> None:
        """Start the progress bar and the timer at the first batch."""
        if self._progress_bar is None:
            is_visible = self.show_progress and trainer.is_global_zero
            self._progress_bar = create_progress_bar(
                "Training", module.total_steps, "steps", trainer.global_step, is_visible
            )
            self._timer_start = time.perf_counter()

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        """Pause the timer, once the device has finished its training work."""
        self._flush_pending_entry()
        if module.device.type == "cuda":
            torch.cuda.synchronize(module.device)
        self._accumulate_time()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        """Resume the timer."""
        self._timer_start = time.perf_counter()

    def _accumulate_time(self) -> None:
        """Add the timer's reading to `train_seconds`, and restart it."""
        if self._progress_bar is not None:
            self.train_seconds += time.perf_counter() - self._timer_start
            self._timer_start = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_index: int
    ) -> None:
        """Add `batch` to the current interval, and close the interval if it is complete."""
        # Lightning has divided the loss by `accumulate_grad_batches`.
        loss = outputs["loss"].detach() * trainer.accumulate_grad_batches
        self._interval_loss_sum = self._interval_loss_sum + loss
        self._interval_batch_count += 1
        if batch.loss_scale:
            self._interval_token_count += len(batch.ids)
        if (batch_index + 1) % trainer.accumulate_grad_batches:
            return
        step = trainer.global_step
        self._progress_bar.update(step - self._progress_bar.n)
        curve_interval = module.total_steps // TARGET_CURVE_POINT_COUNT
        interval = min(trainer.log_every_n_steps, curve_interval)  # type: ignore[attr-defined]
        if step % max(interval, MIN_LOG_INTERVAL_STEPS) == 0 or step == module.total_steps:
            self._close_interval(trainer, module)

    def _close_interval(self, trainer: Trainer, module: Any) -> None:
        """Reduce the interval's totals over the ranks, and log them now or queue them."""
        self._flush_pending_entry()
        mean_loss = self._interval_loss_sum / self._interval_batch_count
        rank_totals = torch.stack(
            [mean_loss, torch.full_like(mean_loss, self._interval_token_count)]
        )
        self._reset_interval()
        is_async = module.device.type == "cuda" and module.active_gpu_step != "plain"
        totals = trainer.strategy.reduce(rank_totals, reduce_op="sum")
        totals = totals.to("cpu", non_blocking=is_async)
        copy_event = None
        if is_async:
            copy_event = torch.cuda.current_stream(rank_totals.device).record_event()
            if trainer.global_step == module.total_steps:
                copy_event.synchronize()  # So that `train_seconds` includes the last steps.
        self._accumulate_time()
        # The other groups have multiples of this rate.
        learning_rate = min(
            trainer.optimizers[0].param_groups,
            key=lambda group: abs(group.get("initial_lr", group["lr"]) - module.learning_rate),
        )["lr"]
        self._pending_entry = PendingLogEntry(
            trainer, trainer.global_step, learning_rate, totals, copy_event
        )
        if not is_async:
            self._flush_pending_entry()

    def _flush_pending_entry(self) -> None:
        """Write the queued entry to the history, the progress bar and the loggers."""
        entry, self._pending_entry = self._pending_entry, None
        if entry is None:
            return
        if entry.copy_event:
            entry.copy_event.synchronize()
        loss_sum, token_count = entry.totals.tolist()
        loss = loss_sum / entry.trainer.world_size
        if not math.isfinite(loss):
            require_finite_weights(entry.trainer.lightning_module, loss)
        self.token_count += round(token_count)
        self.history.curves["train_loss"].append([entry.step, loss])
        self._progress_bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        metrics = {
            "train_loss": loss,
            "learning_rate": entry.learning_rate,
            "tokens_per_second": self.tokens_per_second,
        }
        for logger in entry.trainer.loggers:
            logger.log_metrics(metrics, step=entry.step)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        """Log the last interval, and close the progress bar."""
        self._flush_pending_entry()
        if self._progress_bar is not None:
            self._progress_bar.close()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        """Close the progress bar without waiting for the device."""
        self._pending_entry = None
        self.on_train_end(trainer, module)

    def state_dict(self) -> dict[str, Any]:
        """Return the totals, and those of the unfinished interval."""
        self._flush_pending_entry()
        return {
            "tokens": self.token_count,
            "seconds": self.train_seconds,
            "_loss": float(self._interval_loss_sum),
            "_batches": self._interval_batch_count,
            "_new_tokens": self._interval_token_count,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the totals from `state_dict`."""
        self.token_count = state_dict["tokens"]
        self.train_seconds = state_dict["seconds"]
        self._interval_loss_sum = state_dict["_loss"]
        self._interval_batch_count = state_dict["_batches"]
        self._interval_token_count = state_dict["_new_tokens"]
