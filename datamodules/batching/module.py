"""The part of a DataModule that tokenises its splits and creates its dataloaders."""

import itertools
from collections.abc import Iterator

import numpy as np
import polars as pl
import torch
from lightning import LightningDataModule

from datamodules.batching.datasets import EvaluationDataset, TokenDataset
from datamodules.batching.sampling import (
    BatchLoader,
    ShardedBatchSampler,
    compute_default_batch_size,
)
from datamodules.batching.token_cache import tokenise_with_cache
from maltu.batch import Batch
from maltu.errors import Advice, Flag, Message, require
from maltu.tokenization.ids import Tokenizer, get_max_content_length, restore_infix_ids

# Training never reaches this epoch, so row orders and masks from it on are independent of training.
FIRST_UNUSED_EPOCH = 2**31
UNSHARDED_BATCH_SIZE = 32
TOKENS_PER_COUNT_CHUNK = 2**22


class BatchingDataModule(LightningDataModule):
    """Creates dataloaders of packed batches from the `splits` that a subclass reads."""

    splits: dict[str, pl.DataFrame]
    batch_size: int | None
    max_length: int
    num_workers: int
    # The relative sampling weight of each training row. With None, an epoch has each row once.
    row_weights: np.ndarray | None = None

    def get_texts(self, split: str) -> pl.Series:
        """Return the normalised texts of `split`."""
        return self.splits[split]["text"]

    def get_input_texts(self, split: str) -> pl.Series:
        """Return the texts that the batches of `split` contain. Subclasses may append others."""
        return self.get_texts(split)

    def get_prediction_texts(self) -> pl.Series:
        """Return the texts of `predict_dataloader`."""
        raise NotImplementedError

    def tokenise(self, tokenizer: Tokenizer, counts: np.ndarray | None = None) -> None:
        """Tokenise every split with `tokenizer` and create its dataset.

        `counts` is the result of `count_tokens` that an existing network was built with.
        """
        require(
            get_max_content_length(tokenizer, self.max_length) > 0,
            Message(
                Flag("data.max_length"),
                f" {self.max_length} leaves no room for text beside the special tokens",
            ),
        )
        self.tokenizer = tokenizer
        self.tokens = {
            split: tokenise_with_cache(self.get_input_texts(split), tokenizer)
            for split in self.splits
        }
        self.datasets = self.make_datasets(counts)

    def make_datasets(self, counts: np.ndarray | None) -> dict[str, TokenDataset]:
        """Return a dataset for each tokenised split. `counts` is the argument of `tokenise`."""
        raise NotImplementedError

    def count_tokens(self) -> np.ndarray:
        """Return the frequency of each token id in the training split, special tokens included."""
        tokens = self.tokens["train"]
        special_ids = [*self.tokenizer.prefix, *self.tokenizer.suffix]
        max_id = max(tokens.ids.max(initial=0), ~tokens.ids.min(initial=0), *special_ids)
        counts = np.zeros(max_id + 1, np.int64)
        # In chunks, because bincount copies its int32 input to int64.
        for chunk in np.array_split(tokens.ids, len(tokens.ids) // TOKENS_PER_COUNT_CHUNK + 1):
            counts += np.bincount(restore_infix_ids(chunk), minlength=len(counts))
        counts[special_ids] += len(tokens)
        return counts

    def make_dataloader(self, split: str) -> BatchLoader:
        """Return this rank's shard of `split`. The training split resumes at the current step."""
        require(
            split in self.datasets,
            Message(f"there is no {split} split", Advice("; give ", Flag(f"data.{split}"))),
        )
        num_workers = self.num_workers if split == "train" else 0
        return BatchLoader(self.datasets[split], self._make_sampler(split), num_workers)

    def iter_benchmark_batches(self) -> Iterator[Batch]:
        """Return an endless stream of training batches, in an order that training never uses."""
        epochs = itertools.count(FIRST_UNUSED_EPOCH)
        sampler = self._make_sampler("train")
        sampler.get_progress = lambda: (next(epochs), 0)
        dataloader = BatchLoader(self.datasets["train"], sampler)
        return itertools.chain.from_iterable(itertools.repeat(dataloader))

    def make_unsharded_dataloader(self) -> BatchLoader:
        """Return one training epoch that is identical for every rank and every `batch_size`."""
        dataset = self.datasets["train"]
        sampler = ShardedBatchSampler(
            dataset.lengths,
            UNSHARDED_BATCH_SIZE,
            seed=0,
            get_progress=lambda: (FIRST_UNUSED_EPOCH, 0),
        )
        return BatchLoader(dataset, sampler)

    def _make_sampler(self, split: str) -> ShardedBatchSampler:
        """Return a sampler of `split` for this rank, which is shuffled only for `train`."""
        dataset = self.datasets[split]
        training_row_count = len(self.datasets.get("train", dataset).lengths)
        batch_size = self.batch_size or compute_default_batch_size(training_row_count)
        sampler = ShardedBatchSampler(dataset.lengths, batch_size)
        trainer = self.trainer
        if trainer:
            sampler.rank = trainer.global_rank
            sampler.world_size = trainer.world_size
        if split == "train":
            sampler.seed = self._get_training_seed()
            sampler.weights = self.row_weights
            if trainer:
                progress = trainer.fit_loop.epoch_loop.batch_progress
                sampler.get_progress = lambda: (trainer.current_epoch, progress.current.completed)
                sampler.accumulation_steps = trainer.accumulate_grad_batches
        return sampler

    def _get_training_seed(self) -> int:
        """Return the module's `training_seed` or, if there is none, torch's seed on rank zero."""
        if not self.trainer:
            return torch.initial_seed()
        seed = getattr(self.trainer.lightning_module, "training_seed", None)
        return self.trainer.strategy.broadcast(torch.initial_seed()) if seed is None else seed

    def train_dataloader(self) -> BatchLoader:
        """Return the shuffled batches of the training split."""
        return self.make_dataloader("train")

    def val_dataloader(self) -> BatchLoader:
        """Return the batches of the validation split."""
        return self.make_dataloader("validation")

    def test_dataloader(self) -> BatchLoader:
        """Return the batches of the test split."""
        return self.make_dataloader("test")

    def predict_dataloader(self) -> BatchLoader:
        """Tokenise `get_prediction_texts()` and return its batches, which have no targets."""
        texts = self.get_prediction_texts()
        tokens = tokenise_with_cache(texts, self.tokenizer)
        self.datasets["predict"] = EvaluationDataset(texts, tokens, self.tokenizer, self.max_length)
        return self.make_dataloader("predict")
