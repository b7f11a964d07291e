"""Text normalisation for training and inference, and the forms that define duplicates."""

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from maltu.pairs import get_texts


def normalise_texts(texts: pl.Series) -> pl.Series:
    """Apply NFC to `texts` and strip surrounding whitespace. A null becomes an empty string.

    NFKC would change `ㅋ`, and any further normalisation would make Maltu disagree with a plain
    transformers pipeline on the same model.
    """
    return texts.fill_null("").str.normalize("NFC").str.strip_chars()


def normalise_case_and_spacing(column: str = "text") -> pl.Expr:
    """Return `column` in lower case without whitespace: the key of exact duplicates.

    Only exact duplicates are merged into one row; near-duplicates are not.
    """
    return pl.col(column).str.replace_all(r"\s+", "").str.to_lowercase()


def to_canonical_forms(texts: pl.Series) -> pl.Series:
    """Reduce normalised `texts` to the form that near-duplicates have in common.

    That is their letters and digits in lower case, without standalone jamo such as ㅋㅋ. A text
    with none is reduced to its distinct emoji, or else its distinct jamo, or else its distinct
    punctuation. Contexts are ignored, so that the pairs of one text share a split.
    """
    texts = get_texts(texts)
    forms = texts.str.replace_all(r"[[^\p{L}\p{N}]ㄱ-ㆎ]+", "").str.to_lowercase()
    empty_indices = (forms == "").arg_true()
    if len(empty_indices):
        fallbacks = []
        for pattern in (r"\p{So}", "[ㄱ-ㆎ]", r"\S"):
            characters = pl.first().str.extract_all(pattern).list.unique(maintain_order=True)
            fallbacks.append(characters.list.join("").replace("", None))
        fallback_forms = texts[empty_indices].to_frame().select(pl.coalesce(*fallbacks, pl.lit("")))
        forms = forms.scatter(empty_indices, fallback_forms.to_series())
    return forms


def compute_text_keys(texts: pl.Series) -> np.ndarray:
    """Return a hash of the canonical form of each of `texts`, which is stable across releases."""
    return compute_stable_hashes(to_canonical_forms(texts))


def compute_stable_hashes(texts: pl.Series) -> np.ndarray:
    """Return the 64-bit XXH3 hashes of `texts`. Polars' own hash changes between its versions."""
    return np.fromiter(map(xxh3_64_intdigest, texts.cast(pl.Binary).to_list()), np.uint64)
