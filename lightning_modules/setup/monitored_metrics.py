"""Checks before training that the metrics which callbacks and schedulers monitor will be logged."""

import logging
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint

from maltu.errors import require

logger = logging.getLogger("maltu")

LOSS_METRICS = ("train_loss", "validation_loss")
# A classifier also logs these. A higher value is better.
CLASSIFICATION_METRICS = (
    "validation_accuracy",
    "validation_macro_f1",
    "validation_macro_precision",
    "validation_macro_recall",
    "validation_micro_f1",
)
CALIBRATION_METRIC = "validation_calibration_error"
# Code in other packages is the user's, and may log any name.
KNOWN_PACKAGES = ("builtins", "lightning", "lightning_modules", "maltu_train", "torch")
LOGGING_ATTRIBUTES = {"log", "log_dict", "callback_metrics", "compute_metrics"}


def check_monitored_metrics(trainer: Trainer) -> None:
    """Check the `monitor` of each `EarlyStopping` and `ModelCheckpoint` of `trainer`."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, EarlyStopping) and callback.strict:
            check_monitored_metric(trainer, callback)
        # It can also rank checkpoints by these two counters.
        if isinstance(callback, ModelCheckpoint) and callback.monitor not in (
            None,
            "epoch",
            "step",
        ):
            check_monitored_metric(trainer, callback)


def check_monitored_metric(trainer: Trainer, consumer: Any) -> None:
    """Raise `MaltuError` if `trainer` will never log `consumer.monitor`. Warn of a wrong `mode`."""
    module: Any = trainer.lightning_module
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    metric, consumer_name = consumer.monitor, type(consumer).__name__
    logged_metrics = [*LOSS_METRICS]
    if module.data.is_labelled:
        logged_metrics += [*CLASSIFICATION_METRICS, CALIBRATION_METRIC]
    logs_learning_rates = any(isinstance(callback, LearningRateMonitor) for callback in callbacks)
    require(
        metric in logged_metrics
        or (logs_learning_rates and metric.startswith("lr-"))
        or any(map(_may_log_custom_metrics, [module, *callbacks])),
        f"{consumer_name} monitors {metric!r}, which is never logged; the logged metrics are "
        f"{', '.join(logged_metrics)}",
    )
    if metric in CLASSIFICATION_METRICS and consumer.mode == "min":
        logger.warning("%s minimises %s; set its mode to max.", consumer_name, metric)


def _may_log_custom_metrics(hook_owner: object) -> bool:
    """Return whether a user-defined hook of a module or a callback refers to a logging method."""
    # A `LambdaCallback` holds its hooks as instance attributes.
    for namespace in map(vars, [hook_owner, *type(hook_owner).__mro__]):
        for function in namespace.values():
            code = getattr(function, "__code__", None)
            is_custom = code and function.__module__.partition(".")[0] not in KNOWN_PACKAGES
            if code and is_custom and LOGGING_ATTRIBUTES & {code.co_name, *code.co_names}:
                return True
    return False
