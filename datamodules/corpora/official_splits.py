"""The splits that a data set defines itself, by the names of its files and directories."""

from collections.abc import Collection, Sequence
from pathlib import Path

from datamodules.corpora.sources import FileGroup, SingleSource, get_local_path
from maltu.errors import Translatable, require
from maltu.tables import ReadOptions
from maltu.tables.directories import (
    UNLABELLED_SPLIT,
    get_word_split,
    infer_splits,
    is_split_name,
    list_directory,
)


def group_sources_by_split(
    sources: Sequence[SingleSource], options: ReadOptions, pooled_splits: Collection[str] = ()
) -> dict[str, list[SingleSource]]:
    """Divide `sources` into `train`, `validation`, `test` and `UNLABELLED_SPLIT`.

    Whatever names no split is in `train`, and a split without sources is omitted.

    Args:
        sources: Files, directories, corpus names and frames.
        options: How the files will be read.
        pooled_splits: A source whose own name is one of these splits, such as `test.csv` beside
            `train.csv`, goes to `train`. The files in a directory keep their splits regardless.
    """
    if not options.use_metadata:
        return {"train": list(sources)}
    source_splits = _infer_source_splits(sources)
    sources_by_split: dict[str, list[SingleSource]] = {}
    for index, source in enumerate(sources):
        if source_splits.get(index, "train") not in ("train", *pooled_splits):
            parts = {source_splits[index]: source}
        else:
            parts = _divide_directory(source, options) or {"train": source}
        for split, part in parts.items():
            sources_by_split.setdefault(split, []).append(part)
    return sources_by_split


def _infer_source_splits(sources: Sequence[SingleSource]) -> dict[int, str]:
    """Return the split that each source names, by index, if one of them names `train`."""
    paths = {
        index: Path(path.parent.name if is_split_name(path.parent.name) else "", path.name)
        for index, path in enumerate(map(get_local_path, sources))
        if path is not None
    }
    splits = dict(zip(paths, infer_splits(list(paths.values())), strict=True))
    if "train" not in splits.values():
        return {}
    return {index: split for index, split in splits.items() if split}


def _divide_directory(source: SingleSource, options: ReadOptions) -> dict[str, SingleSource]:
    """Return the files of `source` by split, or nothing if it is not a directory."""
    directory = get_local_path(source)
    if directory is None or not directory.is_dir():
        return {}
    files = list_directory(directory, options)
    relative_paths = [file.relative_to(directory) for file in files]
    splits = infer_splits(relative_paths)
    # IMDb has its unlabelled texts in `train/unsup`.
    for index, path in enumerate(relative_paths):
        if splits[index] == "train" and _is_in_unlabelled_directory(path):
            splits[index] = UNLABELLED_SPLIT
    files_by_split: dict[str, list[Path]] = {}
    for file, split in zip(files, splits, strict=True):
        files_by_split.setdefault(split or "train", []).append(file)
    if len(files_by_split) == 1:
        return {"train": FileGroup(str(source), tuple(files))}
    return {
        split: FileGroup(
            Translatable(
                "the {split} files of {source}", split=Translatable(split), source=str(source)
            ),
            tuple(split_files),
        )
        for split, split_files in files_by_split.items()
    }


def _is_in_unlabelled_directory(path: Path) -> bool:
    return UNLABELLED_SPLIT in map(get_word_split, path.parent.parts)


def select_split_sources(
    sources: Sequence[SingleSource], options: ReadOptions, split_names: Sequence[str]
) -> list[SingleSource]:
    """Replace each directory of `sources` that has splits with one of them.

    Args:
        sources: Files, directories, corpus names and frames, to be scored.
        options: How the files will be read.
        split_names: The acceptable splits, in order of preference.
    """
    selected_sources = []
    for source in sources:
        parts = _divide_directory(source, options) if options.use_metadata else {}
        parts.pop(UNLABELLED_SPLIT, None)
        if parts.keys() <= {"train"}:
            selected_sources.append(parts.get("train", source))
            continue
        candidates = [parts[split] for split in split_names if split in parts]
        require(
            candidates,
            f"{source} has the splits {', '.join(parts)}, but no {split_names[0]} split; name the "
            "files to use",
        )
        selected_sources.append(candidates[0])
    return selected_sources
