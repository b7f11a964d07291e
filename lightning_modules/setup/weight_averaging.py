"""Makes Lightning's weight-averaging callbacks resume exactly and end on the averaged weights.

They expose neither the average nor their progress, so this module reads their private attributes.
"""

import copy
import inspect
import logging
from functools import partial
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.swa_utils import AveragedModel

logger = logging.getLogger("maltu")

AVERAGING_CALLBACKS = (StochasticWeightAveraging, WeightAveraging)


def find_averaging_callback(trainer: Trainer) -> Callback | None:
    """Return the callback of `trainer` that averages weights, if it has one."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, AVERAGING_CALLBACKS):
            return callback
    return None


def get_private_arguments(callback: object) -> dict[str, Any]:
    """Return the arguments that `callback`, if it averages weights, keeps in private attributes."""
    if isinstance(callback, StochasticWeightAveraging):
        names = ("swa_lrs", "swa_epoch_start", "annealing_epochs", "annealing_strategy")
        return {name: str(getattr(callback, f"_{name}")) for name in names}
    average_function = isinstance(callback, WeightAveraging) and callback._kwargs.get("avg_fn")
    if inspect.isfunction(average_function):
        # Only the closure of EMA's function has its `decay`.
        return dict(inspect.getclosurevars(inspect.unwrap(average_function)).nonlocals)
    return {}


class SwaSupport(Callback):
    """Complements a `StochasticWeightAveraging` callback, which it must precede."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        """Restore SWA's scheduler now: a run that resumes mid-epoch skips the hook that does so."""
        swa: Any = find_averaging_callback(trainer)
        if swa._scheduler_state is not None:
            groups = trainer.optimizers[0].param_groups
            learning_rates = [group["lr"] for group in groups]
            swa.on_train_epoch_start(trainer, module)
            # Constructing the scheduler has advanced the restored rates by one step.
            for group, learning_rate in zip(groups, learning_rates, strict=True):
                group["lr"] = learning_rate

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        """Load the average even after an early stop, unless it holds only untrained weights."""
        swa: Any = find_averaging_callback(trainer)
        # SWA samples the weights at the start of an epoch.
        if swa._latest_update_epoch > 0:
            swa.transfer_weights(swa._average_model, module)
        else:
            logger.warning("Training ended before SWA had averaged, so the last weights are kept.")
            swa.transfer_weights(module, swa._average_model)


class WeightAveragingSupport(Callback):
    """Complements a `WeightAveraging` or `EMAWeightAveraging` callback, which it must precede."""

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        """Restrict the average to the tensors that training changes."""
        averaging: Any = find_averaging_callback(trainer)
        average = averaging._average_model
        average.update_parameters = partial(_update_trained_weights, average)

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        """Until the first update, copy the current weights over the average's untrained ones."""
        average = getattr(find_averaging_callback(trainer), "_average_model", None)
        if average is not None and not average.n_averaged:
            average.update_parameters(module)
            average.n_averaged.zero_()

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        """Keep the last weights if the average was never updated."""
        self.on_validation_start(trainer, module)


def _update_trained_weights(average: AveragedModel, module: Any) -> None:
    """Update `average` from the trained parameters and batch statistics of `module`.

    Averaging a constant rounds it, which would change frozen weights and corrupt integer buffers
    such as token ids. Frozen embeddings would also take most of the time.
    """
    module.frozen_parameters.discard(module.trained_weights())
    frozen_names = module.frozen_parameters.names

    def select_trained(model: nn.Module) -> nn.Module:
        weights = [weight for name, weight in model.named_parameters() if name not in frozen_names]
        batch_norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
        return nn.ModuleList([nn.ParameterList(weights), *batch_norms])

    # The shallow copy shares the counter `n_averaged`.
    view = copy.copy(average)
    view._modules = {"module": select_trained(average.module)}
    AveragedModel.update_parameters(view, select_trained(module))
