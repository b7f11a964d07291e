"""Trains skip-gram FastText vectors with gensim."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from maltu.errors import Flag, Message, require
from maltu.extras import require_extra
from maltu.pairs import flatten_pairs
from maltu.privacy import DEFAULT_VOCABULARY_FILTER, VocabularyFilter
from maltu.progress import create_progress_bar
from maltu.tokenization.segmenters import SPACE_MARKER, WORD_PATTERN, Segmenter, TokenKind, to_jamo
from maltu.tokenization.words import NgramHasher, WordTokenizer
from maltu.vectors.table import WordVectors

# Part of the cache key: increment it when the same config starts to produce different vectors.
CACHE_VERSION = 2
DEFAULT_TOKENS: TokenKind = "sentencepiece"
MIN_NGRAM_LENGTH = 3
MAX_NGRAM_LENGTH = 6
# A token is subsampled only if it exceeds both this fraction of the corpus and this count. Without
# the count, subsampling would discard nearly all of a small corpus.
SUBSAMPLING_FRACTION = 1e-3
MIN_SUBSAMPLING_COUNT = 30
BUCKETS_PER_TOKEN = 2
# The limit for the token embeddings, and again for the n-gram bucket embeddings: 26 MB each.
MAX_TABLE_ELEMENTS = 6_400_000
MAX_VECTOR_SIZE = 1024
MAX_WORD_COUNT = 50_000
# By default, training runs for as many epochs as process about this many tokens.
TOKEN_BUDGET = 20_000_000
# Fewer suffice if all the text is labelled, since the classifier then fine-tunes every vector.
LABELLED_TOKEN_BUDGET = 5_000_000
# Bounds on the default number of epochs.
MIN_EPOCHS = 3
MAX_EPOCHS = 40


@dataclass(frozen=True)
class FastTextConfig:
    """Hyperparameters of FastText training.

    Attributes:
        tokens: The unit that text is split into.
        size: The dimension of a vector.
        epochs: By default, from 3 for a large corpus to 40 for a small one.
        window: Tokens of context on each side.
        pieces: SentencePiece's vocabulary size, not counting single characters.
        workers: Threads. With more than one they race, and the vectors differ from run to run.
    """

    tokens: TokenKind = DEFAULT_TOKENS
    size: int = 128
    epochs: int | None = None
    window: int = 3
    pieces: int | None = None
    workers: int = 1

    def validate(self, format_flag: Callable[[str], str | Flag]) -> None:
        """Reject out-of-range values. `format_flag` maps a field name to its command-line flag."""
        for name, value in vars(self).items():
            if isinstance(value, int):
                require(value > 0, Message(format_flag(name), " must be at least 1"))
        require(
            self.size <= MAX_VECTOR_SIZE,
            Message(format_flag("size"), f" must be at most {MAX_VECTOR_SIZE}"),
        )


DEFAULT_FASTTEXT_CONFIG = FastTextConfig()


def train_vectors(
    texts: list[str],
    config: FastTextConfig,
    vocabulary_filter: VocabularyFilter = DEFAULT_VOCABULARY_FILTER,
    token_budget: int = TOKEN_BUDGET,
) -> WordVectors:
    """Train a tokenizer and its FastText vectors. With one worker, the result is deterministic.

    Args:
        texts: The normalised corpus.
        config: The hyperparameters.
        vocabulary_filter: Keeps PII out of the vocabulary.
        token_budget: The number of tokens to process, if `config.epochs` is None.
    """
    require_extra("vectors")
    corpus = vocabulary_filter.filter_texts(flatten_pairs(pl.Series(texts, dtype=pl.String)))
    texts = corpus.to_list()
    segmenter = Segmenter.train(config.tokens, texts, config.pieces)
    segmenter = segmenter.drop_rare_subwords(corpus, vocabulary_filter)
    sentences, token_counts, segmented_texts = _segment_corpus(segmenter, texts)
    require(token_counts, "the text holds no tokens to train vectors on")

    max_row_count = MAX_TABLE_ELEMENTS // config.size
    tokens = _select_frequent_tokens(token_counts, max_row_count)
    # Sized before filtering, since the n-grams of rejected tokens need buckets too.
    bucket_count = min(BUCKETS_PER_TOKEN * len(tokens), max_row_count)
    # A morpheme is not always a substring of its text, so the segmented texts are searched.
    tokens = vocabulary_filter.filter_tokens(tokens, segmented_texts)
    # gensim needs at least one token, even if the few texts of a corpus have none in common.
    tokens = vocabulary_filter.rank_tokens(tokens, token_counts) or [SPACE_MARKER]

    jamo_token_counts = {to_jamo(token): token_counts[token] or 1 for token in tokens}
    keyed_vectors = train_fasttext(sentences, jamo_token_counts, bucket_count, config, token_budget)
    token_indices = [keyed_vectors.get_index(to_jamo(token)) for token in tokens]
    token_embeddings = keyed_vectors.vectors_vocab[token_indices]
    ngram_hasher = NgramHasher(MIN_NGRAM_LENGTH, MAX_NGRAM_LENGTH, bucket_count, jamo=True)
    return WordVectors(
        tokenizer=WordTokenizer(segmenter, tokens, ngram_hasher),
        table=np.concatenate([token_embeddings, keyed_vectors.vectors_ngrams]),
        words=_select_frequent_words(corpus, vocabulary_filter),
    )


def _segment_corpus(
    segmenter: Segmenter, texts: list[str]
) -> tuple[list[list[str]], Counter[str], pl.Series]:
    """Return each text's tokens in jamo, each token's count, and each text's joined tokens."""
    # gensim takes its n-grams from the jamo. The cache makes equal tokens share one string.
    cached_to_jamo = cache(to_jamo)
    separator = "" if segmenter.kind == "sentencepiece" else " "
    sentences = []
    token_counts: Counter[str] = Counter()
    segmented_texts = []
    with create_progress_bar("Tokenizing", len(texts), "texts") as progress_bar:
        for tokens in segmenter.split(texts):
            token_counts.update(tokens)
            sentences.append(list(map(cached_to_jamo, tokens)))
            segmented_texts.append(separator.join(tokens))
            progress_bar.update()
    return sentences, token_counts, pl.Series(segmented_texts)


def _select_frequent_tokens(counts: Counter[str], max_token_count: int) -> list[str]:
    """Return the most frequent tokens first, without singletons unless all are singletons."""
    top_counts = counts.most_common(max_token_count)
    repeated_tokens = [token for token, count in top_counts if count > 1]
    return repeated_tokens or [token for token, _ in top_counts]


def _select_frequent_words(corpus: pl.Series, vocabulary_filter: VocabularyFilter) -> list[str]:
    """Return the whole words that are candidates in a nearest-neighbour search."""
    matches = chain.from_iterable(map(WORD_PATTERN.findall, corpus))
    word_counts = Counter(filter(str.isalnum, matches))
    words = _select_frequent_tokens(word_counts, MAX_WORD_COUNT)
    words = vocabulary_filter.filter_tokens(words, corpus)
    return vocabulary_filter.rank_tokens(words, word_counts)


def train_fasttext(
    sentences: list[list[str]],
    token_counts: dict[str, int],
    bucket_count: int,
    config: FastTextConfig,
    token_budget: int,
) -> Any:
    """Train gensim's skip-gram FastText model, and return its `FastTextKeyedVectors`.

    Args:
        sentences: The tokens of each text.
        token_counts: The vocabulary, with each token's count.
        bucket_count: The number of hash buckets for character n-grams.
        config: The hyperparameters.
        token_budget: The number of tokens to process, if `config.epochs` is None.
    """
    from gensim.models import FastText
    from gensim.models.callbacks import CallbackAny2Vec

    corpus_size = sum(token_counts.values())
    epochs_in_budget = round(token_budget / corpus_size)
    epoch_count = config.epochs or min(max(epochs_in_budget, MIN_EPOCHS), MAX_EPOCHS)
    model = FastText(
        sg=1,
        vector_size=config.size,
        window=config.window,
        alpha=0.05,
        sample=max(SUBSAMPLING_FRACTION * corpus_size, MIN_SUBSAMPLING_COUNT),
        min_count=1,
        min_n=MIN_NGRAM_LENGTH,
        max_n=MAX_NGRAM_LENGTH,
        bucket=bucket_count,
        workers=config.workers,
        seed=0,
    )
    model.build_vocab_from_freq(token_counts)
    with create_progress_bar("Training vectors", epoch_count, "epochs") as progress_bar:

        class EpochProgressCallback(CallbackAny2Vec):
            """Advances the progress bar after each epoch."""

            def on_epoch_end(self, model: Any) -> None:
                progress_bar.update()

        model.train(
            sentences,
            total_examples=len(sentences),
            epochs=epoch_count,
            callbacks=[EpochProgressCallback()],
        )
    return model.wv
