"""The DataModule for single-label and multi-label text classification."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from datamodules.base import OriginalTable
from datamodules.batching.datasets import EvaluationDataset, TokenDataset
from datamodules.batching.token_cache import hash_texts
from datamodules.corpora.sources import Source, collect_corpus_credits, read_source, to_source_list
from datamodules.drop_reasons import DropCause, DropReason
from datamodules.labelled import LabelledDataModule, list_labels
from datamodules.splits import saved_splits
from datamodules.splits.deduplication import add_text_keys, is_key_in
from datamodules.splits.splitting import HELD_OUT_SPLITS
from datamodules.teacher import TeacherModel
from maltu.errors import Advice, Flag, Message, Translatable, require
from maltu.models.long_texts import compute_truncation_mask
from maltu.pairs import has_contexts
from maltu.tables.options import CONTEXT_COLUMN
from maltu.training_text_filter import TrainingTextFilter

MAX_FOLD_COUNT = 20


class EmotionDataModule(LabelledDataModule):
    """Labelled texts, with any label set.

    Args:
        splits_from: An earlier run's directory. Its texts keep the splits that they had there.
        predict: The file or frame that `predict` labels; by default, the test split.
        unlabelled: Unlabelled text, to train word vectors on or for `teacher` to label: a file, a
            directory, a corpus name or a list of them. Its contexts are read if it has the column.
        unlabelled_text_column: The text column of `unlabelled`; by default, inferred.
        teacher: A trained model to distil. Its probabilities on `unlabelled` become soft labels.
        folds: Cross-validate over this many folds, instead of holding out a test split.
        fold: The index, from 0, of the fold to use as the test split. A run sets it itself.
    """

    default_source = "sample-emotions"

    def __init__(
        self,
        splits_from: str | Path | None = None,
        predict: Source | None = None,
        unlabelled: Source | None = None,
        unlabelled_text_column: str | int | None = None,
        teacher: str | Path | None = None,
        folds: int | None = None,
        fold: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.splits_from = splits_from
        self.predict = to_source_list(predict)
        self.is_evaluation_only |= kwargs.get("train") is None and bool(self.predict)
        self.unlabelled = None if unlabelled is None else to_source_list(unlabelled)
        self.unlabelled_text_column = unlabelled_text_column
        require(
            self.unlabelled or not teacher,
            Message(Flag("data.teacher"), " needs ", Flag("data.unlabelled"), " text to label"),
        )
        require(
            folds is None or 2 <= folds <= MAX_FOLD_COUNT,
            Message(Flag("data.folds"), f" must be from 2 to {MAX_FOLD_COUNT}, not {folds}"),
        )
        require(
            fold is None or 0 <= fold < (folds or 0),
            Message(Flag("data.fold"), " must be below ", Flag("data.folds")),
        )
        self.teacher = str(teacher) if teacher else None
        self.folds = folds
        self.fold = fold
        self._unlabelled_rows = add_text_keys(pl.DataFrame(schema={"text": pl.String}))

    @cached_property
    def previous_assignments(self) -> pl.DataFrame | None:
        """The `split` of each text in the `splits_from` run and its ancestors."""
        if not self.splits_from:
            return None
        return saved_splits.load_split_assignments(Path(self.splits_from).expanduser())

    def read_split(self, split: str) -> pl.DataFrame:
        """Read the source of `split`. A held-out one loses what `splits_from` was trained on."""
        rows = super().read_split(split)
        return rows if split == "train" else self._drop_previous_training_rows(rows, split)

    def _drop_previous_training_rows(self, rows: pl.DataFrame, split: str) -> pl.DataFrame:
        """Drop the held-out `rows` that the `splits_from` run or an ancestor was trained on."""
        if self.previous_assignments is None:
            return rows
        previous_training_rows = self.previous_assignments.filter(split="train")
        reason = DropReason(DropCause.TRAINED_ON_BY_PREVIOUS_RUN, split)
        return self.drop_near_duplicates(rows, previous_training_rows, reason)

    def split_dataset(
        self, train: pl.DataFrame, held_out_splits: list[str], **splitter_arguments: Any
    ) -> dict[str, pl.DataFrame]:
        """Split `train` into itself and `held_out_splits`, respecting `splits_from` and `fold`."""
        previous_assignments = self.previous_assignments
        if previous_assignments is not None:
            new_row_count = len(train.filter(~is_key_in(previous_assignments)))
            self.add_note(
                Translatable(
                    "Texts keep their split from {run}; {count:,} rows are new.",
                    run=self.splits_from,
                    count=new_row_count,
                )
            )
        if self.folds:
            held_out_splits = [split for split in held_out_splits if split != "test"]
        fold = None if self.fold is None else (self.fold, self.folds)
        splits = super().split_dataset(
            train, held_out_splits, previous_assignments=previous_assignments, fold=fold
        )
        for split in HELD_OUT_SPLITS:
            if split not in splits:
                continue
            splits[split] = self._drop_previous_training_rows(splits[split], split)
            require(
                len(splits[split]) or previous_assignments is None,
                Message(
                    f"{self.splits_from} was trained on every row that could go in the {split} "
                    "split",
                    Advice("; add new rows, or give ", Flag(f"data.{split}")),
                    Advice(" or ", Flag("data.test_size"), " 0") if split == "test" else "",
                ),
            )
        if fold:
            # Every fold must have the same label set and score all of its rows, so near-duplicates
            # are dropped from the training split instead.
            self.labels = list_labels(train)
            reason = DropReason(DropCause.NEAR_DUPLICATE_OF_FOLD_ROW)
            splits["train"] = self.drop_near_duplicates(splits["train"], splits["test"], reason)
        return splits

    def set_splits(self, splits: dict[str, pl.DataFrame]) -> None:
        """Use `splits`. With a training split, also read `unlabelled`."""
        super().set_splits(splits)
        if "train" in splits and self.unlabelled is not None and self._unlabelled_rows.is_empty():
            self._unlabelled_rows = self._read_unlabelled_rows()

    def _read_unlabelled_rows(self) -> pl.DataFrame:
        """Read `unlabelled`, without the near-duplicates of any split."""
        options = self.read_options.for_unlabelled(self.unlabelled_text_column, self.context_column)
        rows = add_text_keys(read_source(self.unlabelled, options, labelled=False).frame)
        if self.context_column and not has_contexts(rows["text"]):
            self.add_note(
                Translatable(
                    "The unlabelled texts have no contexts in a column {column}, so they are used "
                    "as plain texts.",
                    column=repr(self.context_column),
                )
            )
        for split, split_rows in self.keyed_splits.items():
            reason = DropReason(DropCause.UNLABELLED_TEXT_IN_SPLIT, overlapping_split=split)
            rows = self.drop_near_duplicates(rows, split_rows, reason)
        return rows

    def _reload_splits(self) -> None:
        self._unlabelled_rows = self._unlabelled_rows.clear()
        super()._reload_splits()

    def save_splits(self, run_directory: Path) -> None:
        """Write the splits in `run_directory`."""
        saved_splits.save_splits(
            run_directory, self.keyed_splits, self.multi_label, self.previous_assignments
        )

    def restore_run_splits(self, run_directory: Path) -> None:
        """Use the splits saved in `run_directory`; see `restore_splits`."""
        splits, self.multi_label = saved_splits.load_splits(run_directory)
        # The `splits_from` run may no longer exist, and the saved splits already reflect it.
        self.previous_assignments = None
        self.inherits_read_options = False
        self.restore_splits(splits)
        if saved_splits.have_contexts(splits):
            self.context_column = self.context_column or CONTEXT_COLUMN

    def get_unlabelled_texts(self) -> pl.Series:
        """Return the texts of `unlabelled` that are in no split. There may be none."""
        return self._unlabelled_rows["text"]

    def build_training_text_filter(self, with_unlabelled: bool = False) -> TrainingTextFilter:
        """Return a filter of all training texts.

        It includes the unlabelled texts if `with_unlabelled` is true or a teacher labels them.
        """
        text_filter = super().build_training_text_filter()
        if with_unlabelled or self.teacher:
            text_filter |= TrainingTextFilter(np.unique(self._unlabelled_rows["key"].to_numpy()))
        return text_filter

    @property
    def _needs_teacher(self) -> bool:
        """Only `fit` loads the teacher, so that a checkpoint can be evaluated without it."""
        return bool(self.teacher) and (not self.trainer or self.trainer.state.fn == "fit")

    def list_teachers(self) -> list[str]:
        """Return `teacher`, if this stage uses it."""
        return [str(self.teacher)] if self._needs_teacher else []

    @cached_property
    def _teacher_model(self) -> TeacherModel:
        return TeacherModel(str(self.teacher), self.labels, self.multi_label)

    def get_input_texts(self, split: str) -> pl.Series:
        """Return the texts of `split`. With a teacher, the unlabelled texts follow `train`'s."""
        if split == "train" and self.teacher:
            return pl.concat([self.get_texts(split), self.get_unlabelled_texts()])
        return self.get_texts(split)

    def make_datasets(self, counts: np.ndarray | None) -> dict[str, TokenDataset]:
        """Return a dataset with targets for each split. The token `counts` are not used."""
        datasets: dict[str, TokenDataset] = {}
        for split, tokens in self.tokens.items():
            targets = self.get_targets(split)
            if split == "train":
                if self._needs_teacher:
                    targets = self._append_soft_labels(targets)
                datasets[split] = TokenDataset(tokens, self.tokenizer, self.max_length, targets)
            else:
                datasets[split] = EvaluationDataset(
                    self.get_texts(split), tokens, self.tokenizer, self.max_length, targets
                )
        return datasets

    def _append_soft_labels(self, targets: np.ndarray) -> np.ndarray:
        """Return `targets` as probabilities, followed by the teacher's on the unlabelled texts."""
        texts = self.get_unlabelled_texts()
        require(
            len(texts),
            Message(
                Flag("data.teacher"),
                " has nothing to label: every text of ",
                Flag("data.unlabelled"),
                " is labelled",
            ),
        )
        hard_labels = targets if self.multi_label else np.eye(len(self.labels))[targets]
        on_cpu = not self.trainer or self.trainer.strategy.root_device.type == "cpu"
        soft_labels = self._teacher_model.predict_probabilities(texts, self.labels, on_cpu)
        self.add_note(
            Translatable(
                "It was also trained on {count:,} texts that the teacher labelled.",
                count=len(soft_labels),
            )
        )
        return np.concatenate([hard_labels, soft_labels], dtype=np.float32)

    @cached_property
    def prediction_inputs(self) -> OriginalTable:
        """The table that `predict` adds its columns to."""
        table = self.read_full_table(self.predict or self.sources.get("test"))
        if table is not None:
            return table
        require(not self.predict, Message(Flag("data.predict"), " takes one file"))
        require(
            "test" in self.splits,
            Message("there is no test split to predict; give ", Flag("data.predict")),
        )
        texts = super().get_prediction_texts()
        frame = saved_splits.to_saved_table(
            self.splits["test"], self.multi_label, saved_splits.have_contexts(self.splits)
        )
        return OriginalTable(frame, texts)

    def get_prediction_texts(self) -> pl.Series:
        """Return the texts of `predict`, or else of the `test` file or split."""
        return self.prediction_inputs.texts

    def get_prediction_truncation_mask(self) -> pl.Series:
        """Return whether each prediction text is so long that inference truncates it."""
        return pl.Series(compute_truncation_mask(self.get_prediction_texts()))

    def describe(self) -> dict[str, Any]:
        """Return the `data` section of `metrics.json`, with the number of truncated rows."""
        truncated_row_count = sum(
            int(compute_truncation_mask(self.get_texts(split)).sum()) for split in self.splits
        )
        return super().describe() | {"truncated_rows": truncated_row_count}

    def get_corpus_credits(self) -> list[dict[str, str]]:
        """Return the name, licence and credit of each named corpus, including `unlabelled`."""
        return collect_corpus_credits([*self.sources.values(), self.unlabelled])

    def get_fingerprints(self) -> dict[str, str]:
        """Return content hashes of the texts, labels, label map and teacher, by flag name."""
        fingerprints = super().get_fingerprints()
        if self.unlabelled is not None:
            fingerprints["data.unlabelled"] = hash_texts(self.get_unlabelled_texts())
        if self._needs_teacher:
            fingerprints["data.teacher"] = self._teacher_model.fingerprint
        return fingerprints
