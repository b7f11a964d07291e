"""Resolving and reading sources: local paths, corpus names and frames.

An existing path takes precedence over a corpus of the same name.
"""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from datamodules.corpora.catalogue import CORPORA, SAMPLES
from datamodules.splits.deduplication import add_text_keys
from maltu.cache import get_or_build_cached
from maltu.errors import MaltuError, Message
from maltu.outputs import is_output_directory
from maltu.tables import ReadOptions, TextRows, read_rows
from maltu.tables.directories import list_files
from maltu.tables.in_memory import FrameLike, InMemoryTable, to_in_memory_table

logger = logging.getLogger("maltu")

# What users pass. A parameter of type Any here accepts this, or the result of `to_source_list`.
Source = str | list[str] | Path | FrameLike


@dataclass(frozen=True)
class FileGroup:
    """Some of a directory's `files`, such as its test split. Messages call it by `description`."""

    description: str
    files: tuple[Path, ...]

    def __str__(self) -> str:
        return self.description


SingleSource = str | InMemoryTable | FileGroup


def to_source_list(source: Any) -> list[SingleSource]:
    """Flatten `source` into paths, corpus names and in-memory tables. None gives an empty list."""
    if source is None:
        return []
    if isinstance(source, list | tuple):
        return [single_source for item in source for single_source in to_source_list(item)]
    if isinstance(source, str | os.PathLike):
        return [os.fspath(source)]
    return [source if isinstance(source, InMemoryTable | FileGroup) else to_in_memory_table(source)]


def get_local_path(source: SingleSource) -> Path | None:
    """Return the file or directory that `source` names, or None if it is of another kind."""
    if not isinstance(source, str) or _parse_corpus_reference(source)[0]:
        return None
    return Path(source).expanduser()


def resolve_source(source: SingleSource, options: ReadOptions) -> tuple[list[Any], ReadOptions]:
    """Return the local paths of `source`, downloaded if necessary, and their read options.

    `options` describe the user's files, so a named corpus replaces them with its own.
    """
    if isinstance(source, FileGroup):
        return list(source.files), options
    name, split = _parse_corpus_reference(source)
    if not name:
        return [get_local_path(source) or source], options
    if name not in CORPORA and name not in SAMPLES:
        matches = get_close_matches(name, [*CORPORA, *SAMPLES], n=1, cutoff=0.75)
        hint = f"did you mean {matches[0]}?" if matches else "`maltu corpus list` shows the names"
        raise MaltuError(f"{source}: no such file, directory or corpus; {hint}")
    split_names = list(CORPORA[name].splits) if name in CORPORA else ["train"]
    if split not in split_names:
        raise MaltuError(f"{name} has no split {split!r}; it has {', '.join(split_names)}")
    user_options: dict[str, Any] = {
        "flag_prefix": options.flag_prefix,
        "label_map": options.label_map,
        "model_label_map": options.model_label_map,
    }
    if name in SAMPLES:
        return [SAMPLES[name].path], ReadOptions(**user_options)

    corpus = CORPORA[name]
    if not all(file.is_cached() for file in corpus.splits[split]):
        logger.info("%s: %s. Licence: %s.", name, corpus.credit, corpus.licence)
    paths = [file.fetch() for file in corpus.splits[split]]
    label_names = str(_cache_label_names(corpus.label_names)) if corpus.label_names else None
    return paths, replace(corpus.options, label_names=label_names, **user_options)


def list_source_files(sources: Any, options: ReadOptions) -> list[tuple[Any, ReadOptions]]:
    """Return each file or table of `sources` with its read options, by default `options`."""
    files: list[tuple[Any, ReadOptions]] = []
    for source in to_source_list(sources):
        paths, source_options = resolve_source(source, options)
        for path in paths:
            files += [(file, source_options) for file in list_files(path, source_options)]
    return files


def read_source(
    source: Any, options: ReadOptions, *, labelled: bool, numbered: bool = False
) -> TextRows:
    """Read and concatenate the rows of a source.

    Args:
        source: A path, a corpus name or a frame, or a list of them, which is read in order.
        options: How to read the user's files.
        labelled: Whether to read labels too.
        numbered: Whether to add each row's number in its file.
    """
    resolved_sources = [resolve_source(item, options) for item in to_source_list(source)]
    if not resolved_sources:
        raise MaltuError("the list of files is empty; name a file, a directory or a corpus")
    # Consecutive files with equal options are read together, so they get one label format.
    parts = [
        read_rows(
            [path for paths, _ in group for path in paths],
            group_options,
            labelled=labelled,
            add_row_numbers=numbered,
        )
        for group_options, group in groupby(resolved_sources, key=lambda pair: pair[1])
    ]
    rows = concatenate_rows(parts)
    if options.needs_context and not rows.context_column:
        # Only a named corpus gets this far, since it is read with its own options.
        names = ", ".join(map(str, to_source_list(source)))
        flag = options.get_flag("context_column")
        raise MaltuError(Message(f"{names} has no contexts; give ", flag, " '' to read its texts"))
    return rows


def concatenate_rows(parts: Sequence[TextRows]) -> TextRows:
    """Return the rows of all `parts`, in order, with the column names of the first."""
    return replace(
        parts[0],
        frame=pl.concat([part.frame for part in parts], how="diagonal"),
        notes=tuple(note for part in parts for note in part.notes),
        context_column=next(filter(None, (part.context_column for part in parts)), None),
        multi_label=any(part.multi_label for part in parts),
        skipped=dict(sum((Counter(part.skipped) for part in parts), Counter[str]())),
    )


def read_excluded_texts(source: Any, options: ReadOptions) -> pl.DataFrame:
    """Read the texts of `source`, with their keys, in order to remove them from a corpus.

    `options` describe the corpus, whose layout an excluded file may or may not have. Each file is
    therefore read both with and without them: excluding too much is safe, and too little is
    leakage. It is an error only if both attempts fail.
    """
    frames = [pl.DataFrame(schema={"text": pl.String})]
    default_options = ReadOptions(flag_prefix=options.flag_prefix)
    corpus_options = replace(
        options,
        group_column=None,
        context_column=None,
        model_context_column=options.context_column,
        require_context=False,
    )
    for item in to_source_list(source):
        errors = []
        for attempted_options in (default_options, corpus_options):
            try:
                frames.append(read_source(item, attempted_options, labelled=False).frame)
            except MaltuError as error:
                errors.append(error)
        if len(errors) == 2:
            raise errors[-1]
    return add_text_keys(pl.concat(frames))


def collect_corpus_credits(source: Any) -> list[dict[str, str]]:
    """Return the name, licence and credit of each named corpus in `source`, for a model card.

    The user's files are omitted, because a model card must not disclose their names.
    """
    names = dict.fromkeys(_parse_corpus_reference(item)[0] for item in to_source_list(source))
    attributions = {name: (corpus.licence, corpus.credit) for name, corpus in CORPORA.items()}
    attributions |= dict.fromkeys(SAMPLES, ("ships with Maltu", "model-written and model-labelled"))
    return [
        {"name": name, "licence": attributions[name][0], "credit": attributions[name][1]}
        for name in names
        if name in attributions
    ]


def get_official_splits(source: Any) -> dict[str, str]:
    """Return the sources of a corpus's held-out splits, if `source` is just its training split."""
    sources = to_source_list(source)
    if len(sources) != 1:
        return {}
    name, requested_split = _parse_corpus_reference(sources[0])
    if name not in CORPORA or requested_split != "train":
        return {}
    return {split: f"{name}:{split}" for split in CORPORA[name].splits if split != "train"}


def contains_bundled_sample(source: Any) -> bool:
    """Return whether `source` names one of the samples that ship with Maltu."""
    return any(_parse_corpus_reference(item)[0] in SAMPLES for item in to_source_list(source))


def _cache_label_names(label_names: tuple[str, ...]) -> Path:
    """Return a cached file of `label_names`, one per line, for `ReadOptions.label_names`."""
    content = "\n".join(label_names).encode()
    cache_key = f"{hashlib.sha256(content).hexdigest()[:16]}-labels.txt"
    return get_or_build_cached("corpora", cache_key, lambda path: path.write_bytes(content))


def _parse_corpus_reference(source: SingleSource) -> tuple[str, str]:
    """Parse `name` or `name:split`. Both are empty if `source` is a table or exists locally."""
    if not isinstance(source, str):
        return "", ""
    if not source:
        # As a path, the empty string would mean the working directory.
        raise MaltuError("a file name is empty; name a file, a directory or a corpus")
    path = Path(source).expanduser()
    name, _, split = str(source).lower().partition(":")
    # With `--output_dir kote`, `kote` must still name the corpus when the run resumes.
    is_shadowed_corpus = (name in CORPORA or name in SAMPLES) and is_output_directory(path)
    if os.path.lexists(path) and not is_shadowed_corpus:
        return "", ""
    return name or str(source), split or "train"
