"""Trying the replayed and the compiled step on a module, and falling back on the plain one."""

import gc
import itertools
import logging
import math
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.strategies import ParallelStrategy
from torch import Tensor

from lightning_modules.cuda_graphs import static_loss, verification
from lightning_modules.cuda_graphs.graphed_loss import GraphedLoss
from lightning_modules.cuda_graphs.graphed_update import GraphedUpdate
from lightning_modules.cuda_graphs.static_batch import StaticBatch
from lightning_modules.hardware.precision import PRECISION_DTYPES
from lightning_modules.optim.adamw import ReplayableAdamW
from maltu.batch import Batch

logger = logging.getLogger("maltu")

# Compiling takes about a minute and saves a few percent, which shorter runs do not repay.
MIN_SECONDS_TO_COMPILE = 3600
SAMPLE_BATCH_COUNT = 20


class GraphedStep:
    """The `replayed` or `compiled` `step` of `module`, in the precision of `trainer`."""

    def __init__(self, trainer: Trainer, module: Any, step: str) -> None:
        self.module = module
        execute = static_loss.run_compiled if step == "compiled" else static_loss.run_eagerly
        self.graphed_loss = GraphedLoss(
            module,
            static_loss.StaticLoss(module.network, module.loss, execute),
            PRECISION_DTYPES[trainer.precision],
            use_autograd_hooks=isinstance(trainer.strategy, ParallelStrategy),
        )

    def replay(self, batch: Batch) -> Tensor:
        """Return the loss of `batch`, from the graphs for its shape."""
        token_indices = self.module.network.get_output_indices(batch)
        targets = self.module.get_loss_targets(batch)
        return self.graphed_loss(StaticBatch.from_batch(batch, token_indices, targets))

    def __call__(self, batch: Batch) -> Tensor:
        """Return the loss of `batch`, and switch to the plain step for good if replaying fails."""
        try:
            return self.replay(batch)
        except Exception as error:  # A new shape is captured here, and may not fit in memory.
            _warn_of_fallback(self.module.active_gpu_step, _describe_failure(error), "plain")
        self.module.graphed_loss, self.module.active_gpu_step = None, "plain"
        self.graphed_loss.reset()
        return self.module.compute_batch_loss(batch)


def activate_step(
    trainer: Trainer, module: Any, step: str, batch_count: float, budget_seconds: float
) -> None:
    """Set the `graphed_loss` and `active_gpu_step` of `module`, unless only the plain step works.

    Args:
        trainer: The Trainer that is about to train `module`.
        module: An encoder's LightningModule, on its GPU.
        step: `replayed`, `compiled`, or `auto` for the fastest one that the run repays.
        batch_count: The number of batches in the run.
        budget_seconds: The run's time limit, or infinity.
    """
    obstacle = _find_obstacle(module)
    if obstacle:
        if step != "auto":
            _warn_of_fallback(step, obstacle, "plain")
        return
    # Freeing an earlier run's graphs during a capture would invalidate it.
    gc.collect()
    with torch.random.fork_rng([module.device]):
        if step != "auto":
            _try_step(trainer, module, step, must_be_faster=False)
            return
        batch_seconds = _try_step(trainer, module, "replayed", must_be_faster=True)
        run_seconds = min(budget_seconds, batch_count * batch_seconds)
        if module.graphed_loss and run_seconds >= MIN_SECONDS_TO_COMPILE:
            _try_step(trainer, module, "compiled", must_be_faster=True)


def _try_step(trainer: Trainer, module: Any, step: str, must_be_faster: bool) -> float:
    """Activate `step` if all ranks find it correct and, if `must_be_faster`, the fastest so far.

    Returns:
        The seconds that a pass of `step` takes on the first rank, or infinity if it is not used.
    """
    if step == "compiled":
        logger.info("Compiling the training step, which takes a minute the first time.")
    candidate, active = GraphedStep(trainer, module, step), module.graphed_loss
    small_batch, large_batch = _sample_batches(module)
    seconds, active_seconds, problem = math.inf, math.inf, None
    try:
        # The active step is timed first, while the candidate holds no memory.
        if must_be_faster:
            active_loss = active or module.compute_batch_loss
            active_seconds = verification.measure_pass_seconds(module, active_loss, large_batch)
        mismatch = verification.find_mismatch(module, candidate.replay, small_batch)
        if mismatch:
            problem = f"differs from the plain one in {mismatch}"
        else:
            # This captures the largest shape first, so that the others fit into its memory.
            seconds = verification.measure_pass_seconds(module, candidate.replay, large_batch)
            if seconds >= active_seconds:
                problem = "is no faster"
    except Exception as error:  # Triton, the compiler and CUDA each raise their own types.
        problem = _describe_failure(error)
    if not trainer.strategy.reduce_boolean_decision(problem is None, all=True):
        _warn_of_fallback(step, problem or "fails on another device", module.active_gpu_step)
        if active:
            # A failed capture replaces the random generator's state, which older graphs still use.
            active.graphed_loss.reset()
        return math.inf
    module.graphed_loss, module.active_gpu_step = candidate, step
    # fp16's loss scaler decides on the host whether an update happens.
    if not getattr(trainer.precision_plugin, "scaler", None):
        for optimizer in trainer.optimizers:
            if isinstance(optimizer, ReplayableAdamW) and optimizer.defaults["fused"]:
                optimizer.graphed_update = GraphedUpdate(optimizer, candidate.graphed_loss)
    # All ranks must agree on whether to compile next.
    return trainer.strategy.broadcast(seconds)


def _sample_batches(module: Any) -> tuple[Batch, Batch]:
    """Return a small batch, since verifying in fp32 needs more memory, and a large one."""
    batches = list(itertools.islice(module.data.iter_benchmark_batches(), SAMPLE_BATCH_COUNT))
    small_candidates = batches[0], next(iter(module.data.make_unsharded_dataloader()))
    small_batch = min(small_candidates, key=lambda batch: len(batch.ids))
    large_batch = max(batches, key=lambda batch: len(batch.ids))
    return small_batch.to(module.device), large_batch.to(module.device)


def _find_obstacle(module: Any) -> str | None:
    """Return why `module` cannot be captured, or None. A replay would skip any custom Python."""
    if not getattr(module.network, "family", None):
        return "does not cover this network"
    if module.network.gradient_checkpointing:
        return "does not cover gradient checkpointing"
    modification = module.network.find_modification()
    if modification:
        return f"would skip a change ({modification})"
    methods = [
        module.forward,
        module.loss,
        module.compute_losses,
        module.compute_batch_loss,
        module.training_step,
        module.backward,
        module.network.forward,
    ]
    for method in methods:
        package = getattr(method, "__module__", "").partition(".")[0]
        if package not in ("lightning", "lightning_modules", "maltu"):
            return f"would skip {getattr(method, '__qualname__', method)}"
    return None


def _warn_of_fallback(step: str, problem: str, fallback_step: str) -> None:
    logger.warning("The %s training step %s, so the %s one is used.", step, problem, fallback_step)


def _describe_failure(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"failed ({type(error).__name__}: {first_line})"
