"""The data files under a directory, and the splits that their paths name."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from maltu.errors import MaltuError
from maltu.tables.column_names import format_names
from maltu.tables.formats import SUPPORTED_SUFFIXES, get_format_suffix
from maltu.tables.in_memory import InMemoryTable
from maltu.tables.options import ReadOptions

logger = logging.getLogger("maltu")

# Texts that a data set provides without labels, such as IMDb's `unsup`.
UNLABELLED_SPLIT = "unlabelled"
# The words of the `datasets` library, their Korean equivalents, and compounds such as `testset`.
_SPLIT_WORD_PATTERN = re.compile(
    r"(?:(?P<train>train|training|학습|훈련)"
    r"|(?P<validation>validation|valid|val|dev|검증)"
    r"|(?P<test>test|testing|eval|evaluation|holdout|heldout|테스트)"
    rf"|(?P<{UNLABELLED_SPLIT}>unsup|unsupervised|unlabell?ed))"
    r"용?(?:data|데이터)?(?:set|셋)?"
)
# Words that do not distinguish a file, as in `test_data` and `test-00000-of-00002`.
_FILLER_WORDS = {"data", "dataset", "set", "split", "of", "데이터", "데이터셋"}
# Files that describe a data set, cache a transformation of it, or show a contest's answer format.
_AUXILIARY_FILE_PATTERN = re.compile(
    r"(?i)dataset[_-](?:dict|infos?|metadata)\.json|cache-.*\.arrow|(?:readme|licen[cs]e)\.txt"
    r"|(?:sample[_ -]?submission|submission[_ -]?sample).*"
)


def list_files(path: Path | InMemoryTable, options: ReadOptions) -> Sequence[Path | InMemoryTable]:
    """Return `[path]` or, for a directory, the files that `list_directory` finds."""
    if isinstance(path, InMemoryTable) or not path.is_dir():
        return [path]
    return list_directory(path, options)


def list_directory(directory: Path, options: ReadOptions) -> list[Path]:
    """Return the data files under `directory`, in order of name.

    Hidden files, Maltu's output directories, a data set's auxiliary files and the label files in
    `options` are excluded.
    """
    label_files = [
        Path(value).expanduser().resolve()
        for value in (options.label_names, options.label_map)
        if value and not isinstance(value, dict)
    ]
    entries = sorted(directory.rglob("*"), key=lambda entry: entry.parts)
    # The outputs of a run, a sweep or a study under the directory are not the user's data.
    output_directories = {
        entry.parent
        for entry in entries
        if entry.name in ("sweep.json", "study.json")
        or (entry.name == "run.json" and entry.with_name("config.yaml").exists())
    }
    files = [
        entry
        for entry in entries
        if not any(part.startswith((".", "~$")) for part in entry.relative_to(directory).parts)
        and output_directories.isdisjoint(entry.parents)
        and entry.is_file()
        and entry.resolve() not in label_files
        and not (options.use_metadata and _is_auxiliary_file(entry))
    ]
    # Arrow files are found by the metadata rules, which exclude the caches beside them.
    suffixes = [name for name in SUPPORTED_SUFFIXES if options.use_metadata or name != ".arrow"]
    data_files = [file for file in files if get_format_suffix(file) in suffixes]
    if not data_files:
        raise MaltuError(f"{directory}: the directory holds no {', '.join(suffixes)} file")
    other_names = [file.name for file in files if get_format_suffix(file) not in suffixes]
    if other_names:
        skipped_names = format_names(other_names, 5)
        logger.info("%s: skipped %s, of no supported format.", directory, skipped_names)
    return data_files


def _is_auxiliary_file(path: Path) -> bool:
    if path.name == "state.json":
        return path.with_name("dataset_info.json").exists()
    if path.name == "submission.csv":
        return any(path.parent.glob("test*"))
    return bool(_AUXILIARY_FILE_PATTERN.fullmatch(path.name))


def get_name_parts(path: Path) -> list[str]:
    """Return the components of `path` in NFC, without the suffix of its file format."""
    name = path.name
    if get_format_suffix(path) in SUPPORTED_SUFFIXES:
        name = re.sub(r"(?i)\.[^.]+(?:\.gz)?$", "", name)
    return [unicodedata.normalize("NFC", part) for part in (*path.parent.parts, name)]


def get_word_split(word: str) -> str | None:
    """Return the split that `word` names, or None."""
    match = _SPLIT_WORD_PATTERN.fullmatch(word.lower())
    return match.lastgroup if match else None


def is_split_name(name: str) -> bool:
    """Return whether `name` names a split and nothing else, as `test` and `2.Validation` do."""
    words = [word for word in _split_words(name) if word not in _FILLER_WORDS]
    return bool(words) and all(map(get_word_split, words))


def infer_splits(paths: Sequence[Path]) -> list[str | None]:
    """Return the split that each of the relative `paths` names, or None where it names none.

    The first split word counts, after the words with which all `paths` begin. Unless some path
    names the training split, a word counts only as a whole name: `blood_test.csv` is no test split.
    """
    parts_by_path = list(map(get_name_parts, paths))
    words_by_path = [_split_words(" ".join(parts)) for parts in parts_by_path]
    prefix_length = count_common_prefix(words_by_path)
    splits = [
        next(filter(None, map(get_word_split, words[prefix_length:])), None)
        for words in words_by_path
    ]
    if None not in splits or "train" in splits:
        return splits
    return [
        split if any(map(is_split_name, parts)) else None
        for split, parts in zip(splits, parts_by_path, strict=True)
    ]


def count_common_prefix(sequences: Sequence[Sequence[str]]) -> int:
    """Return the number of leading items that all `sequences` share."""
    is_shared = (len(set(items)) == 1 for items in zip(*sequences, strict=False))
    return sum(takewhile(bool, is_shared))


def _split_words(name: str) -> list[str]:
    """Return the runs of Latin letters or of Hangul in `name`, in lower case, at camelCase too."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[가-힣]+", name)]
