"""Plans a study's adaptation runs: cleans each corpus, removes leakage and cuts it to size."""

import json
import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from datamodules.batching.token_cache import tokenise_with_cache
from datamodules.corpora.sources import read_source
from datamodules.drop_reasons import DropCause, DropReason
from datamodules.splits.deduplication import add_text_keys, find_exact_duplicates
from datamodules.style import compute_style_scores
from maltu.errors import require
from maltu.models import pretrained
from maltu.pairs import get_texts
from maltu.tables import ReadOptions
from maltu.tokenization.encoders import load_tokenizer
from maltu.tokenization.ids import Tokenizer, get_max_content_length
from maltu_train.runs.config import RunConfig
from maltu_train.settings import Settings
from maltu_train.studies.config import ColumnConfig, CountOrAll, StudyConfig, load_run_config
from maltu_train.studies.dataset import StudyDataset

# The held-out MLM loss is only reported, so it gets little of the text and of the time.
HELD_OUT_FRACTION = 0.05
MAX_HELD_OUT_TOKENS = 10_000
# One text for the validation split and one for the test split.
MIN_HELD_OUT_TEXTS = 2
TEXTS_PER_CHUNK = 10_000


@dataclass
class CleanedCorpus:
    """A corpus without duplicates or held-out texts.

    Attributes:
        rows: Its texts, in the order in which they are used.
        drop_counts: The number of texts that were removed, by reason.
    """

    rows: pl.DataFrame
    drop_counts: dict[str, int]


@dataclass
class TokenisedCorpus:
    """A cleaned corpus, measured with one encoder's tokenizer.

    Attributes:
        cleaned: The corpus.
        text_lengths: The token count of each of its first texts, as many as may be needed.
        available_tokens: How many tokens can be trained on, within the configured maximum.
    """

    cleaned: CleanedCorpus
    text_lengths: np.ndarray
    available_tokens: int


@dataclass
class PlannedAdaptation:
    """The adaptation of one encoder on one corpus.

    Attributes:
        corpus_name: The corpus's name in the study's config.
        run_config: The run, with its epochs and batch size but without its data files.
        splits: The `train`, `validation` and `test` texts.
        token_count: The number of tokens in the training split.
        step_count: The number of optimizer steps that the run will take.
        drop_counts: The number of texts that were removed from the source, by reason.
    """

    corpus_name: str
    run_config: RunConfig
    splits: dict[str, pl.DataFrame]
    token_count: int
    step_count: int
    drop_counts: dict[str, int]


class AdaptationPlanner:
    """Plans the adaptations in `config`, keeping the held-out rows of `dataset` out of them."""

    def __init__(self, config: StudyConfig, dataset: StudyDataset) -> None:
        self.config = config
        self.dataset = dataset
        self._cleaned_corpora: dict[str, CleanedCorpus] = {}

    def plan_adaptations(
        self, model_name: str, encoder: str, corpus_names: list[str]
    ) -> list[PlannedAdaptation]:
        """Plan a run that adapts `encoder`, of the model `model_name`, on each of `corpus_names`.

        All size-matched corpora are cut to the number of tokens in the smallest of them.
        """
        tokenizer = load_tokenizer(pretrained.resolve_encoder(encoder))
        run_configs = {
            name: self._load_run_config(model_name, name, encoder) for name in corpus_names
        }
        corpora = {}
        for name, run_config in run_configs.items():
            max_tokens = self.config.corpora[name].tokens or self.config.tokens
            cleaned = self._get_cleaned_corpus(name, run_config)
            corpora[name] = _tokenise_corpus(cleaned, tokenizer, max_tokens)
        matched_names = [name for name in corpus_names if self.config.corpora[name].is_size_matched]
        matched_tokens = min((corpora[name].available_tokens for name in matched_names), default=0)

        adaptations = []
        for name, corpus in corpora.items():
            token_budget = matched_tokens if name in matched_names else corpus.available_tokens
            splits = _split_corpus(name, corpus, token_budget)
            train_lengths = corpus.text_lengths[: len(splits["train"])]
            run_config, step_count = self._set_batch_size_and_epochs(
                model_name, name, run_configs[name], train_lengths, tokenizer
            )
            token_count, drop_counts = int(train_lengths.sum()), corpus.cleaned.drop_counts
            adaptations.append(
                PlannedAdaptation(name, run_config, splits, token_count, step_count, drop_counts)
            )
        return adaptations

    def _merge_settings(self, model_name: str, corpus_name: str) -> Settings:
        """Return the study's flags of `fit`, overridden by the model's and then the corpus's."""
        model, corpus = self.config.models[model_name], self.config.corpora[corpus_name]
        return self.config.settings | model.adapt_settings | corpus.settings

    def _load_run_config(self, model_name: str, corpus_name: str, encoder: str) -> RunConfig:
        """Load and check the config that adapts the model's `encoder` on the corpus."""
        settings = self._merge_settings(model_name, corpus_name) | {"model.encoder": encoder}
        config_files = self.config.corpora[corpus_name].configs
        run_config = load_run_config(corpus_name, config_files, settings)
        require(
            not run_config.data.cls.is_labelled,
            f"corpora.{corpus_name}.configs must start with an adaptation's config",
        )
        return run_config

    def _get_cleaned_corpus(self, corpus_name: str, run_config: RunConfig) -> CleanedCorpus:
        """Return the cleaned corpus, from a cache that models and corpora of equal text share."""
        corpus, data_spec = self.config.corpora[corpus_name], run_config.data
        columns = corpus.model_dump(include=set(ColumnConfig.model_fields))
        text_settings = [corpus.source, corpus.own_text, corpus.select, columns]
        cleaning_settings = [data_spec.class_path, data_spec.init_args.get("exclude")]
        # A DataFrame is identified by its `id`.
        cache_key = json.dumps([text_settings, cleaning_settings], default=id)
        if cache_key not in self._cleaned_corpora:
            options = ReadOptions(**columns, flag_prefix=f"--corpora.{corpus_name}.")
            self._cleaned_corpora[cache_key] = self._clean_corpus(corpus_name, run_config, options)
        return self._cleaned_corpora[cache_key]

    def _clean_corpus(
        self, corpus_name: str, run_config: RunConfig, options: ReadOptions
    ) -> CleanedCorpus:
        """Read the corpus with `options`, and drop held-out texts and what its run would drop."""
        corpus, labelled_splits = self.config.corpora[corpus_name], self.dataset.splits
        # Only this DataModule's cleaning methods and drop counts are used.
        data = run_config.data.cls(exclude=run_config.data.init_args.get("exclude"))
        data.splitter = self.dataset.splitter

        def clean_and_shuffle(rows: pl.DataFrame) -> pl.DataFrame:
            for split in ("test", "validation"):
                reason = DropReason(DropCause.CORPUS_TEXT_IN_TASK_SPLIT, overlapping_split=split)
                rows = data.drop_near_duplicates(rows, labelled_splits[split], reason)
            rows = data.clean_training_rows(rows)
            return rows[np.random.default_rng(0).permutation(len(rows))]

        parts = []
        if corpus.own_text:
            own_rows = labelled_splits["train"].drop("labels")
            parts.append(clean_and_shuffle(own_rows.with_columns(get_texts(own_rows["text"]))))
        if corpus.source:
            source_rows = add_text_keys(read_source(corpus.source, options, labelled=False).frame)
            source_rows = clean_and_shuffle(source_rows)
            if corpus.own_text:
                [task_rows] = parts
                is_duplicate = find_exact_duplicates(pl.concat([task_rows, source_rows]))
                source_rows = data.drop_rows(
                    source_rows,
                    is_duplicate[len(task_rows) :],
                    DropReason(DropCause.EXACT_DUPLICATE),
                )
            if corpus.select and len(source_rows):
                scores = compute_style_scores(source_rows["text"], labelled_splits["train"]["text"])
                source_rows = source_rows[np.argsort(-scores, kind="stable")]
            parts.append(source_rows)
        rows = pl.concat(parts, how="diagonal").drop("key")
        require(
            len(rows),
            f"{corpus_name} has no text left once held-out and repeated texts are dropped",
        )
        return CleanedCorpus(rows, dict(data.skipped))

    def _set_batch_size_and_epochs(
        self,
        model_name: str,
        corpus_name: str,
        run_config: RunConfig,
        text_lengths: np.ndarray,
        tokenizer: Tokenizer,
    ) -> tuple[RunConfig, int]:
        """Return `run_config` sized for training texts of `text_lengths`, and its step count."""
        segment_length = get_max_content_length(tokenizer, run_config.data.init_args["max_length"])
        segment_count = np.ceil(text_lengths / segment_length).sum()
        accumulation = run_config.trainer["accumulate_grad_batches"]
        # Paragraphs are far longer than comments. With equal numbers of texts per batch they would
        # get far fewer steps, each with far more tokens.
        segments_per_step = self.config.tokens_per_step * segment_count / int(text_lengths.sum())
        explicit_batch_size = self._merge_settings(model_name, corpus_name).get("data.batch_size")
        batch_size = int(explicit_batch_size or max(1, round(segments_per_step / accumulation)))
        epochs = self.config.corpora[corpus_name].passes or self.config.passes
        step_count = epochs * math.ceil(segment_count / batch_size / accumulation)
        if run_config.trainer["max_steps"] > 0:
            step_count = min(step_count, run_config.trainer["max_steps"])
        overrides = {"trainer.max_epochs": epochs, "data.batch_size": batch_size}
        return run_config.with_overrides(overrides), step_count


def _tokenise_corpus(
    corpus: CleanedCorpus, tokenizer: Tokenizer, max_tokens: CountOrAll
) -> TokenisedCorpus:
    """Tokenise `corpus` in chunks, stopping once it has `max_tokens` tokens to train on."""
    text_lengths, available_tokens = np.empty(0, np.int64), 0
    for chunk in corpus.rows.iter_slices(TEXTS_PER_CHUNK):
        chunk_lengths = tokenise_with_cache(chunk["text"], tokenizer).lengths
        text_lengths = np.append(text_lengths, chunk_lengths)
        total_tokens = int(text_lengths.sum())
        available_tokens = min(
            int(text_lengths[:-MIN_HELD_OUT_TEXTS].sum()),
            int(total_tokens - _compute_held_out_tokens(total_tokens)),
        )
        if max_tokens != "all" and available_tokens >= max_tokens:
            return TokenisedCorpus(corpus, text_lengths, max_tokens)
    return TokenisedCorpus(corpus, text_lengths, available_tokens)


def _split_corpus(name: str, corpus: TokenisedCorpus, token_budget: int) -> dict[str, pl.DataFrame]:
    """Train on the first texts that fit in `token_budget`, and hold out the texts after them."""
    cumulative_tokens = np.cumsum(corpus.text_lengths)
    train_end = int(np.searchsorted(cumulative_tokens, token_budget, side="right"))
    require(
        0 < train_end <= len(cumulative_tokens) - MIN_HELD_OUT_TEXTS,
        f"{name} leaves no text to adapt on; give it more text, or raise --tokens",
    )
    total_tokens = token_budget + _compute_held_out_tokens(token_budget)
    held_out_end = int(np.searchsorted(cumulative_tokens, total_tokens))
    held_out_end = min(max(train_end + MIN_HELD_OUT_TEXTS, held_out_end), len(cumulative_tokens))
    rows = corpus.cleaned.rows
    held_out = rows[train_end:held_out_end]
    return {"train": rows[:train_end], "validation": held_out[::2], "test": held_out[1::2]}


def _compute_held_out_tokens(token_count: int) -> float:
    return min(HELD_OUT_FRACTION * token_count, MAX_HELD_OUT_TOKENS)
