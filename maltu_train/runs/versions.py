"""The versions of the libraries that can affect a run's result."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from maltu import __version__

LIBRARIES = (
    "gensim",
    "jsonargparse",
    "lightning",
    "numpy",
    "peft",
    "polars",
    "safetensors",
    "scikit-learn",
    "scipy",
    "sentencepiece",
    "tokenizers",
    "torch",
    "torchmetrics",
    "transformers",
)


def collect_library_versions() -> dict[str, str]:
    """Return the version of Python, of Maltu and of each installed one of `LIBRARIES`."""
    versions = {"python": platform.python_version(), "maltu": __version__}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions
