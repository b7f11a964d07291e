"""`Classifier`, the Python interface for inference with a trained model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl

from maltu.errors import MaltuError, Translatable, require
from maltu.labels import SEPARATOR, LabelSet
from maltu.models.directory import Manifest, load_label_set, resolve_model_directory
from maltu.models.explanation import Explanation, explain_by_occlusion
from maltu.models.scorer import Precision, Scorer, get_precision, group_by_stage, load_scorer
from maltu.pairs import has_contexts, join_pairs
from maltu.progress import create_progress_bar
from maltu.text import normalise_texts

EXPLAINED_TEXTS_PER_CHUNK = 128

Texts = str | Iterable[str | None]


@dataclass(frozen=True)
class Prediction:
    """A classifier's output for one text.

    Attributes:
        labels: The predicted labels, most probable first. A blank text has none.
        confidence: The probability of the most probable predicted label, if there is one.
        probabilities: The probability of every label, by name. It is empty for a blank text.
        truncated: Whether the text was truncated to `MAX_TEXT_CHARACTERS` characters.
    """

    labels: list[str]
    confidence: float | None
    probabilities: dict[str, float]
    truncated: bool

    @property
    def label(self) -> str | None:
        """The predicted label; several are joined with `|`. None if there is none."""
        return SEPARATOR.join(self.labels) or None

    @property
    def confidences(self) -> dict[str, float]:
        """The probability of each predicted label, most probable first."""
        return {label: self.probabilities[label] for label in self.labels}

    def apply_min_confidence(self, min_confidence: float) -> "Prediction":
        """Return this prediction without the labels whose probability is below `min_confidence`."""
        labels = [label for label in self.labels if self.probabilities[label] >= min_confidence]
        return self if len(labels) == len(self.labels) else replace(self, labels=labels)


class Classifier:
    """A trained model of any kind that labels texts. Create one with `Classifier.load`.

    Args:
        scorer: Computes the model's logits.
        labels: The model's labels and decision thresholds.
        max_length: The model's maximum sequence length in tokens; 0 if it has none.
        context_column: The column of the training rows' contexts. With one, contexts are required.
        optional_contexts: Whether the model accepts contexts without requiring them.
    """

    def __init__(
        self,
        scorer: Scorer,
        labels: LabelSet,
        max_length: int,
        context_column: str | None = None,
        optional_contexts: bool = False,
    ) -> None:
        self.scorer = scorer
        self.label_set = labels
        self.max_length = max_length
        self.context_column = context_column
        self.takes_contexts = bool(context_column) or optional_contexts

    @classmethod
    def load(
        cls,
        path: str | Path,
        device: str | None = None,
        precision: Precision | None = None,
        *,
        exact: bool = False,
        lazy: bool = False,
        use_cache: bool = False,
    ) -> "Classifier":
        """Load a saved model.

        Args:
            path: A model or run directory, builtin:emotions, builtin:kote, or the hub name of a
                transformers classifier.
            device: A torch device, such as `cpu` or `cuda:1`; by default a GPU, if there is one.
            precision: The precision of an encoder's linear layers; by default, the model's own.
            exact: Run every member of an ensemble on every text, in fp32.
            lazy: Load each member of an ensemble only when a text first reaches it.
            use_cache: Reuse the vectors that `auto` or `review` has cached for a linear probe. A
                server must not, since a fast answer would reveal that a text was in their input.
        """
        precisions = get_args(Precision)
        require(
            precision in (None, *precisions), f"precision must be one of {', '.join(precisions)}"
        )
        model_directory = resolve_model_directory(path)
        labels = load_label_set(model_directory)
        scorer = load_scorer(model_directory, device, precision, exact, lazy, use_cache)
        manifest = Manifest.load(model_directory)
        return cls(
            scorer, labels, manifest.max_length, manifest.context_column, manifest.optional_contexts
        )

    @property
    def precision(self) -> Precision:
        """The precision that the model computes in: for an ensemble, its members' lowest."""
        return get_precision(self.scorer)

    @property
    def labels(self) -> list[str]:
        """The names of all labels, in the order of the logits."""
        return self.label_set.names

    def predict(
        self,
        texts: Texts,
        show_progress: bool = False,
        min_confidence: float = 0.0,
        contexts: Texts | None = None,
    ) -> list[Prediction]:
        """Return one prediction for each text, in order.

        Args:
            texts: One string, or an iterable of strings. None and NaN count as blank texts.
            show_progress: Whether to show a progress bar.
            min_confidence: A label whose probability is below this is not given.
            contexts: The context of each text, for a model that was trained with contexts. A text
                whose context is blank or None is read alone.
        """
        check_min_confidence(min_confidence)
        normalised_texts = self.normalise_inputs(texts, contexts)
        probabilities, truncation_mask = self.predict_probabilities(normalised_texts, show_progress)
        predictions = []
        for text, labels, confidence, text_probabilities, is_truncated in zip(
            normalised_texts,
            self.label_set.rank_labels(probabilities),
            self.label_set.compute_confidence(probabilities).tolist(),
            probabilities.tolist(),
            truncation_mask.tolist(),
            strict=True,
        ):
            if not text:
                predictions.append(Prediction([], None, {}, False))
                continue
            prediction = Prediction(
                labels,
                None if np.isnan(confidence) else confidence,
                dict(zip(self.labels, text_probabilities, strict=True)),
                is_truncated,
            )
            predictions.append(prediction.apply_min_confidence(min_confidence))
        return predictions

    def explain(
        self, texts: Texts, show_progress: bool = False, contexts: Texts | None = None
    ) -> list[Explanation]:
        """Attribute each text's top label to its words, by removing one word at a time.

        Args:
            texts: One string, or an iterable of strings.
            show_progress: Whether to show a progress bar.
            contexts: As for `predict`. A context stays whole, and its words are not weighted.

        Returns:
            For each text, a list of `(word, weight)`. The weight is the decrease in the top label's
            probability without the word, so it is negative for evidence against the label.
        """
        return self.explain_normalised(self.normalise_inputs(texts, contexts), show_progress)

    def explain_normalised(
        self, normalised_texts: pl.Series, show_progress: bool = False
    ) -> list[Explanation]:
        """Return what `explain` does, for `normalised_texts`, which may be pairs."""
        self._check_contexts_allowed(normalised_texts)
        text_count = len(normalised_texts)
        explanations: dict[int, Explanation] = {}
        with create_progress_bar("Explaining", text_count, "texts", show=show_progress) as bar:
            for offset in range(0, text_count, EXPLAINED_TEXTS_PER_CHUNK):
                chunk = normalised_texts.slice(offset, EXPLAINED_TEXTS_PER_CHUNK)
                # A text's variants stay at its own stage of a cascade, or a word's weight would
                # include the difference between two stages.
                for indices, scorer in group_by_stage(self.scorer, chunk):
                    stage = Classifier(scorer, self.label_set, 0, optional_contexts=True)
                    stage_explanations = stage._explain_chunk(chunk[indices])
                    explanations.update(zip(offset + indices, stage_explanations, strict=True))
                bar.update(len(chunk))
        return [explanations[index] for index in range(text_count)]

    def _explain_chunk(self, texts: pl.Series) -> list[Explanation]:
        def compute_probabilities(variants: pl.Series) -> np.ndarray:
            return self.predict_probabilities(variants)[0]

        label_indices = self.label_set.select_top_label(compute_probabilities(texts))
        return explain_by_occlusion(texts.to_list(), label_indices, compute_probabilities)

    def normalise_inputs(self, texts: Texts, contexts: Texts | None = None) -> pl.Series:
        """Normalise `texts`, and pair each with its element of `contexts`.

        Raises:
            MaltuError: `contexts` is missing or unexpected for this model, or has another length.
        """
        normalised_texts = _to_normalised_series(texts, "texts")
        if contexts is None:
            require(
                not self.context_column or normalised_texts.is_empty(),
                Translatable(
                    "this model was trained with contexts from {column!r}; give contexts, one for"
                    " each text, with an empty string for a text that has none",
                    column=self.context_column,
                ),
            )
            return normalised_texts
        normalised_contexts = _to_normalised_series(contexts, "contexts")
        require(
            len(normalised_contexts) == len(normalised_texts),
            Translatable(
                "contexts must have one element for each text: it has {context_count:,}, and"
                " texts has {text_count:,}",
                context_count=len(normalised_contexts),
                text_count=len(normalised_texts),
            ),
        )
        pairs = join_pairs(normalised_contexts, normalised_texts)
        self._check_contexts_allowed(pairs)
        return pairs

    def _check_contexts_allowed(self, pairs: pl.Series) -> None:
        require(
            self.takes_contexts or not has_contexts(pairs),
            Translatable(
                "this model was trained without contexts; give it texts alone, or train one with"
                " a context column"
            ),
        )

    def predict_probabilities(
        self, texts: pl.Series, show_progress: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities `[texts, labels]`, and a mask of the truncated texts.

        Args:
            texts: Normalised texts, which may be pairs. Duplicates run through the model once.
            show_progress: Whether to show a progress bar.
        """
        self._check_contexts_allowed(texts)
        if texts.is_empty():
            return np.empty((0, len(self.labels)), np.float32), np.empty(0, bool)
        logits, truncation_mask = self.scorer.compute_logits(texts.unique().sort(), show_progress)
        inverse_indices = texts.rank("dense").to_numpy() - 1
        probabilities = self.label_set.to_probabilities(logits)
        return probabilities[inverse_indices], truncation_mask[inverse_indices]


def check_min_confidence(min_confidence: float) -> None:
    """Raise `MaltuError` unless `min_confidence` is from 0 to 1."""
    if not 0 <= min_confidence <= 1:
        raise MaltuError(
            f"min_confidence is a probability from 0 to 1, such as 0.7, not {min_confidence:g}"
        )


def _to_normalised_series(texts: Texts, argument_name: str) -> pl.Series:
    """Convert `texts`, a caller's `argument_name`, to a normalised series with '' for a null."""
    try:
        values = [texts] if isinstance(texts, str) else list(texts)
        # pandas marks an empty cell with NaN, the one value that differs from itself.
        strings = [value if value == value else None for value in values]
        return normalise_texts(pl.Series(strings, dtype=pl.String))
    except (TypeError, UnicodeError) as error:
        raise MaltuError(
            f"{argument_name} must be valid strings: {error}".splitlines()[0]
        ) from error
