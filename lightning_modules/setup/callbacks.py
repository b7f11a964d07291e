"""The callbacks that a module inserts before all of its Trainer's own."""

from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging

from lightning_modules.setup.gradient_check import GradientCheck
from lightning_modules.setup.monitored_metrics import check_monitored_metrics
from lightning_modules.setup.weight_averaging import (
    SwaSupport,
    WeightAveragingSupport,
    find_averaging_callback,
)


class EarlyModelSetup(Callback):
    """Builds the network before other callbacks' `setup`, where `BaseFinetuning` needs it.

    Lightning itself calls `configure_model` only after `setup`.
    """

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        """Configure `module` for this Trainer call, and make Lightning's own call a no-op."""
        if stage == "fit":
            check_monitored_metrics(trainer)
        module.is_configured = False
        module.configure_model()
        module.is_configured = True


def prepend_setup_callbacks(trainer: Trainer) -> None:
    """Put the set-up, the gradient check and what averaging needs first in `trainer.callbacks`."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if any(isinstance(callback, EarlyModelSetup) for callback in callbacks):
        return
    averaging = find_averaging_callback(trainer)
    if isinstance(averaging, StochasticWeightAveraging):
        callbacks.insert(0, SwaSupport())
    elif isinstance(averaging, WeightAveraging):
        callbacks.insert(0, WeightAveragingSupport())
    callbacks[:0] = [EarlyModelSetup(), GradientCheck()]
