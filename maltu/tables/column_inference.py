"""Selection of the text, label and group columns, from their names and a sample of rows."""

import logging
import re
from collections.abc import Callable

import polars as pl

from maltu.errors import Advice, Flag, MaltuError, Message
from maltu.tables.column_names import (
    BOOLEAN_VALUES,
    EMOTION_LABEL_PATTERN,
    METADATA_NAME_PATTERN,
    RATING_TIER,
    TRANSLATION_NAME_PATTERN,
    TRUE_VALUES,
    format_names,
    get_label_tier,
    get_text_tier,
    has_text_suffix,
    match_name,
    normalise_name,
)
from maltu.tables.column_statistics import (
    ColumnSamples,
    collect_samples,
    compute_match_fraction,
    has_emotion_labels,
    has_hangul,
    has_phrases,
    has_scalar_dtype,
    is_categorical,
    is_identifier,
    is_korean_prose,
    is_prose,
    is_row_id,
)
from maltu.tables.label_fields import describe_fields, split_field_path
from maltu.tables.options import ReadOptions
from maltu.text import normalise_texts

logger = logging.getLogger("maltu")

# A model's predictions, from `classify`, `review` or Label Studio, are neither texts nor labels.
_PREDICTION_NAME_PATTERN = re.compile(
    r"(?:predicted|confidence|truncated|suggested|doubt)(?:_\d+)*|predictions\..*"
)
# A 0/1 column with a name such as `is_deleted` is metadata, not a label.
_METADATA_FLAG_PATTERN = re.compile(r"(?:^|\.)(?:is|has)[_A-Z]|여부$")


class NoLabelColumnError(MaltuError):
    """A file that was read as labelled has no column that looks like labels."""


class UnknownLabelColumnError(MaltuError):
    """A file lacks the label column that `label_column` names."""


# Either is raised for a file without labels, such as a contest's test file.
MISSING_LABEL_ERRORS = (NoLabelColumnError, UnknownLabelColumnError)


class NoGroupColumnError(MaltuError):
    """A file lacks the requested group column, which is allowed in a held-out file."""


def require_column(name: str, columns: list[str], flag: Flag | str) -> str:
    """Return the element of `columns` that `name` refers to, or raise an error naming `flag`."""
    column = match_name(name, columns)
    if column is None:
        raise MaltuError(
            Message(f"it has no column {name!r}; give ", flag, f" one of {format_names(columns)}")
        )
    return column


def read_groups(frame: pl.DataFrame, options: ReadOptions) -> pl.Series:
    """Return `options.group_column` of `frame`, stripped and in lower case; "" means no group."""
    flag = options.get_flag("group_column")
    try:
        name = require_column(str(options.group_column), frame.columns, flag)
    except MaltuError as error:
        raise NoGroupColumnError(error.message) from None
    return normalise_texts(frame[name].cast(pl.String)).str.to_lowercase()


def select_text_column(frame: pl.DataFrame, options: ReadOptions) -> str:
    """Return the name of the text column in `frame`, a sample of the table.

    It is `options.text_column`, or else the column with a conventional name, or else the only one
    that looks like prose.
    """
    flag = options.get_flag("text_column")
    if options.text_column is not None:
        return require_column(options.text_column, frame.columns, flag)
    names = [name for name in frame.columns if not _PREDICTION_NAME_PATTERN.fullmatch(name)]
    list_names = [name for name in names if "." in name and frame[name].dtype == pl.List(pl.String)]
    scalar_names = [name for name in names if not frame[name].dtype.is_nested()]

    conventional_names = _select_best_tier(scalar_names, get_text_tier)
    conventional_names = conventional_names or _select_best_tier(list_names, get_text_tier)
    samples = collect_samples(frame, conventional_names, explode_lists=True)
    korean_names = [name for name, values in samples.items() if has_hangul(values, 0.1)]
    if korean_names and "." not in korean_names[0]:
        return _require_single_candidate(korean_names, "text", options)

    samples |= collect_samples(frame, _exclude_label_names(scalar_names))
    if conventional_names:
        candidates = _find_text_candidates(
            korean_names or conventional_names, bool(korean_names), samples
        )
        return _require_single_candidate(candidates, "text", options)

    if not any(map(is_prose, samples.values())):
        items = collect_samples(frame, _exclude_label_names(list_names), explode_lists=True)
        samples |= {name: values for name, values in items.items() if is_korean_prose(values)}
    candidates = [
        name
        for name, values in samples.items()
        if compute_match_fraction(values, r"\p{L}") > 0.3 and not is_identifier(values)
    ]
    candidates = _filter_or_keep(candidates, lambda name: not is_categorical(samples[name]))
    candidates = _filter_or_keep(candidates, lambda name: has_phrases(samples[name]))
    candidates = _filter_or_keep(candidates, lambda name: has_hangul(samples[name]))
    if not candidates:
        cause = f"none of its columns ({format_names(frame.columns)}) looks like text"
        raise MaltuError(Message(cause, "; name one with ", flag))
    return _require_single_candidate(candidates, "text", options)


def _find_text_candidates(
    conventional_names: list[str], are_korean: bool, samples: ColumnSamples
) -> list[str]:
    """Compare conventionally named columns that are nested, or not Korean, with the other columns.

    Args:
        conventional_names: The columns whose names suggest that they hold the texts.
        are_korean: Whether those columns contain Hangul.
        samples: The values of those columns and of the alternatives.
    """
    other_names = [
        name
        for name in samples
        if name not in conventional_names and not METADATA_NAME_PATTERN.search(name)
    ]
    prose_names = [name for name in other_names if is_korean_prose(samples[name])]
    translation_names = list(filter(TRANSLATION_NAME_PATTERN.search, prose_names))
    if not are_korean and len(translation_names) == 1:
        logger.info(
            "Using the Korean column %r as the text, not %s.",
            translation_names[0],
            format_names(conventional_names),
        )
        return translation_names
    if "." not in conventional_names[0]:
        return conventional_names + [name for name in prose_names if "." not in name]

    top_level_names = [
        name
        for name in other_names
        if "." not in name and has_text_suffix(name) and has_phrases(samples[name])
    ]
    if top_level_names:
        return top_level_names
    alternatives = [
        name
        for name, values in samples.items()
        if "." not in name and is_prose(values) and (has_hangul(values) or not are_korean)
    ]
    if not alternatives and not are_korean:
        alternatives = prose_names
    if not alternatives:
        return conventional_names
    return alternatives + [
        name for name in conventional_names if name in samples and not is_categorical(samples[name])
    ]


def select_label_columns(
    frame: pl.DataFrame, text_column: str, has_column_names: bool, options: ReadOptions
) -> list[str]:
    """Return the name of the label column, or the names of several 0/1 label columns.

    Args:
        frame: A sample of the table.
        text_column: The name of the text column, which is excluded.
        has_column_names: Whether the names come from a header. If not, only values are used.
        options: Its `label_column` overrides the inference.
    """
    flag = options.get_flag("label_column")
    if options.label_column:
        return _resolve_label_columns(options.label_column, frame.columns, text_column, flag)
    names = [
        name
        for name in frame.columns
        if name != text_column and not _PREDICTION_NAME_PATTERN.fullmatch(name)
    ]
    candidates = _select_conventional_label_names(names)
    has_single_best_name = len(candidates) == 1 and get_label_tier(candidates[0]) == 0
    if has_column_names and has_single_best_name and collect_samples(frame, candidates):
        return candidates

    samples = collect_samples(frame, names, explode_lists=True)
    are_numbered = all(re.fullmatch(r"column_\d+", name) for name in (text_column, *names))
    if not has_column_names or are_numbered:
        candidates = [name for name, values in samples.items() if not is_row_id(values)]
        candidates = _filter_or_keep(candidates, lambda name: has_emotion_labels(samples[name]))
        if not candidates and frame.height <= 10:  # So few ratings may well all differ.
            candidates = list(samples)
    else:
        conventional_names = _select_conventional_label_names(list(samples))
        tier = get_label_tier(conventional_names[0]) if conventional_names else None
        indicator_names = [] if tier == 0 else _find_indicator_columns(frame, names)
        if indicator_names:
            return indicator_names
        if tier is not None and tier < RATING_TIER:
            candidates = conventional_names
        else:
            emotion_names = [
                name
                for name, values in samples.items()
                if name not in conventional_names and has_emotion_labels(values)
            ]
            if not conventional_names and len(emotion_names) == 1:
                logger.info(
                    "Using %r as the label column, based on its values; %s overrides this.",
                    emotion_names[0],
                    options.format_flag("label_column"),
                )
            candidates = (conventional_names + emotion_names) or candidates
    if not candidates:
        for name in names:
            message = describe_fields(frame[name], options)
            if message:
                raise NoLabelColumnError(message)
        raise _build_no_label_error(frame.columns, samples, flag)
    return [_require_single_candidate(candidates, "label", options)]


def _resolve_label_columns(
    requested: str | list[str], columns: list[str], text_column: str, flag: Flag | str
) -> list[str]:
    """Return the `columns` that `requested` names: one, a list, `a,b,c`, or a parent path.

    For `COLUMN.FIELD`, it is the column whose cells have the field.
    """
    if isinstance(requested, list):
        requested_names = requested
    elif match_name(requested, columns):
        requested_names = [requested]
    else:
        prefix = f"{normalise_name(requested)}."
        child_names = [name for name in columns if normalise_name(name).startswith(prefix)]
        field_path = split_field_path(requested, columns)
        requested_names = child_names or (
            [field_path[0]] if field_path else str(requested).split(",")
        )
    try:
        names = list(dict.fromkeys(require_column(name, columns, flag) for name in requested_names))
    except MaltuError as error:
        raise UnknownLabelColumnError(error.message) from None
    if text_column in names:
        raise MaltuError(Message(f"{text_column!r} is the text column; give ", flag, " another"))
    return names


def _build_no_label_error(
    columns: list[str], samples: ColumnSamples, flag: Flag | str
) -> NoLabelColumnError:
    """Return the error for a table without labels, which suggests its categorical columns."""
    cause = f"none of its columns ({format_names(columns)}) looks like labels"
    categorical_names = [
        name for name, values in samples.items() if values.n_unique() > 1 and is_categorical(values)
    ]
    if categorical_names:
        cause += f", though the values of {format_names(categorical_names)} recur"
    return NoLabelColumnError(Message(cause, "; name one, or several 0/1 columns, with ", flag))


def _select_conventional_label_names(names: list[str]) -> list[str]:
    """Return the best top-level label names, and the best overall.

    A nested field may label something else, such as a product, so it never displaces the former.
    """
    top_level_names = _select_best_tier([name for name in names if "." not in name], get_label_tier)
    return list(dict.fromkeys(top_level_names + _select_best_tier(names, get_label_tier)))


def _find_indicator_columns(frame: pl.DataFrame, names: list[str]) -> list[str]:
    """Return the only group of 0/1 columns that names emotions or covers 90% of the rows."""
    columns_by_parent: dict[str, dict[str, pl.Series]] = {}
    for name in names:
        if not has_scalar_dtype(frame[name]):
            continue
        values = normalise_texts(frame[name].cast(pl.String))
        values = values.str.to_lowercase().str.strip_suffix(".0")
        if values.is_in(BOOLEAN_VALUES).all() and (values != "").any():
            parent = name.rpartition(".")[0]
            columns_by_parent.setdefault(parent, {})[name] = values.is_in(TRUE_VALUES)

    has_label_name = bool(_select_best_tier(names, get_label_tier))
    groups = []
    for parent, columns in columns_by_parent.items():
        last_keys = pl.Series([name.rpartition(".")[2] for name in columns])
        emotion_count = last_keys.str.contains(EMOTION_LABEL_PATTERN).sum()
        indicators = {
            name: values
            for name, values in columns.items()
            if not _METADATA_FLAG_PATTERN.search(name)
        }
        covered_row_count = 0
        if len(indicators) > 2:
            covered_row_count = int((pl.DataFrame(indicators).sum_horizontal() > 0).sum())
        covers_rows = covered_row_count >= 0.9 * frame.height and not has_label_name
        if len(indicators) > 1 and (
            emotion_count > 1 or get_label_tier(parent) == 0 or covers_rows
        ):
            groups.append(list(indicators))
    return groups[0] if len(groups) == 1 else []


def _exclude_label_names(names: list[str]) -> list[str]:
    return [name for name in names if get_label_tier(name) is None]


def _select_best_tier(names: list[str], get_tier: Callable[[str], int | None]) -> list[str]:
    """Return the `names` with the highest-priority tier, preferring top-level names to paths."""
    tiers = {name: get_tier(name) for name in names}
    ranks = {name: (tier, "." in name) for name, tier in tiers.items() if tier is not None}
    best_rank = min(ranks.values(), default=None)
    return [name for name, rank in ranks.items() if rank == best_rank]


def _filter_or_keep(names: list[str], predicate: Callable[[str], bool]) -> list[str]:
    """Return the `names` that satisfy `predicate`, or all of them if none does."""
    return list(filter(predicate, names)) or names


def _require_single_candidate(candidates: list[str], role: str, options: ReadOptions) -> str:
    """Return the only candidate for `role` ("text" or "label"), or raise if there are several."""
    if len(candidates) > 1:
        cause = f"the columns {format_names(candidates)} could each be the {role}"
        message = Message(cause, "; choose with ", options.get_flag(f"{role}_column"))
        if role == "text" and options.can_add_context:
            advice = Advice(
                ", and the first text of a pair with ", options.get_flag("context_column")
            )
            message = Message(message, advice)
        raise MaltuError(message)
    return candidates[0]
