"""Labels that are given by paths: one file or one directory for each label."""

import re
from collections.abc import Sequence
from pathlib import Path

from maltu.tables.column_names import EMOTION_LABEL_PATTERN, get_label_tier
from maltu.tables.directories import (
    count_common_prefix,
    get_name_parts,
    get_word_split,
    is_split_name,
)
from maltu.tables.formats import get_format_suffix

# The value of `label_column` that takes the labels from the paths, whatever their names are.
PATH_LABEL_COLUMN = ":path"
_POLARITY_PATTERN = re.compile(r"(?i)good|bad|like|dislike|좋음|나쁨|만족|불만족?")
# A directory with such a name holds a period or a shard. One digit is a class index.
_PARTITION_NAME_PATTERN = re.compile(
    r"(?i)\d.|.\d|^(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)$"
)


def infer_path_labels(files: Sequence[Path], is_requested: bool) -> list[str] | None:
    """Return the label of each of `files`, from the component of their paths that varies.

    Args:
        files: Files that have no label column.
        is_requested: Whether the user has said that the paths are labels. If not, the names must
            be mostly emotions, be marked as in `label=x`, or be those of directories of text files
            that are not named for periods or shards.

    Returns:
        None if no component has two or more such names.
    """
    paths = [file.absolute() for file in files]
    root_depth = count_common_prefix([path.parent.parts for path in paths])
    parts_by_file = []
    for path in paths:
        *directories, stem = get_name_parts(path)[root_depth:]
        parts_by_file.append([*(name for name in directories if not is_split_name(name)), stem])
    # Directories of tables usually separate sources, such as `naver/reviews.csv`, not classes.
    are_text_files = all(get_format_suffix(path) == ".txt" for path in paths)
    fallback_labels = None
    for depth in range(min(map(len, parts_by_file))):
        labels = _extract_labels([parts[depth] for parts in parts_by_file])
        names = set(labels)
        if len(names) < 2 or "" in names:
            continue
        are_directories = {len(parts) > depth + 1 for parts in parts_by_file}
        # A file beside the labels' directories is more likely to describe them than to be a label.
        if len(are_directories) == 1 and 2 * sum(map(_is_emotion, names)) > len(names):
            return labels
        has_label_key = all("=" in parts[depth] for parts in parts_by_file)
        is_partition = any(map(_PARTITION_NAME_PATTERN.search, names))
        may_be_classes = (are_text_files or has_label_key) and not is_partition
        if is_requested or (are_directories == {True} and may_be_classes):
            fallback_labels = fallback_labels or labels
    return fallback_labels


def _is_emotion(name: str) -> bool:
    return bool(re.match(EMOTION_LABEL_PATTERN, name) or _POLARITY_PATTERN.fullmatch(name))


def _extract_labels(names: list[str]) -> list[str]:
    """Return `names` without what is no part of a label, as in `reviews_train_pos_2`."""
    labels = {name: _remove_split_words(name) for name in set(names)}
    words_by_name = {name: re.split(r"[\s_.\-]+", label) for name, label in labels.items()}
    common_words = set.intersection(*map(set, words_by_name.values()))
    for name, words in words_by_name.items():
        distinct_words = [
            word.rstrip("0123456789")
            for word in words
            if _is_emotion(word) or not (word in common_words or word.isdecimal())
        ]
        if len(distinct_words) == 1 and _is_emotion(distinct_words[0]):
            labels[name] = distinct_words[0]
    return [labels[name] for name in names]


def _remove_split_words(name: str) -> str:
    """Remove from `name` the words that name splits, and the key of a partition like `label=x`."""
    key, separator, value = name.partition("=")
    if separator:
        return value if get_label_tier(key) is not None else ""
    remainder = re.sub(r"[^\W\d_]+", lambda word: "" if get_word_split(word[0]) else word[0], name)
    return name if remainder == name else remainder.strip(" _.-")
