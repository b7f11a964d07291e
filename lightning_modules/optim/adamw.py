"""AdamW, gradient clipping, and a learning rate that is a function of the step alone."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import torch
from torch import nn

Schedule = Literal["linear", "cosine", "constant"]


class ReplayableAdamW(torch.optim.AdamW):
    """torch's AdamW, whose clipping and update a CUDA graph can replace.

    Attributes:
        graphed_update: If set, `step` calls it in place of `apply_update`.
        max_gradient_norm: The clipping that the next update has yet to apply, if any.
    """

    graphed_update: Callable[[], None] | None = None
    max_gradient_norm: float | None = None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Compute the gradients with `closure`, update the parameters, and return the loss."""
        with torch.enable_grad():
            loss = closure() if closure else None
        (self.graphed_update or self.apply_update)()
        self.max_gradient_norm = None
        return loss

    @torch.no_grad()
    def apply_update(self) -> None:
        """Clip the gradients to `max_gradient_norm`, and apply torch's update."""
        if self.max_gradient_norm:
            _set_gradient_divisor(self, self.max_gradient_norm)
        # Without torch's wrappers, which would call the step hooks a second time.
        inspect.unwrap(torch.optim.AdamW.step)(self)
        if self.max_gradient_norm:
            del self.grad_scale  # type: ignore[attr-defined]


def build_adamw(
    parameters: Iterable[nn.Parameter],
    learning_rate: float,
    learning_rate_factors: Mapping[nn.Parameter, float],
    weight_decay: float,
    fused: bool = True,
) -> ReplayableAdamW:
    """Return an AdamW that takes its moments from a checkpoint, but keeps these settings.

    Args:
        parameters: The parameters to train.
        learning_rate: The peak learning rate.
        learning_rate_factors: Multiplies `learning_rate` for the parameters that it holds.
        weight_decay: Applies to matrices only, not to biases or norms.
        fused: Use torch's fused kernel.
    """
    groups = defaultdict(list)
    for parameter in parameters:
        groups[learning_rate_factors.get(parameter), parameter.ndim > 1].append(parameter)
    optimizer = ReplayableAdamW(
        [
            {
                "params": members,
                "lr": learning_rate * (1.0 if factor is None else factor),
                "weight_decay": weight_decay if is_matrix else 0.0,
            }
            for (factor, is_matrix), members in groups.items()
        ],
        fused=fused,
    )
    optimizer.register_load_state_dict_pre_hook(_keep_current_settings)
    return optimizer


def _keep_current_settings(
    optimizer: torch.optim.Optimizer, saved_state: dict[str, Any]
) -> dict[str, Any]:
    """Replace the settings in `saved_state`, so that flags take precedence over a checkpoint.

    The current learning rates and betas are restored, since torch's schedulers continue from them.
    """
    groups = optimizer.state_dict()["param_groups"]
    for group, saved_group in zip(groups, saved_state["param_groups"], strict=False):
        group.update(lr=saved_group["lr"], betas=saved_group["betas"])
    return saved_state | {"param_groups": groups}


def list_parameters(optimizer: torch.optim.Optimizer) -> list[nn.Parameter]:
    """Return the parameters of all the groups of `optimizer`."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def clip_gradient_norm(optimizer: torch.optim.Optimizer, max_norm: float) -> None:
    """Make the next step of `optimizer` use gradients whose total norm is at most `max_norm`."""
    parameters = list_parameters(optimizer)
    if all(parameter.grad is None for parameter in parameters):
        return  # SWA skips the backward pass in the epoch that updates batch statistics.
    # Another fused optimiser may ignore `grad_scale`, or have it replaced by the fp16 loss scaler.
    is_fused = isinstance(optimizer, ReplayableAdamW) and optimizer.defaults["fused"]
    if not (is_fused and parameters[0].device.type in ("cpu", "cuda")):
        nn.utils.clip_grad_norm_(parameters, max_norm)
    elif getattr(optimizer, "graphed_update", None):
        optimizer.max_gradient_norm = max_norm  # type: ignore[attr-defined]
    else:
        _set_gradient_divisor(optimizer, max_norm)


def _set_gradient_divisor(optimizer: torch.optim.Optimizer, max_norm: float) -> None:
    """Make the fused `optimizer` scale its gradients down to a total norm of `max_norm`."""
    parameters = list_parameters(optimizer)
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if parameters[0].is_cpu:
        flattened = [gradient.reshape(-1) for gradient in gradients]
        total_norm = torch.stack([vector.dot(vector) for vector in flattened]).sum().sqrt()
    else:
        total_norm = torch.stack(torch._foreach_norm(gradients)).norm()
    # The fused kernel divides by `grad_scale` as it reads, which saves a pass over the gradients.
    optimizer.grad_scale = (total_norm / max_norm).clamp(min=1)  # type: ignore[attr-defined]


class LinearWarmupSchedule(torch.optim.lr_scheduler.LRScheduler):
    """A linear warm-up, then a decay to zero. It saves no state, so flags beat a checkpoint.

    Args:
        optimizer: Its groups' initial learning rates are the peaks.
        get_progress: Returns the current step and the total number of steps. If the total is
            infinite, the learning rate stays at its peak.
        warmup: The fraction of the steps that the warm-up takes.
        schedule: The shape of the decay. With `constant`, there is none.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        get_progress: Callable[[], tuple[int, float]],
        warmup: float,
        schedule: Schedule = "linear",
    ) -> None:
        self.get_progress = get_progress
        self.warmup = warmup
        self.schedule = schedule
        super().__init__(optimizer)

    def get_lr(self) -> list[float | torch.Tensor]:
        """Return each parameter group's learning rate at the current step."""
        step, total_steps = self.get_progress()
        # A callback may add a parameter group during training.
        peak_rates = [
            group.setdefault("initial_lr", group["lr"]) for group in self.optimizer.param_groups
        ]
        if total_steps == math.inf:
            return peak_rates
        warmup_steps = max(1, round(self.warmup * total_steps))
        decay_factor = (total_steps - step) / max(1, total_steps - warmup_steps + 1)
        if self.schedule == "constant":
            decay_factor = 1.0
        elif self.schedule == "cosine":
            decay_factor = (1 - math.cos(math.pi * min(max(decay_factor, 0), 1))) / 2
        factor = max(0.0, min((step + 1) / warmup_steps, decay_factor))
        return [peak_rate * factor for peak_rate in peak_rates]

    def apply(self) -> None:
        """Set the current step's learning rates, without counting a scheduler step."""
        for group, learning_rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = learning_rate

    def state_dict(self) -> dict[str, Any]:
        return {}
