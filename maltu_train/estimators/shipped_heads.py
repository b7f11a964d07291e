"""Auxiliary classifiers that ship with Maltu, so that `auto` need not encode their corpus.

`scripts/build_builtin_models.py` writes them.
"""

import json
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from maltu_train.estimators.features import FeatureExtractor
from maltu_train.estimators.priors import AuxiliaryClassifier

HEADS_DIRECTORY = Path(__file__).parent / "heads"


def get_head_path(directory: Path, name: str, extractor: FeatureExtractor) -> Path:
    """Return the file in `directory` for the corpus `name` and the vectors of `extractor`.

    The cache key identifies the encoder's commit, the layers and the method of extraction.
    """
    return directory / f"{name}-{extractor.cache_key}.safetensors"


def save_head(
    directory: Path, classifier: AuxiliaryClassifier, extractor: FeatureExtractor
) -> None:
    """Write `classifier`, which was fitted to the vectors of `extractor`, into `directory`."""
    description = {
        "encoder": extractor.encoder,
        "layers": extractor.layers,
        "sources": classifier.sources,
        "labels": classifier.label_names,
    }
    directory.mkdir(parents=True, exist_ok=True)
    save_file(
        {"weights": np.ascontiguousarray(classifier.weights), "keys": classifier.keys},
        get_head_path(directory, classifier.name, extractor),
        {"maltu": json.dumps(description, ensure_ascii=False)},
    )


def load_shipped_head(name: str, extractor: FeatureExtractor) -> AuxiliaryClassifier | None:
    """Return the shipped classifier of the corpus `name` for `extractor`, if there is one."""
    path = get_head_path(HEADS_DIRECTORY, name, extractor)
    if not path.is_file():
        return None
    with safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["maltu"])
        weights, keys = file.get_tensor("weights"), file.get_tensor("keys")
    return AuxiliaryClassifier(name, description["sources"], description["labels"], keys, weights)
