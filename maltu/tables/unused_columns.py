"""Detection of columns that hold text, but are not the text column that Maltu inferred."""

import re
import shlex
from collections.abc import Collection

import polars as pl

from maltu.errors import Advice, Message, Translatable
from maltu.tables.column_names import format_names, get_label_tier, get_text_tier
from maltu.tables.column_statistics import (
    collect_samples,
    compute_match_fraction,
    is_categorical,
    is_identifier,
    is_korean_prose,
)
from maltu.tables.options import ReadOptions
from maltu.tables.prediction_columns import drop_prediction_columns

# The usual names of a row's second text, which may be one word, or the same in many rows.
_SECOND_TEXT_NAME_PATTERN = re.compile(
    r"(?i)pair|context|title|subject|headline|summary|premise|hypothesis|question|prompt|aspect"
    r"|(?:sentence|text|문장)[ _]?[\dab]$|제목|맥락|문맥|질문|전제|가설|속성|요약|장점|단점"
)
_PERSON_NAME_PATTERN = re.compile(r"(?i)(?:user|author|name)$|작성자|이름|닉네임")
_THREE_WORDS_PATTERN = r"\p{L}{2}\S*\s+\p{L}+\S*\s+\p{L}{2}"
_DATE_PATTERN = r"^\d+\s*[-./년]|\d:\d\d"


def describe_unused_text_columns(
    sample: pl.DataFrame, text_column: str, used_columns: Collection[str], options: ReadOptions
) -> Message | None:
    """Return a note that names the other columns of texts in `sample`, or None if it has none.

    Args:
        sample: A sample of the table.
        text_column: The inferred text column.
        used_columns: The columns that are read for another purpose, such as the labels.
        options: Supplies the spelling of flags.
    """
    names = [
        name
        for name in drop_prediction_columns(sample).columns
        if name != text_column and name not in used_columns
        if get_label_tier(name) is None and not _PERSON_NAME_PATTERN.search(name)
    ]
    samples = collect_samples(sample, names, explode_lists=True)
    unused_names = [name for name, values in samples.items() if _holds_texts(name, values)]
    if not unused_names:
        return None
    cause = Translatable(
        "Only the column {column} is read as the text, so the model does not see {others}.",
        column=repr(text_column),
        others=format_names(unused_names, 5),
    )
    if not options.can_add_context:
        advice = Translatable(
            "To use several, join them in one column and choose it with {flag}.",
            flag=options.get_flag("text_column"),
        )
        return Message(cause, Advice(" ", advice))
    flag = options.get_flag("context_column")
    column = min(unused_names, key=lambda name: not _is_second_text_name(name))
    advice = Translatable(
        "To train with a second column as the context of each text, give {flag} {column}.",
        flag=flag,
        column=shlex.quote(column),
    )
    if column != "text_pair":
        return Message(cause, Advice(" ", advice))
    # transformers reads `text_pair` second, but a context is read first.
    order_advice = Translatable(
        "A transformers classifier that was trained on these two columns needs {flag} {column}.",
        flag=flag,
        column=shlex.quote(text_column),
    )
    return Message(cause, Advice(" ", advice, " ", order_advice))


def _is_second_text_name(name: str) -> bool:
    return bool(_SECOND_TEXT_NAME_PATTERN.search(name))


def _holds_texts(name: str, values: pl.Series) -> bool:
    """Return whether the column `name` holds texts, judged by that name and by its `values`."""
    if compute_match_fraction(values, _DATE_PATTERN) > 0.5 or is_identifier(values):
        return False
    if _is_second_text_name(name) or get_text_tier(name) is not None:
        return compute_match_fraction(values, r"\p{L}") > 0.5
    has_sentences = compute_match_fraction(values, _THREE_WORDS_PATTERN) > 0.5
    return is_korean_prose(values) or (has_sentences and not is_categorical(values))
