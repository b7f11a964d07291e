"""The interface that a LightningModule uses on its DataModule, so neither imports the other."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import polars as pl

from maltu.batch import Batch
from maltu.tokenization.ids import Tokenizer
from maltu.training_text_filter import TrainingTextFilter


class BatchIterable(Protocol):
    """A dataloader of `Batch` objects."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Batch]: ...


class TextDataProtocol(Protocol):
    """A DataModule of texts.

    Attributes:
        is_labelled: Whether it also implements `LabelledDataProtocol`.
        max_length: The maximum sequence length in tokens, special tokens included.
        context_column: The name of the column that the contexts were read from, if any was.
        splits: The rows of `train`, `validation` and `test`. Data that is only used for
            evaluation may lack some of them.
    """

    is_labelled: bool
    max_length: int
    context_column: str | None
    splits: dict[str, pl.DataFrame]

    def get_texts(self, split: str) -> pl.Series:
        """Return the normalised texts of `split`, in the order that `Batch.rows` indexes."""

    def get_groups(self, split: str) -> pl.Series | None:
        """Return the group of each row of `split`, or None if it has no group column."""

    def tokenise(self, tokenizer: Tokenizer, counts: np.ndarray | None = None) -> None:
        """Tokenise every split with `tokenizer`. This must precede any dataloader.

        `counts` is the result of `count_tokens` that an existing network was built with.
        """

    def count_tokens(self) -> np.ndarray:
        """Return the frequency of each token id in the training split, special tokens included."""

    def make_dataloader(self, split: str) -> BatchIterable:
        """Return this rank's shard of `split`. The training split resumes at the current step."""

    def iter_benchmark_batches(self) -> Iterator[Batch]:
        """Return an endless stream of training batches, in an order that training never uses."""

    def make_unsharded_dataloader(self) -> BatchIterable:
        """Return one training epoch that is identical for every rank and every `batch_size`."""

    def inherit_from_parents(self, parents: list[str]) -> None:
        """Inherit the labels of the models in `parents`, and drop held-out rows that they saw."""

    def drop_leaked_rows(self, text_filter: TrainingTextFilter, model_name: str) -> None:
        """Drop the held-out rows that match `text_filter`, the training texts of `model_name`."""

    def build_training_text_filter(self, with_unlabelled: bool = False) -> TrainingTextFilter:
        """Return a filter of the training texts, and of the unlabelled if `with_unlabelled`."""

    def get_corpus_credits(self) -> list[dict[str, str]]:
        """Return the name, licence and credit of each named corpus in use."""

    def get_fingerprints(self) -> dict[str, str]:
        """Return a content hash of each input, by the name of its flag."""


class LabelledDataProtocol(TextDataProtocol, Protocol):
    """A DataModule of labelled texts.

    Attributes:
        labels: The label names, in index order.
        multi_label: Whether a text can have several labels.
        teacher: The model to distil, if any. With one, the training targets are probabilities,
            and training batches also hold unlabelled texts, indexed after the labelled rows.
        row_weights: The relative sampling weight of each training row. With None, an epoch has
            each row once.
    """

    labels: list[str]
    multi_label: bool
    teacher: str | None
    row_weights: np.ndarray | None

    @property
    def label_map(self) -> dict[str, str]:
        """The new name of each original label, which is saved with the model."""

    def set_labels(self, labels: list[str], multi_label: bool) -> None:
        """Encode the targets with the `labels` and `multi_label` of an existing network."""

    def get_targets(self, split: str) -> np.ndarray:
        """Return a label index for each row of `split` or, if multi-label, a multi-hot row."""

    def get_unlabelled_texts(self) -> pl.Series:
        """Return the unlabelled texts, none of which is in a split. There may be none."""
