"""Label names with optional descriptions, from `--labels` or from a labelling sheet."""

from collections.abc import Iterable, Mapping

import polars as pl

from maltu.errors import require
from maltu.labels import SEPARATOR
from maltu.tables.limits import MAX_LABEL_COUNT
from maltu.text import normalise_texts

# The column of a labelling sheet that lists all the labels. Every row has the same value, so that
# sorting the sheet cannot lose it.
CHOICES_COLUMN = "choices"
# A longer name is probably the rest of a description that has a comma.
MAX_NAME_WORD_COUNT = 3
# The name of `OTHER_LABEL` alone also means "guitar".
OTHER_LABEL_DESCRIPTION = "어느 것에도 해당하지 않는 평범한 글"


def parse_label_descriptions(
    labels: str | Mapping[str, str] | Iterable[str] | None,
) -> dict[str, str] | None:
    """Return each label's description, which may be empty, by its normalised name.

    Args:
        labels: A string such as `기쁨,분노:화가 난다`, a list of its comma-separated parts, or a
            mapping from names to descriptions. For None, the result is None.
    """
    if labels is None:
        return None
    if isinstance(labels, Mapping):
        pairs = [(str(name), description or "") for name, description in labels.items()]
    else:
        parts = labels.split(",") if isinstance(labels, str) else map(str, labels)
        partitions = [part.partition(":") for part in parts if part.strip()]
        pairs = [(name, description) for name, _, description in partitions]
    names = normalise_texts(pl.Series([name for name, _ in pairs], dtype=pl.String))
    descriptions = normalise_texts(pl.Series([text for _, text in pairs], dtype=pl.String))
    require(2 <= len(names) <= MAX_LABEL_COUNT, "--labels takes two or more names, as in 기쁨,분노")
    require(names.str.to_lowercase().is_unique().all(), "--labels has a name twice")
    for name in names:
        is_short = name.count(" ") < MAX_NAME_WORD_COUNT
        require(
            is_short and is_valid_choice_name(name),
            f"--labels has {name!r} for a name; commas only separate labels, and a name is at "
            f"most {MAX_NAME_WORD_COUNT} words with no {SEPARATOR} or colon",
        )
    descriptions = descriptions.str.replace_all(SEPARATOR, " ", literal=True)
    return dict(zip(names, descriptions, strict=True))


def is_valid_choice_name(name: str) -> bool:
    """Return whether `read_choices` can parse `name` from the result of `format_choices`."""
    return bool(name) and SEPARATOR not in name and ":" not in name


def format_choices(label_descriptions: dict[str, str]) -> str:
    """Return `label_descriptions` as the value of `CHOICES_COLUMN`."""
    parts = [
        f"{name}: {description}" if description else name
        for name, description in label_descriptions.items()
    ]
    return f" {SEPARATOR} ".join(parts)


def read_choices(table: pl.DataFrame) -> dict[str, str]:
    """Return the label descriptions in `table`, or none unless it is a sheet that `auto` wrote."""
    if CHOICES_COLUMN not in table.columns or table[CHOICES_COLUMN].dtype != pl.String:
        return {}
    cells = normalise_texts(table[CHOICES_COLUMN])
    values = cells.filter(cells != "").unique()
    if len(values) != 1 or f" {SEPARATOR} " not in values[0]:
        return {}
    partitions = [part.partition(":") for part in values[0].split(SEPARATOR)]
    return {name.strip(): text.strip() for name, _, text in partitions if name.strip()}
