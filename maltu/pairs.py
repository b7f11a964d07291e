"""Pairs: a text and its context, held in one string of a series of normalised texts.

A pair is the normalised context, `SEPARATOR`, and the normalised text. A text whose context is
blank is stored as it is, so pairs and plain texts share a series. Never normalise a pair again,
and split it before it is shown or written.
"""

import polars as pl

# GREEK QUESTION MARK. NFC maps it to a semicolon, so no normalised text contains it.
SEPARATOR = "\u037e"


def join_pairs(contexts: pl.Series, texts: pl.Series) -> pl.Series:
    """Return the pairs of normalised `contexts` and `texts`, under the name of `texts`.

    A blank context leaves its text as it is, and a blank text stays blank.
    """
    return (
        (contexts + SEPARATOR + texts)
        .zip_with((contexts != "") & (texts != ""), texts)
        .alias(texts.name)
    )


def get_texts[Strings: (pl.Series, pl.Expr)](pairs: Strings) -> Strings:
    """Return the text of each of `pairs`, without its context."""
    if isinstance(pairs, pl.Series) and not has_contexts(pairs):
        return pairs
    return pairs.str.replace(f"^[^{SEPARATOR}]*{SEPARATOR}", "")


def get_contexts[Strings: (pl.Series, pl.Expr)](pairs: Strings) -> Strings:
    """Return the context of each of `pairs`, which is '' for a plain text."""
    return pairs.str.extract(f"^([^{SEPARATOR}]*){SEPARATOR}").fill_null("")


def has_contexts(pairs: pl.Series) -> bool:
    """Return whether any of `pairs` has a context."""
    return bool(pairs.str.contains(SEPARATOR, literal=True).any())


def truncate_pairs(pairs: pl.Series, max_characters: int) -> pl.Series:
    """Keep the first `max_characters` of each text of `pairs`, and the last of each context."""
    if not has_contexts(pairs):
        return pairs.str.head(max_characters)
    contexts = get_contexts(pairs).str.tail(max_characters)
    return join_pairs(contexts, get_texts(pairs).str.head(max_characters))


def flatten_pairs(pairs: pl.Series) -> pl.Series:
    """Return the contexts and the texts of `pairs` as separate plain texts, in reading order."""
    return pairs.str.split(SEPARATOR).explode() if has_contexts(pairs) else pairs


def join_pair(context: str, text: str) -> str:
    """Return the pair of one normalised `context` and `text`. See `join_pairs`."""
    return f"{context}{SEPARATOR}{text}" if context and text else text


def split_pair(pair: str) -> tuple[str, str]:
    """Return the context and the text of `pair`. The context of a plain text is ''."""
    context, _, text = pair.rpartition(SEPARATOR)
    return context, text
