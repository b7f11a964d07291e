"""Inference on texts that exceed a network's maximum sequence length.

A text is split into segments at sentence boundaries, and their logits are pooled by a weighted
mean. A segment's weight grows with the distance from its logits to those of the nearest neutral
reference sentence. So emotional sentences dominate, and the model needs no neutral label. The end
of a text's context precedes each of its segments.
"""

import re
from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np
import polars as pl

from maltu.pairs import SEPARATOR, get_texts, split_pair, truncate_pairs
from maltu.tokenization.ids import (
    TokenIds,
    compute_offsets,
    concatenate_sequences,
    expand_spans,
    get_long_text_context_length,
)

# About the length of a novel. A longer text is truncated, so that no single row takes hours.
MAX_TEXT_CHARACTERS = 200_000
# A segment's pooling weight is its logit distance to this power, times its token count clipped to
# `FULL_WEIGHT_TOKEN_COUNT`.
DISTANCE_EXPONENT = 6
FULL_WEIGHT_TOKEN_COUNT = 10
# These cover many topics, since a model may score a factual sentence about a crime or a prize as
# anger or joy.
NEUTRAL_SENTENCES = (
    "회의는 다음 주 화요일 오전에 본관 3층에서 열린다.",
    "이 보고서는 지난 10년간의 인구 변화를 지역별로 정리한 것이다.",
    "위원회는 관련 법안을 검토한 뒤 결과를 발표할 예정이라고 밝혔다.",
    "물은 수소와 산소로 이루어져 있으며 100도에서 끓는다.",
    "조선 후기에는 상업이 발달하면서 화폐가 널리 쓰이게 되었다.",
    "이러한 관점에서 사회 구조와 제도의 관계를 살펴볼 필요가 있다.",
    "제품은 상자에 담겨 있고 설명서와 전원선이 함께 들어 있습니다.",
    "아침에 버스를 타고 역에 가서 지하철로 갈아탔다.",
    "경찰은 사고의 정확한 원인과 경위를 조사하고 있다.",
    "검찰은 전직 의원을 뇌물 혐의로 기소했다.",
    "야당은 정부의 예산안에 반대한다는 입장을 밝혔다.",
    "보건 당국에 따르면 어제 신규 환자는 120명으로 집계되었다.",
    "기후 변화는 농업과 수자원에 영향을 미칠 것으로 예상된다.",
    "교육은 지속 가능한 발전에서 중요한 역할을 한다.",
    "이 책은 저자가 여러 나라에서 모은 사례를 소개한다.",
    "대표팀은 결승전에서 2대 1로 이겨 우승했다.",
    "기상청은 내일 전국에 비가 내리겠다고 예보했습니다.",
    "전쟁이 끝난 뒤 많은 사람이 고향을 떠나 도시로 이주하였다.",
    "시장 경제에서 가격은 수요와 공급에 따라 결정된다.",
    "그러나 이 문제에 대해서는 학자마다 견해가 다르다.",
    "새 기술은 기업에 다양한 기회를 제공할 수 있다.",
    "소득에 따른 격차는 일부 국가에서 더 크게 나타난다.",
    "자세한 내용은 홈페이지에서 확인하실 수 있습니다.",
    "그렇다면 문화란 무엇인가?",
)
# User comments often lack a full stop, and a missed boundary would merge two sentences.
SENTENCE_END = re.compile(
    r"""
    (?<=[.!?…。~ㄱ-ㅣ^;♡♥☀-➿🌀-🫿]) \s+                  # Punctuation, ㅋㅋ, ^^ or an emoji.
    | (?<=\S[요죠네냐듯다음함임까])                       # A sentence-final ending,
      (?<![보마]다) (?<![필주중]요) (?<![다처마]음) \s+   # except in these common words.
    | \n \s*
    """,
    re.VERBOSE,
)

# For each batch: the indices of its texts, and their logits.
LogitBatches = Iterable[tuple[np.ndarray, np.ndarray]]


def compute_truncation_mask(texts: pl.Series) -> np.ndarray:
    """Return a boolean mask of the `texts` that are longer than `MAX_TEXT_CHARACTERS`."""
    return (get_texts(texts).str.len_chars() > MAX_TEXT_CHARACTERS).to_numpy()


def truncate_texts(texts: pl.Series) -> list[str]:
    """Cut each of `texts`, and its context, to `MAX_TEXT_CHARACTERS` characters."""
    return truncate_pairs(texts, MAX_TEXT_CHARACTERS).to_list()


def split_sentences(text: str) -> list[str]:
    """Split `text` at punctuation, emoticons, sentence-final endings and line breaks."""
    return SENTENCE_END.split(text)


class SegmentedTexts:
    """Long texts, split into segments that fit the network. A repeated sentence is stored once.

    Args:
        texts: The normalised texts, which may be pairs.
        encode: Tokenises a list of sentences.
        max_segment_length: The maximum number of tokens in a segment, without special tokens.

    Attributes:
        segments: The token ids of all segments.
        neutral_indices: The indices into `segments` of the neutral reference sentences.
        indices_by_text: For each text, the indices into `segments` of its segments, in order.
    """

    def __init__(
        self, texts: pl.Series, encode: Callable[[list[str]], TokenIds], max_segment_length: int
    ) -> None:
        # A sentence is keyed by the index of its context, where 0 means none, and by its text.
        context_to_index = {"": 0}
        sentence_groups = [[(0, sentence) for sentence in NEUTRAL_SENTENCES]]
        for context, text in map(split_pair, truncate_texts(texts)):
            index = context_to_index.setdefault(context, len(context_to_index))
            sentence_groups.append([(index, sentence) for sentence in split_sentences(text)])
        unique_sentences = list(dict.fromkeys(chain.from_iterable(sentence_groups)))
        sentence_to_index = {sentence: index for index, sentence in enumerate(unique_sentences)}
        contexts = encode([context and context + SEPARATOR for context in context_to_index])
        contexts = contexts.truncate_contexts(get_long_text_context_length(max_segment_length))
        context_indices = np.array([index for index, _ in unique_sentences])
        tokens = encode([sentence for _, sentence in unique_sentences])
        self.segments, segment_counts = tokens.split_into_segments(
            max_segment_length - contexts.lengths[context_indices]
        )
        if len(contexts.ids):
            segment_contexts = contexts.select(context_indices.repeat(segment_counts))
            self.segments = concatenate_sequences(segment_contexts, self.segments)
        segment_offsets = compute_offsets(segment_counts)

        def find_segments(sentences: Iterable[tuple[int, str]]) -> np.ndarray:
            indices = np.array([sentence_to_index[sentence] for sentence in sentences])
            return expand_spans(segment_offsets[indices], segment_counts[indices])

        self.neutral_indices, *self.indices_by_text = map(find_segments, sentence_groups)

    def compute_logits(
        self, run_batches: Callable[[TokenIds], LogitBatches], text_indices: Iterable[int]
    ) -> np.ndarray:
        """Return the pooled logits `[texts, labels]` of the selected texts.

        Args:
            run_batches: Runs the network on segments.
            text_indices: The indices of the texts to score.
        """
        indices_by_text = [self.indices_by_text[index] for index in text_indices]
        required_indices = np.unique(np.concatenate([self.neutral_indices, *indices_by_text]))
        segments = self.segments.select(required_indices)
        lengths = segments.lengths - segments.context_lengths
        batch_order, logits = map(np.concatenate, zip(*run_batches(segments), strict=True))
        logits = logits[batch_order.argsort()]
        neutral_logits = logits[required_indices.searchsorted(self.neutral_indices)]
        pooled_logits = []
        for indices in indices_by_text:
            rows = required_indices.searchsorted(indices)
            pooled_logits.append(pool_segment_logits(logits[rows], lengths[rows], neutral_logits))
        return np.stack(pooled_logits)


def pool_segment_logits(
    logits: np.ndarray, lengths: np.ndarray, neutral_logits: np.ndarray
) -> np.ndarray:
    """Return the weighted mean of one text's segment logits.

    The weights are invariant to scaling all logits and to shifting one label's logits, so
    calibration commutes with pooling.

    Args:
        logits: The segments' logits, `[segments, labels]`.
        lengths: The segments' token counts.
        neutral_logits: The logits of the neutral reference sentences.
    """
    if not len(logits):  # The text has only whitespace, so it has no tokens.
        return neutral_logits.mean(axis=0)
    all_distances = [np.linalg.norm(logits - neutral, axis=1) for neutral in neutral_logits]
    distances = np.min(all_distances, axis=0) + 1e-12
    clipped_lengths = lengths.clip(max=FULL_WEIGHT_TOKEN_COUNT)
    weights = (distances / distances.max()) ** DISTANCE_EXPONENT * clipped_lengths
    return np.average(logits, axis=0, weights=weights).astype(np.float32)
