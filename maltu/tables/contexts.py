"""The context column of a table, and the conversion between two columns and pairs."""

import polars as pl

from maltu.errors import MaltuError, Message
from maltu.pairs import get_contexts, get_texts, has_contexts, join_pairs
from maltu.tables.column_inference import require_column
from maltu.tables.column_names import format_names, match_name
from maltu.tables.options import CONTEXT_COLUMN, ReadOptions
from maltu.text import normalise_texts

_TURN_SEPARATOR = " "


def select_context_column(sample: pl.DataFrame, options: ReadOptions) -> str | None:
    """Return the name of the context column in `sample`, or None to read plain texts.

    It is `options.context_column`, or else the column of `options.model_context_column`.
    """
    columns, flag = sample.columns, options.get_flag("context_column")
    if options.context_column:
        name = require_column(options.context_column, columns, flag)
    elif options.context_column is None and options.model_context_column:
        model_column = _find_model_context_column(columns, options)
        if model_column is None:
            if options.require_context:
                raise build_missing_context_error(columns, options)
            return None
        name = model_column
    else:
        return None
    column = sample[name]
    dtype = column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype
    if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
        raise MaltuError(Message(f"the column {name!r} holds no texts; give ", flag, " another"))
    return name


def _find_model_context_column(columns: list[str], options: ReadOptions) -> str | None:
    """Return the column that has the model's name for its contexts, or else Maltu's own name."""
    names = [str(options.model_context_column), CONTEXT_COLUMN]
    if names[0].lower() == "text":
        # In the files that Maltu writes, `text` holds the texts whatever it held in training.
        names.reverse()
    text_column = options.text_column and match_name(options.text_column, columns)
    matches = (match_name(name, columns) for name in names)
    return next((name for name in matches if name not in (None, text_column) and columns[1:]), None)


def build_missing_context_error(columns: list[str], options: ReadOptions) -> MaltuError:
    """Return the error for a table whose `columns` lack the context column of the model."""
    return MaltuError(
        Message(
            f"the model was trained with contexts from the column {options.model_context_column!r},"
            f" but none of the columns here ({format_names(columns)}) holds them; give ",
            options.get_flag("context_column"),
            " the column that does, or '' to read the texts without contexts",
        )
    )


def to_context_strings(column: pl.Series) -> pl.Series:
    """Return a context `column` as strings. A list, such as a dialogue's turns, is joined."""
    if column.dtype == pl.List:
        return column.cast(pl.List(pl.String)).list.join(_TURN_SEPARATOR)
    return column.cast(pl.String)


def attach_contexts(texts: pl.Series, frame: pl.DataFrame, context_column: str | None) -> pl.Series:
    """Pair the normalised `texts` of `frame` with its `context_column`, if that is not None."""
    if context_column is None:
        return texts
    return join_pairs(normalise_texts(to_context_strings(frame[context_column])), texts)


def split_pair_column(frame: pl.DataFrame, with_contexts: bool = False) -> pl.DataFrame:
    """Replace the pairs in the `text` column of `frame` with the columns `context` and `text`.

    If no row has a context, `frame` is returned as it is, unless `with_contexts` is true.
    """
    pairs = frame["text"]
    if not (with_contexts or has_contexts(pairs)):
        return frame
    contexts = get_contexts(pairs).alias(CONTEXT_COLUMN)
    return frame.with_columns(get_texts(pairs)).insert_column(frame.columns.index("text"), contexts)
