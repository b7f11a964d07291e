"""Data selection by stylistic similarity to a task, and statistics of Korean sentence endings."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from maltu.pairs import get_texts

MAX_NGRAM_LENGTH = 3
BUCKET_BITS = 21
# The hash bucket of the n-grams that neither raise nor lower a text's score.
IGNORED_BUCKET = 0
# Added to an n-gram's count in the task, and to the count expected from its frequency in the pool.
SMOOTHING_PSEUDO_COUNT = 2.0
# A prefix of this length is enough to identify a text's style.
MAX_CHARACTERS_PER_TEXT = 500
TEXTS_PER_CHUNK = 5_000
MAX_LENGTH_BIN_COUNT = 12
MIN_TEXTS_PER_LENGTH_BIN = 50

# Syllables that end in ㅂ, as in 합니다 and 습니까; 아니다 and 그러니까 are not formal.
_FINAL_BIEUP = "[" + "".join(map(chr, range(ord("갑"), ord("힣"), 28))) + "]"
# A sentence has the first ending whose pattern matches its last word.
ENDING_PATTERNS = {
    "formal": f"(?:{_FINAL_BIEUP}(?:니다|니당|니까|시다)|십시오)$",
    # The negated class excludes nouns that end in 요.
    "polite": "(?:[^필중주수개강소동민]요|[죠쥬]|[네세어아에예해군]용|[네세]여)$",
    "plain": "다$",
    "casual": "(?:[어아야해네냐니지자라군걸래봐줘돼워와져려데까든게나노듯음임함됨셈넹]"
    "|구만|더라고)$",
}
OTHER_ENDING = "other"


def select(pool: pl.Series, like: pl.Series, count: int) -> np.ndarray:
    """Return the indices of the `count` texts of `pool` closest in style to `like`, best first."""
    return np.argsort(-compute_style_scores(pool, like), kind="stable")[:count]


def select_closest_texts(pool: pl.Series, like: pl.Series, count: int) -> pl.Series:
    """Return the `count` texts of `pool` closest in style to `like`, or a smaller `pool` as is."""
    return pool[select(pool, like, count)] if len(pool) > count else pool


def compute_style_scores(pool: pl.Series, like: pl.Series) -> np.ndarray:
    """Score each text of `pool` by how much likelier its character n-grams are in `like`.

    The score is a cross-entropy difference. It is a mean over the text, so short texts have the
    highest variance and would dominate the top ranks. It is therefore divided by the standard
    deviation among texts of similar length.
    """
    pool, like = get_texts(pool), get_texts(like)
    task_counts = _count_ngrams(like)
    pool_counts = _count_ngrams(pool)
    expected_counts = pool_counts * task_counts.sum() / pool_counts.sum()
    ratios = (task_counts + SMOOTHING_PSEUDO_COUNT) / (expected_counts + SMOOTHING_PSEUDO_COUNT)
    log_ratios = np.log(ratios).astype(np.float32)
    log_ratios[IGNORED_BUCKET] = np.average(log_ratios, weights=pool_counts)

    chunk_sums, chunk_lengths = [], []
    for buckets, text_starts in _iter_ngram_buckets(pool):
        chunk_sums.append(np.add.reduceat(log_ratios[buckets].sum(0), text_starts))
        chunk_lengths.append(np.diff(text_starts, append=buckets.shape[1]))
    lengths = np.concatenate(chunk_lengths)
    scores = np.concatenate(chunk_sums) / lengths

    bin_count = min(MAX_LENGTH_BIN_COUNT, max(1, len(pool) // MIN_TEXTS_PER_LENGTH_BIN))
    standard_deviations = np.ones(len(pool))
    for rows in np.array_split(np.argsort(lengths, kind="stable"), bin_count):
        standard_deviations[rows] = scores[rows].std() or 1.0
    return (scores - scores.mean()) / standard_deviations


def _count_ngrams(texts: pl.Series) -> np.ndarray:
    """Return the number of character n-grams of `texts` in each hash bucket."""
    counts = np.zeros(2**BUCKET_BITS)
    for buckets, _ in _iter_ngram_buckets(texts):
        counts += np.bincount(buckets.ravel(), minlength=len(counts))
    counts[IGNORED_BUCKET] = 0
    return counts


def _iter_ngram_buckets(texts: pl.Series) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each chunk of `texts` joined by spaces, its hash buckets and each text's offset.

    `buckets[n - 1, i]` is the bucket of the n-gram that ends at character `i`.
    """
    for start in range(0, len(texts), TEXTS_PER_CHUNK):
        chunk = texts.slice(start, TEXTS_PER_CHUNK).str.head(MAX_CHARACTERS_PER_TEXT) + " "
        code_points = np.frombuffer(chunk.str.join("").item().encode("utf-32-le"), np.uint32)
        lengths = chunk.str.len_chars().to_numpy().astype(np.int64)
        text_starts = np.cumsum(lengths) - lengths
        hashes = np.zeros(len(code_points), np.uint32)
        buckets = np.empty((MAX_NGRAM_LENGTH, len(code_points)), np.intp)
        for ngram_buckets in buckets:
            # Extend the hash of each (n - 1)-gram by the next character.
            hashes = np.roll(hashes, 1)
            hashes = ((hashes ^ (hashes >> 15)) + code_points) * np.uint32(0x9E3779B1)
            ngram_buckets[:] = hashes >> (32 - BUCKET_BITS)
        # These n-grams include characters of the previous text, not only the separating space.
        buckets[2:, text_starts] = IGNORED_BUCKET
        # A long run of one character, as in ㅋㅋㅋㅋㅋㅋ, would outweigh the rest of its text.
        is_run = (code_points == np.roll(code_points, 1)) & (code_points == np.roll(code_points, 2))
        buckets[:, is_run] = IGNORED_BUCKET
        yield buckets, text_starts


def compute_ending_fractions(texts: pl.Series) -> dict[str, float]:
    """Return the fraction of the sentences in `texts` with each ending, by their last syllables."""
    # A sentence ends at punctuation, at jamo such as ㅋㅋ or ㅠㅠ, or at the end of its text.
    sentence_ends = texts.str.extract_all(r"[가-힣]{1,4}[^\w.!?…~\n]*(?:[.!?…~\nㄱ-ㅣ]|$)")
    last_words = sentence_ends.explode().drop_nulls().str.extract("([가-힣]+)")
    word_counts = last_words.alias("word").value_counts()
    matches = (
        pl.when(pl.col("word").str.contains(pattern)).then(pl.lit(ending))
        for ending, pattern in ENDING_PATTERNS.items()
    )
    first_match = pl.coalesce(*matches, pl.lit(OTHER_ENDING))
    ending_counts = dict(word_counts.group_by(ending=first_match).agg(pl.sum("count")).rows())
    sentence_count = max(1, word_counts["count"].sum())
    return {
        ending: ending_counts.get(ending, 0) / sentence_count
        for ending in (*ENDING_PATTERNS, OTHER_ENDING)
    }
