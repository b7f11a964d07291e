"""Inference with trained Maltu models. This package does not import Lightning."""

import os
from typing import TYPE_CHECKING, Any

from maltu.errors import MaltuError

if TYPE_CHECKING:
    from maltu.models.classifier import Classifier, Prediction
    from maltu.prevalence.run import summarise

    load = Classifier.load

__all__ = ["Classifier", "MaltuError", "Prediction", "load", "summarise"]
__version__ = "0.4.0"

# ONNX Runtime sends telemetry to Microsoft unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    """Import the public `name` lazily, so that `import maltu` stays fast."""
    if name in ("Classifier", "Prediction"):
        from maltu.models import classifier

        return getattr(classifier, name)
    if name == "load":
        return __getattr__("Classifier").load
    if name == "summarise":
        from maltu.prevalence import run

        return run.summarise
    raise AttributeError(f"module 'maltu' has no attribute {name!r}")
