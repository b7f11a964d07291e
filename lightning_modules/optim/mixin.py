"""The optimiser, its learning rate schedule and gradient clipping, as LightningModule hooks."""

from typing import Any

import torch
from lightning import LightningModule
from torch import nn

from lightning_modules.optim.adamw import (
    LinearWarmupSchedule,
    Schedule,
    build_adamw,
    clip_gradient_norm,
)


class OptimizerMixin(LightningModule):
    """Builds the optimiser of a `TextModule`, whose constructor sets these attributes."""

    learning_rate: float
    warmup: float
    schedule: Schedule
    weight_decay: float
    # The flag that advice on the learning rate names. A run with another optimiser replaces it.
    learning_rate_flag = "model.learning_rate"

    @property
    def total_steps(self) -> Any:
        """The number of optimiser steps; infinite if the Trainer has no epoch or step limit."""
        step_count = self.trainer.estimated_stepping_batches
        return step_count if step_count >= 0 else float("inf")

    def trained_weights(self) -> dict[str, nn.Parameter]:
        """Return the trainable parameters by name."""
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def get_learning_rate_factors(self) -> dict[nn.Parameter, float]:
        """Return a multiplier of `learning_rate` for each parameter that needs another rate."""
        return {}

    def configure_optimizers(self) -> Any:
        """Return AdamW with a linear warm-up, followed by the decay of `schedule`."""
        # The fused kernel unscales fp16 gradients itself, which is too late for clipping.
        fused = self.trainer.precision != "16-mixed"
        parameters, factors = self.trained_weights().values(), self.get_learning_rate_factors()
        optimizer = build_adamw(parameters, self.learning_rate, factors, self.weight_decay, fused)
        schedule = LinearWarmupSchedule(
            optimizer, lambda: (self.global_step, self.total_steps), self.warmup, self.schedule
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip gradients. Lightning's clipping rejects a fused optimiser under mixed precision."""
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if gradient_clip_val and scaler and optimizer.defaults.get("fused"):
            scaler.unscale_(optimizer)  # Lightning leaves this to a fused optimiser's own step.
        if gradient_clip_val and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        elif gradient_clip_val:
            clip_gradient_norm(optimizer, gradient_clip_val)

    def on_train_start(self) -> None:
        """Set the first learning rate."""
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, LinearWarmupSchedule):
                # A resumed run's step and a time budget's step count are known only now.
                config.scheduler.apply()
