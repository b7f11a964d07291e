"""The base DataModule, which reads texts and splits them without leakage."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from datamodules.corpora.official_splits import group_sources_by_split, select_split_sources
from datamodules.corpora.sources import (
    SingleSource,
    Source,
    collect_corpus_credits,
    contains_bundled_sample,
    get_official_splits,
    list_source_files,
    read_source,
    to_source_list,
)
from datamodules.drop_reasons import DropCause, DropReason
from datamodules.splits.deduplication import add_text_keys, find_group_overlap, is_key_in
from datamodules.splits.module import SplitDataModule
from datamodules.splits.saved_splits import SPLIT_NAMES
from datamodules.splits.splitting import (
    HELD_OUT_SPLITS,
    PassthroughSplitter,
    SplitSize,
)
from maltu.errors import Advice, Flag, Message, Translatable, join_messages, require
from maltu.tables import ReadOptions, read_table
from maltu.tables.column_inference import MISSING_LABEL_ERRORS, NoGroupColumnError
from maltu.tables.directories import UNLABELLED_SPLIT
from maltu.tables.row_locations import LOCATION_COLUMNS, index_row_locations
from maltu.tables.workbook_writing import WorkbookLayout


class OriginalTable(NamedTuple):
    """A table's original `frame`, its normalised `texts`, and its `layout` if it is a workbook."""

    frame: pl.DataFrame
    texts: pl.Series
    layout: WorkbookLayout | None = None


class TextDataModule(SplitDataModule):
    """Texts in a training, a validation and a test split.

    Args:
        train: A file, a directory, a corpus name or a frame, or a list of them.
        validation: A source like `train`. By default, the files of `train` that are named for this
            split or, if it has none, a part of its rows.
        test: A source like `validation`, with the same default.
        text_column: The name or number of the text column; by default, inferred.
        sheet: The sheet of a workbook, if it is ambiguous.
        header: Whether the files have a header row; by default, inferred.
        validation_size: The fraction of `train`, or the number of rows, to hold out for validation.
        test_size: The fraction of `train`, or the number of rows, to hold out for the test split.
            With 0, there is a test split only if it has its own source.
        split_seed: Seeds only the splits, so that runs with different seeds share them.
        batch_size: Texts per batch, over all devices; null for 16 to 256, by the row count.
        max_length: The maximum sequence length in tokens, special ones included. A longer text is
            split into segments.
        num_workers: Threads that prefetch training batches; one batch takes under a millisecond.
        group_column: Rows with the same value in this column, such as an author, share a split.
        context_column: The name or number of the column of each text's context, such as the turn
            before it. By default, that of the classifier that training continues from; '' for none.
    """

    is_labelled = False
    multi_label = False
    # The training source if `train` is None.
    default_source: str
    # The size of a held-out split if its `validation_size` or `test_size` is None.
    default_split_size = SplitSize(0.1, 10_000)
    # Whether `inherit_read_options` has any effect. It clears this once it has found a classifier.
    inherits_read_options = True

    def __init__(
        self,
        train: Source | None = None,
        validation: Source | None = None,
        test: Source | None = None,
        text_column: str | int | None = None,
        sheet: str | None = None,
        header: bool | None = None,
        validation_size: int | float | None = None,
        test_size: int | float | None = None,
        split_seed: int = 0,
        batch_size: int | None = 32,
        max_length: int = 128,
        num_workers: int = 0,
        group_column: str | int | None = None,
        context_column: str | int | None = None,
    ) -> None:
        super().__init__(split_seed)
        for name, value, minimum in [
            ("batch_size", batch_size, 1),
            ("max_length", max_length, 3),
            ("split_seed", split_seed, 0),
            ("num_workers", num_workers, 0),
        ]:
            require(
                value is None or value >= minimum,
                Message(Flag(f"data.{name}"), f" must be at least {minimum}, not {value}"),
            )

        train_sources = to_source_list(train)
        require(
            train is None or any(train_sources),
            Message(Advice(Flag("data.train"), ": "), "a file name is empty"),
        )
        train_sources = train_sources or [self.default_source]
        self.sources = {
            split: to_source_list(source)
            for split, source in get_official_splits(train_sources).items()
        }
        self.sources["train"] = train_sources
        self.is_evaluation_only = False
        for split, source in {"validation": validation, "test": test}.items():
            held_out_sources = to_source_list(source)
            if any(held_out_sources):
                self.sources[split] = held_out_sources
                self.is_evaluation_only = train is None

        self.split_sizes = {"validation": validation_size, "test": test_size}
        require(
            validation_size is None or validation_size > 0,
            Message(Flag("data.validation_size"), f" must be above zero, not {validation_size}"),
        )
        require(
            test_size is None or test_size >= 0,
            Message(Flag("data.test_size"), f" must not be negative, not {test_size}"),
        )
        self.read_options = ReadOptions(
            text_column=None if text_column is None else str(text_column),
            sheet=sheet,
            header=header,
            group_column=None if group_column is None else str(group_column),
            context_column=None if context_column is None else str(context_column),
            flag_prefix="--data.",
        )
        # Reading the training source replaces this with the column's own name.
        self.context_column = self.read_options.context_column or None
        # By the split of its source, where each labelled row is in the user's files.
        self.row_locations: dict[str, pl.DataFrame] = {}
        self.batch_size = batch_size
        self.max_length = max_length
        self.num_workers = num_workers

    def use_splits_verbatim(self) -> None:
        """Skip near-duplicate and parent checks, for splits that another DataModule has cleaned."""
        self.splitter = PassthroughSplitter(self.splitter.seed, self.add_note)
        self.check_parent_models = False
        self.read_options = replace(self.read_options, skip_placeholders=False)

    def setup(self, stage: str) -> None:
        """Read the sources and create the splits, once.

        If `stage` is not `fit` and there is no `train` source, only held-out splits are read.
        """
        if "train" in self.splits:
            return
        if self.is_evaluation_only and stage != "fit":
            self.set_splits(self._read_held_out_sources())
            return
        if any(map(contains_bundled_sample, self.sources.values())):
            self.add_note(
                Message(
                    Translatable(
                        "This run uses the bundled sample, which is model-written and "
                        "model-labelled: its scores are no benchmark."
                    ),
                    Advice(
                        " ",
                        Translatable("Give your own data with {flag}.", flag=Flag("data.train")),
                    ),
                )
            )
        splits = self._read_all_splits()
        train = self.clean_training_rows(splits.pop("train"))
        # Held-out sources are kept whole, so their duplicates are dropped from the training rows.
        for split, held_out in splits.items():
            reason = DropReason(DropCause.TRAINING_ROW_IN_HELD_OUT_SPLIT, overlapping_split=split)
            train = self.drop_near_duplicates(train, held_out, reason)
            reason = DropReason(DropCause.GROUP_IN_HELD_OUT_SPLIT, overlapping_split=split)
            train = self.drop_rows(train, find_group_overlap(train, held_out), reason)
        missing_splits = [split for split in HELD_OUT_SPLITS if split not in splits]
        if not missing_splits:
            overlap_count = len(splits["validation"].filter(is_key_in(splits["test"])))
            if overlap_count:
                self.add_note(
                    Translatable(
                        "{count:,} validation rows are also in the test split.", count=overlap_count
                    )
                )
        missing_splits = [split for split in missing_splits if self.split_sizes[split] != 0]
        self.set_splits(splits | self.split_dataset(train, missing_splits))

    def _read_all_splits(self) -> dict[str, pl.DataFrame]:
        """Read every source, and the held-out splits that the files of `train` are named for."""
        official_sources = self._separate_official_splits()
        splits = {split: self.read_split(split) for split in self.sources}
        for split, sources in official_sources.items():
            self.sources[split] = sources
            description = self.describe_source(split)
            try:
                splits[split] = self.read_split(split)
            except MISSING_LABEL_ERRORS:
                del self.sources[split]
                self.add_note(
                    Translatable(
                        "There are no labels in {source}, so it is not used as the {split} split. "
                        "To label such a file, use `maltu classify MODEL --input FILE --output "
                        "PREDICTIONS`; `--columns id,predicted:label` writes a submission.",
                        source=description,
                        split=Translatable(split),
                    )
                )
            else:
                self.add_note(
                    Translatable(
                        "The {split} split is the data set's own: {source}.",
                        split=Translatable(split),
                        source=description,
                    )
                )
        return splits

    def _separate_official_splits(self) -> dict[str, list[SingleSource]]:
        """Remove the held-out files from the `train` source; return those to use, by split."""
        # A file that is listed by name is training data if its split is to be made another way.
        pooled_splits = [
            split
            for split in HELD_OUT_SPLITS
            if split in self.sources or self.split_sizes[split] is not None or not self.is_labelled
        ]
        sources = group_sources_by_split(self.sources["train"], self.read_options, pooled_splits)
        if not self.is_labelled:
            sources.setdefault("train", []).extend(sources.get(UNLABELLED_SPLIT, []))
        if not sources.get("train"):
            split = next(split for split in SPLIT_NAMES[1:] if split in sources)
            sources["train"] = sources.pop(split)
            self.add_note(
                Translatable(
                    "No file is named for training, so the {split} files are used for it.",
                    split=Translatable(split),
                )
            )
        self.sources["train"] = sources["train"]
        return {
            split: sources[split]
            for split in SPLIT_NAMES
            if split in sources and split not in self.sources
        }

    def read_split(self, split: str) -> pl.DataFrame:
        """Read the source of `split`, and add the `key` column that identifies each text."""
        sources, options = self.sources[split], self.read_options
        if split != "train":
            sources = select_split_sources(sources, options, [split])
            # A held-out file may have so few of the class ids that they look like scores.
            options = replace(options, detect_scales=False)
        try:
            rows = read_source(
                sources, options, labelled=self.is_labelled, numbered=self.is_labelled
            )
        except NoGroupColumnError:
            # Only the training source must have the group column.
            if split == "train":
                raise
            options = replace(options, group_column=None)
            rows = read_source(
                sources, options, labelled=self.is_labelled, numbered=self.is_labelled
            )
        for detail, row_count in rows.skipped.items():
            self.drop_counts[DropReason(DropCause.SKIPPED_BY_READER, detail=detail)] += row_count
        for note in rows.notes:
            self.add_note(note)
        self.multi_label |= rows.multi_label
        if split == "train" or not self.context_column:
            self.context_column = rows.context_column
        if not self.is_labelled:
            return add_text_keys(rows.frame)
        self.row_locations[split] = index_row_locations(rows.frame)
        return add_text_keys(rows.frame.drop("row", *LOCATION_COLUMNS))

    def _read_held_out_sources(self) -> dict[str, pl.DataFrame]:
        return {split: self.read_split(split) for split in HELD_OUT_SPLITS if split in self.sources}

    def clean_training_rows(self, train: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of `train` to use. Subclasses filter here, before the data is split."""
        return train

    def split_dataset(
        self, train: pl.DataFrame, held_out_splits: list[str], **splitter_arguments: Any
    ) -> dict[str, pl.DataFrame]:
        """Split `train`, and drop the held-out rows that overlap the remaining training rows.

        Args:
            train: The rows to split, with keys.
            held_out_splits: The names of the splits to create besides `train`.
            splitter_arguments: Passed to `Splitter.split_dataset`.
        """
        sizes = {split: self._get_split_size(split) for split in held_out_splits}
        splits = self.splitter.split_dataset(train, sizes, **splitter_arguments)
        if not held_out_splits:
            return splits
        # One search for all splits, because its cost depends on the number of training rows.
        held_out_rows = pl.concat(splits[split] for split in held_out_splits)
        is_near_duplicate = self.splitter.find_near_duplicates(held_out_rows, splits["train"])
        offset = 0
        for split in held_out_splits:
            rows = splits[split]
            mask = is_near_duplicate.slice(offset, len(rows))
            offset += len(rows)
            reason = DropReason(DropCause.NEAR_DUPLICATE_OF_TRAINING_ROW, split)
            rows = self.drop_rows(rows, mask, reason)
            reason = DropReason(DropCause.GROUP_IN_TRAINING_SPLIT, split)
            splits[split] = self.drop_rows(rows, find_group_overlap(rows, splits["train"]), reason)
        return splits

    def _get_split_size(self, split: str) -> SplitSize:
        size = self.split_sizes[split]
        if not size:
            return self.default_split_size
        return SplitSize(size) if size < 1 else SplitSize(1, int(size))

    def restore_splits(self, splits: dict[str, pl.DataFrame]) -> None:
        """Use a run's saved `splits`, except for held-out splits that have a source here.

        Splitting the training file again could leak training rows, if the file has changed.
        """
        held_out_splits = self._read_held_out_sources()
        restored_splits = {split: add_text_keys(rows) for split, rows in splits.items()}
        self.set_splits(restored_splits | held_out_splits)

    def save_splits(self, run_directory: Path) -> None:
        """Save nothing in `run_directory`: unlabelled splits are reproducible and can be huge."""

    def inherit_read_options(self, parents: list[str]) -> None:
        """Read the sources as the models `parents` require. Call it before `setup`."""

    def read_full_table(self, source: Any) -> OriginalTable | None:
        """Read every row and column of `source`, including rows whose text is blank.

        Returns:
            None unless `source` is exactly one file or frame.
        """
        files = list_source_files(source, self.read_options)
        if len(files) != 1:
            return None
        [(file, options)] = files
        table = read_table(file, replace(options, label_column=None), keep_original=True)
        assert table.original_frame is not None
        return OriginalTable(table.original_frame, table.read_texts(), table.workbook_layout)

    def get_prediction_texts(self) -> pl.Series:
        """Return the texts of the `test` file in its row order, or else of the test split."""
        table = self.read_full_table(self.sources.get("test"))
        if table is not None:
            return table.texts
        require("test" in self.splits, "this DataModule was given no test= data to predict")
        return self.get_texts("test")

    def describe_source(self, split: str) -> str:
        """Return the names of the sources that `split` was read from, for messages."""
        return join_messages(", ", map(str, self.sources.get(split, self.sources["train"])))

    def get_corpus_credits(self) -> list[dict[str, str]]:
        """Return the name, licence and credit of each named corpus in use."""
        return collect_corpus_credits([*self.sources.values()])

    def describe(self) -> dict[str, Any]:
        """Return the `data` section of `metrics.json`. The splits must be tokenised."""
        token_count = len(self.tokens["train"].ids)
        token_frequencies = self.count_tokens()
        unknown_id = getattr(self.tokenizer, "unknown_id", None)
        unknown_token_rate = 0.0
        if unknown_id is not None and unknown_id < len(token_frequencies):
            unknown_token_rate = float(token_frequencies[unknown_id] / max(1, token_count))
        return {
            "rows": {split: len(rows) for split, rows in self.splits.items()},
            "train_tokens": token_count,
            "unknown_token_rate": unknown_token_rate,
            "skipped": dict(self.skipped),
            "notes": self.notes,
            "corpora": self.get_corpus_credits(),
        }
