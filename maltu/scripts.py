"""The writing system of a text, which decides whether a model can read it."""

import numpy as np
import polars as pl

from maltu import pairs

# A text belongs to the first script that it matches. The last pattern matches any text.
SCRIPT_PATTERNS = {
    "hangul": r"\p{Hangul}",
    "han_or_kana": r"[\p{Han}\p{Hiragana}\p{Katakana}]",
    "other": r"[\p{L}--\p{Latin}--\p{Common}]{2}",
    # A word, unlike the letters of a product code such as AB-1234.
    "latin": r"(?:^|\s)[^\s\d]*\p{Latin}{2}[^\s\d]*(?:\s|$)",
    "emoji": r"\p{Extended_Pictographic}",
    "none": "",
}
# A model reads the scripts of at least this fraction of its labelled texts.
MIN_SCRIPT_FRACTION = 0.05


def detect_scripts(texts: pl.Series) -> np.ndarray:
    """Return the index in `SCRIPT_PATTERNS` of the script of each of `texts`."""
    texts = pairs.get_texts(texts)
    script_indices = np.zeros(len(texts), int)
    remaining_indices = np.arange(len(texts))
    for pattern in SCRIPT_PATTERNS.values():
        is_match = texts.gather(remaining_indices).str.contains(pattern).to_numpy()
        remaining_indices = remaining_indices[~is_match]
        script_indices[remaining_indices] += 1
    return script_indices


def find_readable_scripts(texts: pl.Series) -> np.ndarray:
    """Return a mask of the scripts that a model reads, if its labelled rows have `texts`."""
    counts = np.bincount(detect_scripts(texts), minlength=len(SCRIPT_PATTERNS))
    return (counts >= MIN_SCRIPT_FRACTION * len(texts)) | _create_mask("emoji")


def infer_readable_scripts(label_names: list[str]) -> np.ndarray:
    """Return that mask for a model with unknown texts: Hangul, if `label_names` are Korean."""
    if (detect_scripts(pl.Series(label_names)) == 0).any():
        return _create_mask("hangul", "emoji")
    return ~_create_mask("none")


def _create_mask(*script_names: str) -> np.ndarray:
    return np.isin(list(SCRIPT_PATTERNS), script_names)
