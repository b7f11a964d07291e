"""TF-IDF of character 1-4-grams with a one-vs-rest logistic regression. It needs no torch."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from maltu.labels import LabelSet
from maltu.metrics.calibration import Calibration
from maltu.models.ngrams import NgramVocabulary
from maltu.models.tfidf import TfidfModel
from maltu.pairs import SEPARATOR, get_contexts, get_texts, has_contexts
from maltu.privacy import mask_and_deduplicate, mask_pii
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.logistic_regression import fit_binary_regressions

# Part of cache keys and of a study run's identity: increment it when the method changes.
TFIDF_VERSION = 2
# The inverse of the L2 penalty, which scikit-learn calls `C`.
SINGLE_LABEL_INVERSE_PENALTY = 5.0
MULTI_LABEL_INVERSE_PENALTY = 1.0
LABELS_PER_CHUNK = 16
# How much of the curvature along each feature the preconditioner removes. It affects only speed.
PRECONDITIONER_STRENGTH = 0.02
# Labels with a lower prevalence need proportionally less, and then take a third of the iterations.
RARE_LABEL_PREVALENCE = 0.2
# A context of up to this many characters, such as an aspect, counts once for each row that has it.
MAX_CATEGORY_CHARACTERS = 20


class TfidfEstimator:
    """The TF-IDF baseline as a `CalibratableEstimator`."""

    model: TfidfModel
    labels: LabelSet

    def fit(self, train: LabelledTexts, validation: LabelledTexts | None = None) -> None:
        """Learn the n-grams and their weights from `train`. `validation` is not used."""
        vocabulary = NgramVocabulary.from_texts(_list_vocabulary_documents(train.texts))
        features = vocabulary.transform(mask_pii(train.texts).to_list())
        weights, bias = _fit_one_vs_rest(features, train)
        self.model = TfidfModel(vocabulary, weights, bias)
        self.labels = train.build_label_set()

    def predict_logits(self, texts: pl.Series, exact: bool = False) -> np.ndarray:
        """Return the logits of `texts`. They are always exact."""
        return self.model.compute_logits(texts)[0]

    def calibrate(self, calibration: Calibration, labels: LabelSet) -> None:
        """Fold `calibration` into the weights, and adopt the decision rule of `labels`."""
        self.model.weights = self.model.weights / np.float32(calibration.temperature)
        self.model.bias = calibration.apply(self.model.bias)
        self.labels = labels

    def save(self, model_directory: Path) -> None:
        """Write the model to `model_directory`."""
        self.model.save(model_directory, self.labels)


def _list_vocabulary_documents(pairs: pl.Series) -> list[str]:
    """Return the texts and the contexts of `pairs` that count towards document frequencies.

    A long context counts once, so that a name in a post with many replies stays rare.
    """
    documents = mask_and_deduplicate(get_texts(pairs)).to_list()
    if has_contexts(pairs):
        contexts = get_contexts(pairs)
        is_category = contexts.str.len_chars() <= MAX_CATEGORY_CHARACTERS
        categories = mask_pii(contexts.filter(is_category))
        contexts = pl.concat([categories, mask_and_deduplicate(contexts.filter(~is_category))])
        documents += [context + SEPARATOR for context in contexts if context]
    return documents


def _fit_one_vs_rest(features: Any, train: LabelledTexts) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, `[labels, features]`, and the biases of one regression per label."""
    label_count = len(train.label_names)
    if train.multi_label:
        has_label = train.targets > 0
        inverse_penalty = MULTI_LABEL_INVERSE_PENALTY
    else:
        has_label = train.targets[:, None] == np.arange(label_count)
        inverse_penalty = SINGLE_LABEL_INVERSE_PENALTY
    parameters = np.zeros((label_count, features.shape[1] + 1), np.float32)
    # A label that every row has, or that none has, keeps this constant logit.
    parameters[:, -1] = np.where(has_label[0], 1, -1)
    label_indices = np.flatnonzero(has_label.any(axis=0) & ~has_label.all(axis=0))
    if not train.multi_label and label_count == len(label_indices) == 2:
        # With two exclusive labels, the second regression is the negation of the first.
        parameters[0] = _fit_balanced(features, has_label[:, :1], inverse_penalty)[0]
        parameters[1] = -parameters[0]
    else:
        for start in range(0, len(label_indices), LABELS_PER_CHUNK):
            chunk = label_indices[start : start + LABELS_PER_CHUNK]
            parameters[chunk] = _fit_balanced(features, has_label[:, chunk], inverse_penalty)
    return parameters[:, :-1].copy(), parameters[:, -1].copy()


def _fit_balanced(features: Any, has_label: np.ndarray, inverse_penalty: float) -> np.ndarray:
    """Return `[labels, features + 1]` parameters, with positives and negatives weighted equally."""
    prevalence = has_label.mean(axis=0, dtype=np.float32)
    sample_weights = inverse_penalty / 2 / np.where(has_label, prevalence, 1 - prevalence)
    rarity_factor = min(prevalence.mean() / RARE_LABEL_PREVALENCE, 1)
    strength = PRECONDITIONER_STRENGTH * inverse_penalty * rarity_factor
    return fit_binary_regressions(features, has_label, sample_weights, strength).T
