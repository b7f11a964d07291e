"""Stops a run in which a trainable parameter would silently stay untrained."""

import logging
from collections.abc import Collection
from typing import Any

from lightning import Callback, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_modules.optim.adamw import ReplayableAdamW, list_parameters
from maltu.errors import MaltuError

logger = logging.getLogger("maltu")

# Listing a module's parameters takes a tenth of a graphed step, so it is not done at every step.
OPTIMIZER_CHECK_INTERVAL_STEPS = 32


class GradientCheck(Callback):
    """Raises `MaltuError` if a trainable parameter has no gradient or is in no optimiser.

    A gradient of zero counts as a gradient, so dummy batches pass. So do the parameters that the
    network's `find_unused_parameters` returns, if it has that method.
    """

    def __init__(self) -> None:
        self._has_run_backward = False
        self._has_warned = False
        self._unused_parameters: set[nn.Parameter] = set()

    def on_before_backward(self, trainer: Trainer, module: Any, loss: Tensor) -> None:
        """Record that this step has a loss: a `training_step` that returns None skips its batch."""
        self._has_run_backward = True

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Optimizer) -> None:
        """Check the gradients that `optimizer` is about to apply."""
        if not self._has_run_backward:
            return
        self._has_run_backward = False
        missing = {
            parameter
            for parameter in list_parameters(optimizer)
            if parameter.grad is None and parameter.requires_grad
        }
        if missing - self._unused_parameters and hasattr(module.network, "find_unused_parameters"):
            self._unused_parameters = module.network.find_unused_parameters()
        missing -= self._unused_parameters
        if missing:
            raise MaltuError(
                f"{_describe_parameters(module, missing)} got no gradient in step "
                f"{trainer.global_step + 1}, although requires_grad is true; freeze the parameters "
                "that the loss does not use"
            )
        if trainer.global_step % OPTIMIZER_CHECK_INTERVAL_STEPS == 0:
            self._check_optimizers(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        """Check the optimisers once more, before a run saves its model."""
        self._check_optimizers(trainer, module)

    def _check_optimizers(self, trainer: Trainer, module: Any) -> None:
        """Raise if Maltu's optimiser lacks a trainable parameter. A user's may omit some."""
        missing = set(module.trained_weights().values())
        missing.difference_update(*map(list_parameters, trainer.optimizers))
        if not missing or self._has_warned:
            return
        problem = f"{_describe_parameters(module, missing)} would not be updated by any optimiser"
        if any(isinstance(optimizer, ReplayableAdamW) for optimizer in trainer.optimizers):
            raise MaltuError(
                f"{problem}, although requires_grad is true; add or unfreeze parameters in "
                "configure_network or a callback's setup, or pass them to add_param_group"
            )
        logger.warning("%s, although requires_grad is true.", problem)
        self._has_warned = True


def _describe_parameters(module: nn.Module, parameters: Collection[nn.Parameter]) -> str:
    """Return the name in `module` of the first of `parameters`, and the number of the others."""
    names = (name for name, parameter in module.named_parameters() if parameter in parameters)
    others = f" and {len(parameters) - 1:,} more" if len(parameters) > 1 else ""
    return next(names, "a parameter outside the module") + others
