"""Callbacks that produce a run's final weights and score them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from lightning_modules.callbacks.history import MetricHistory
from lightning_modules.classification import ClassifierModule
from lightning_modules.setup.weight_averaging import find_averaging_callback
from maltu.metrics.calibration import Calibration, fit_calibration
from maltu.metrics.reliability import score_probabilities
from maltu.metrics.scores import Scores

if TYPE_CHECKING:
    # Importing it loads transformers, which a word-vector run does not need.
    from lightning_modules.adaptation import AdaptationModule


@dataclass
class FinalEvaluation:
    """The entries of `metrics.json` for the final weights, and a classifier's logits by split."""

    metrics: dict[str, Any]
    logits: dict[str, np.ndarray] = field(default_factory=dict)


class ClassifierFinalizer(Callback):
    """Tracks the weights with the best validation macro-F1, then restores and calibrates them.

    With a weight-averaging callback, it calibrates the final average instead.

    Args:
        history: The run's curves.
    """

    def __init__(self, history: MetricHistory) -> None:
        self.history = history
        # The `step`, `macro_f1` and trainable `weights` of the best validation so far.
        self.best: dict[str, Any] = {}
        # The last validation's logits, and the output layer's weight that produced them (None
        # under mixed precision). With both, `finalize` can often skip a validation pass.
        self._validation_logits: np.ndarray | None = None
        self._validation_output_weight: Tensor | None = None

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        module: Any,
        outputs: Any,
        batch: Any,
        batch_index: int,
        dataloader_index: int = 0,
    ) -> None:
        """Copy the output weight now, since another callback may change it afterwards."""
        if trainer.precision == "32-true":
            self._validation_output_weight = module.get_output_layer().weight.detach().clone()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        """Keep a copy of the weights if their macro-F1 is the best so far."""
        if not (trainer.sanity_checking or find_averaging_callback(trainer)):
            self._update_best(module, module.scores)

    def _update_best(self, module: ClassifierModule, scores: Scores) -> None:
        self._validation_logits = module.logits
        if scores["macro_f1"] < self.best.get("macro_f1", 0):
            return
        weights = {
            name: weight.detach().to("cpu", copy=True)
            for name, weight in module.trained_weights().items()
        }
        self.best = {"step": module.global_step, "macro_f1": scores["macro_f1"], "weights": weights}

    def finalize(self, module: Any) -> FinalEvaluation:
        """Load the best weights into `module`, calibrate them and evaluate them.

        Every rank must call this after training.
        """
        metrics: dict[str, Any] = {}
        if find_averaging_callback(module.trainer):
            # That callback has just loaded the average into `module`.
            module.evaluate("validation")
        else:
            self._restore_best_weights(module)
            metrics["best_step"] = self.best["step"]
        calibration = _calibrate_output_layer(module)
        logits = {"validation": calibration.apply(module.logits)}
        validation_scores = score_probabilities(
            module.data.get_targets("validation"),
            module.label_set.to_probabilities(logits["validation"]),
            module.label_set,
            module.data.get_texts("validation"),
            module.data.get_groups("validation"),
        )
        if "test" in module.data.splits:
            module.evaluate("test")
            logits["test"] = module.logits
        metrics |= {"temperature": calibration.temperature, "validation": validation_scores}
        return FinalEvaluation(metrics, logits)

    def _restore_best_weights(self, module: ClassifierModule) -> None:
        """Load the best weights, and leave their validation logits in `module.logits`."""
        validated_steps = [step for step, _ in self.history.curves["validation_macro_f1"]]
        if module.global_step not in validated_steps:
            # `max_steps` can end training between two validations.
            scores = module.evaluate("validation")
            self._validation_output_weight = module.get_output_layer().weight.detach().clone()
            self.history.add_validation_scores(module.global_step, scores)
            self._update_best(module, scores)
        module.load_state_dict(self.best.pop("weights"), strict=False)
        if not self._can_reuse_validation_logits(module):
            module.evaluate("validation")

    def _can_reuse_validation_logits(self, module: ClassifierModule) -> bool:
        """Return whether `module.logits` are the current weights' fp32 logits on all validation."""
        is_reusable = (
            self.best["step"] == module.global_step
            and self._validation_output_weight is not None
            and torch.equal(self._validation_output_weight, module.get_output_layer().weight)
            # A user's callback may have evaluated another split since.
            and module.logits is self._validation_logits
            and len(module.logits) == len(module.data.get_targets("validation"))
        )
        # Nodes may differ in precision, and all ranks must evaluate if one does.
        return module.trainer.strategy.reduce_boolean_decision(is_reusable, all=True)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        """Store the best weights in `checkpoint`."""
        checkpoint["best"] = self.best

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        """Restore the best weights from `checkpoint`."""
        self.best = checkpoint["best"]


@torch.no_grad()
def _calibrate_output_layer(module: ClassifierModule) -> Calibration:
    """Fit a calibration to the validation logits in `module.logits`, and merge it into the weights.

    Every rank has all the logits, so all compute the same result.
    """
    module.merge_output_layer()
    layer = module.get_output_layer()
    targets = module.data.get_targets("validation")
    calibration = fit_calibration(targets, module.logits, with_bias=layer.bias is not None)
    layer.weight.div_(calibration.temperature)
    if layer.bias is not None:
        layer.bias.copy_(torch.from_numpy(calibration.apply(layer.bias.numpy(force=True))))
    module.metadata["thresholds"] = calibration.transform_thresholds(module.label_set).thresholds
    module.metadata["temperature"] = calibration.temperature
    return calibration


class AdaptationFinalizer(Callback):
    """Measures the masked-LM loss before training, after it, and after weight interpolation.

    Args:
        history: The run's curves.
    """

    def __init__(self, history: MetricHistory) -> None:
        self.history = history

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        """Record the validation loss at step 0, which follows the module's head warm-up."""
        if trainer.global_step == 0:
            self.history.add_validation_scores(0, module.evaluate("validation"))

    def finalize(self, module: "AdaptationModule") -> FinalEvaluation:
        """Interpolate the weights of `module` with the pretrained ones, and evaluate the result.

        Every rank must call this after training.
        """
        validation_scores = module.evaluate("validation")
        # This fp32 loss replaces one that training may have measured at the same step.
        loss_curve = self.history.curves["validation_loss"]
        loss_curve[:] = [point for point in loss_curve if point[0] < module.global_step]
        self.history.add_validation_scores(module.global_step, validation_scores)
        if module.keep_original:
            module.interpolate_weights()
            module.metadata["mixed"] = True
            validation_scores = module.evaluate("validation")
        if loss_curve:
            validation_scores["loss_before"] = loss_curve[0][1]
            validation_scores["loss_trained"] = loss_curve[-1][1]
        metrics = {
            "softmax_size": module.network.softmax_size,
            "new_tokens": module.new_tokens,
            "fresh_head": module.network.has_untrained_head,
            "keep_original": module.keep_original,
            "validation": validation_scores,
            "test": module.evaluate("test") if "test" in module.data.splits else {},
        }
        return FinalEvaluation(metrics)
