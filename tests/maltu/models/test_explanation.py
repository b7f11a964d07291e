"""Which words of a long text are explained."""

import numpy as np
import pytest

from maltu.models.explanation import explain_by_occlusion


def compute_probabilities(texts):
    """Return a probability that rises with the keyword, and is highest for a few stray words."""
    is_short = texts.str.count_matches(" ") < 20
    return (0.3 + 0.3 * texts.str.contains("좋다") + 0.39 * is_short).to_numpy()[:, None]


@pytest.mark.parametrize("word_count", [129, 140, 257, 385, 1030])
def test_deciding_word_is_weighed_wherever_it_is(word_count):
    generator = np.random.default_rng(word_count)
    for keyword_index in [0, word_count - 1, *generator.integers(word_count, size=5)]:
        words = ["영화가"] * word_count
        words[keyword_index] = "좋다"
        [explanation] = explain_by_occlusion([" ".join(words)], [0], compute_probabilities)
        assert [word for word, weight in explanation if weight] == ["좋다"]
        assert len(explanation.occluded_indices) == (word_count if word_count <= 140 else 128)
