"""Recognition of the columns that `classify`, `review` and `auto` append to a file."""

import re
from itertools import pairwise

import polars as pl

# The read options that a labelling sheet may record, each in a constant column of that name.
SHEET_SETTING_COLUMNS = ("text_column", "context_column", "label_separator", "blank_labels")
# The name of an appended column, with the numeric suffixes that avoid a name collision.
_APPENDED_NAME_PATTERN = re.compile(
    r"(?s)(predicted|confidence|suggested|doubt|truncated|explanation|probability_.+"
    rf"|choices|{'|'.join(SHEET_SETTING_COLUMNS)})(_\d+)*"
)
# The first two columns that `classify`, `review` and a labelling sheet append.
_FIRST_APPENDED_PAIRS = (
    ("predicted", "confidence"),
    ("suggested", "doubt"),
    ("choices", "suggested"),
)
# The column to fill in on a labelling sheet.
SHEET_LABEL_COLUMN = "label"


def is_maltu_output(frame: pl.DataFrame) -> bool:
    """Return whether `frame` has appended predictions, or is a table of misclassified rows."""
    error_columns = {"predicted_probability", "share_of_seeds"}.intersection(frame.columns)
    if error_columns and "predicted" in frame:
        return True
    return drop_prediction_columns(frame).width < frame.width


def is_labelling_sheet(frame: pl.DataFrame) -> bool:
    """Return whether `frame` has the columns of a labelling sheet that `auto` wrote."""
    return {SHEET_LABEL_COLUMN, "choices", "suggested"}.issubset(frame.columns)


def read_sheet_setting(frame: pl.DataFrame, name: str) -> str | None:
    """Return the value that a labelling sheet records for `name`, of `SHEET_SETTING_COLUMNS`."""
    if not is_labelling_sheet(frame) or name not in frame:
        return None
    return next(filter(None, frame[name].cast(pl.String)), None)


def drop_prediction_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` without the columns that Maltu appended, which are not texts or labels."""
    matches = map(_APPENDED_NAME_PATTERN.fullmatch, frame.columns)
    base_names = [match[1] if match else None for match in matches]
    first_appended_index = next(
        (
            index
            for index, pair in enumerate(pairwise(base_names))
            if index > 0 and pair in _FIRST_APPENDED_PAIRS
        ),
        len(base_names),
    )
    kept_indices = [
        index
        for index, base_name in enumerate(base_names)
        if index < first_appended_index or not base_name
    ]
    return frame[:, kept_indices]
