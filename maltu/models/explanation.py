"""Word attributions for any model, by occlusion: each word is removed in turn."""

from collections.abc import Callable

import numpy as np
import polars as pl

from maltu.pairs import SEPARATOR, split_pair

# Only one passage of a long text is explained, which bounds the model's input. A text is explained
# whole if its words times its characters are within the product of these limits.
MAX_PASSAGE_WORDS = 128
MAX_PASSAGE_CHARACTERS = 2000
# For `format_top_words`. A smaller weight would print as 0.000.
TOP_WORD_COUNT = 5
MIN_PRINTED_WEIGHT = 5e-4
MAX_PRINTED_WORD_LENGTH = 40


class Explanation(list[tuple[str, float]]):
    """A text's words, each with its attribution weight.

    Attributes:
        occluded_indices: The indices of the words that were occluded. The others have weight 0.
    """

    occluded_indices: range


def explain_by_occlusion(
    texts: list[str],
    label_indices: np.ndarray,
    compute_probabilities: Callable[[pl.Series], np.ndarray],
) -> list[Explanation]:
    """Weight each word by the decrease in a label's probability when the word is removed.

    Of a long text, only the passage in which the label is most probable is explained.

    Args:
        texts: The normalised texts to explain. A pair keeps its context in every variant.
        label_indices: The label to explain for each text.
        compute_probabilities: Maps texts to probabilities `[texts, labels]`.
    """
    split_pairs = list(map(split_pair, texts))
    prefixes = [
        context and context[-MAX_PASSAGE_CHARACTERS:] + SEPARATOR for context, _ in split_pairs
    ]

    def score_variants(variants_by_text: list[list[str]]) -> list[np.ndarray]:
        """Return the probability of each text's label for each of its variants, in one call."""
        all_variants = [
            prefix + variant
            for prefix, variants in zip(prefixes, variants_by_text, strict=True)
            for variant in variants
        ]
        probabilities = compute_probabilities(pl.Series(all_variants, dtype=pl.String))
        boundaries = np.cumsum([len(variants) for variants in variants_by_text])[:-1]
        groups = np.split(probabilities, boundaries)
        return [group[:, label] for group, label in zip(groups, label_indices, strict=True)]

    words_by_text = [text.split() for _, text in split_pairs]
    passages_by_text = [_split_passages(words) for words in words_by_text]
    # A text with a single passage needs no model call to choose it.
    passage_scores = score_variants(
        [list(passages.values()) if len(passages) > 1 else [] for passages in passages_by_text]
    )
    starts, variants_by_text = [], []
    for passages, scores in zip(passages_by_text, passage_scores, strict=True):
        start = list(passages)[scores.argmax()] if len(scores) else 0
        starts.append(start)
        variants_by_text.append(_build_occluded_variants(passages[start].split()))

    explanations = []
    variant_scores = score_variants(variants_by_text)
    for words, start, scores in zip(words_by_text, starts, variant_scores, strict=True):
        end = start + len(scores) - 1
        weights = np.zeros(len(words))
        weights[start:end] = scores[0] - scores[1:]
        explanation = Explanation(zip(words, weights.tolist(), strict=True))
        explanation.occluded_indices = range(start, end)
        explanations.append(explanation)
    return explanations


def format_top_words(explanation: Explanation) -> str:
    """Format the words with the largest positive weights in `explanation` as one line."""
    top_words = sorted(explanation, key=lambda pair: -pair[1])[:TOP_WORD_COUNT]
    return ", ".join(
        f"{word[:MAX_PRINTED_WORD_LENGTH]} ({weight:+.3f})"
        for word, weight in top_words
        if weight >= MIN_PRINTED_WEIGHT
    )


def _split_passages(words: list[str]) -> dict[int, str]:
    """Join `words` into at least one passage, each keyed by the index of its first word."""
    text = " ".join(words)
    if len(words) * len(text) <= MAX_PASSAGE_WORDS * MAX_PASSAGE_CHARACTERS:
        return {0: text}
    passages: dict[int, str] = {}
    start = 0
    while start < len(words):
        passage = " ".join(words[start : start + MAX_PASSAGE_WORDS])[:MAX_PASSAGE_CHARACTERS]
        passages[start] = passage
        start += len(passage.split())
    # A model is often surest of a few stray words, so the last passage is extended backwards.
    start, passage = passages.popitem()
    while (
        start > max(0, len(words) - MAX_PASSAGE_WORDS)
        and len(words[start - 1]) + len(passage) < MAX_PASSAGE_CHARACTERS
    ):
        start -= 1
        passage = f"{words[start]} {passage}"
    return passages | {start: passage}


def _build_occluded_variants(words: list[str]) -> list[str]:
    """Return the text of all `words`, followed by that text without each word in turn."""
    occluded = (" ".join(words[:index] + words[index + 1 :]) for index in range(len(words)))
    return [" ".join(words), *occluded]
