"""Rows whose label needs both the text and its context."""

import numpy as np
import polars as pl

from tests.helpers.auto_runs import FILLER_SYLLABLES

PAIR_LABELS = ["기쁨", "분노"]
# The label is 기쁨 only if both texts start with the first keyword.
KEYWORDS = ["기쁨", "분노"]


def make_pair_rows(text_count, seed=0):
    """Return `앞말`, `text` and `label`: up to `text_count` texts, each in two contexts.

    The label is a conjunction, so that linear models learn it too. Either column alone is right
    on at most three rows in four.
    """
    generator = np.random.default_rng(seed)

    def make_text(keyword):
        return f"{keyword} {' '.join(generator.choice(FILLER_SYLLABLES, 4))} {keyword}"

    texts = dict.fromkeys(make_text(KEYWORDS[index % 2]) for index in range(text_count))
    return pl.DataFrame(
        {
            "앞말": make_text(keyword),
            "text": text,
            "label": PAIR_LABELS[not (keyword == KEYWORDS[0] and text.startswith(keyword))],
        }
        for text in texts
        for keyword in KEYWORDS
    )
