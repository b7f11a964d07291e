"""The teacher model that gives unlabelled texts their soft labels in knowledge distillation."""

import hashlib
from pathlib import Path

import numpy as np
import polars as pl
import torch

from datamodules.batching.token_cache import hash_texts
from maltu.cache import get_or_build_cached
from maltu.errors import Flag, Message, require
from maltu.files import hash_files
from maltu.models.classifier import Classifier
from maltu.models.directory import Manifest, find_model_directory


class TeacherModel:
    """A saved classifier, which is loaded only if its predictions are not cached.

    Args:
        model: The classifier's model or run directory.
        labels: The student's labels, which must be the teacher's, in any order.
        multi_label: Whether the student is multi-label, which must be true of the teacher too.
    """

    def __init__(self, model: str, labels: list[str], multi_label: bool) -> None:
        self.directory = find_model_directory(model)
        label_set = Manifest.load(self.directory).labels
        self._labels = label_set.names if label_set else []
        require(
            label_set and (set(self._labels), label_set.multi_label) == (set(labels), multi_label),
            Message(
                Flag("data.teacher"),
                f" {model} is not a classifier of the labels of ",
                Flag("data.train"),
            ),
        )
        self.fingerprint = hash_files(sorted(filter(Path.is_file, self.directory.rglob("*"))))

    def predict_probabilities(
        self, texts: pl.Series, labels: list[str], on_cpu: bool
    ) -> np.ndarray:
        """Return the probabilities of `labels` for `texts`, computed on the CPU if `on_cpu`.

        They are cached, so that ranks, seeds and resumed runs share them.
        """

        def write_probabilities(path: Path) -> None:
            # Loading a network advances the RNG, which a run with a warm cache would not do.
            with torch.random.fork_rng(devices=[]):
                classifier = Classifier.load(self.directory, "cpu" if on_cpu else None, exact=True)
                probabilities, _ = classifier.predict_probabilities(texts, show_progress=True)
                np.save(path, probabilities)

        cache_key = hashlib.sha256(f"{self.fingerprint} {hash_texts(texts)}".encode()).hexdigest()
        probabilities = np.load(
            get_or_build_cached("taught", f"{cache_key[:32]}.npy", write_probabilities)
        )
        return probabilities[:, [self._labels.index(label) for label in labels]]
