"""Pairs of a context and a text: as strings, as token ids, and in batches."""

import numpy as np
import polars as pl
from hypothesis import example, given
from hypothesis import strategies as st

from datamodules.batching.datasets import BatchPlan, TokenDataset
from maltu import pairs
from maltu.models.long_texts import SegmentedTexts
from maltu.models.ngrams import CONTEXT_SALT, hash_ngrams
from maltu.privacy import mask_pii
from maltu.text import normalise_texts
from maltu.tokenization.ids import TokenIds, encode_pairs
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.tfidf import TfidfEstimator

STRINGS = st.text(["가", "a", " ", "\n", ";", pairs.SEPARATOR], max_size=6)


class CodePointTokenizer:
    """One token for each character, with a double separator."""

    prefix, infix, suffix = (ord("["),), (ord("|"),) * 2, (ord("]"),)
    has_token_types = True

    def encode(self, texts):
        def encode_plain(parts):
            return TokenIds.from_lists([list(map(ord, part)) for part in parts])

        return encode_pairs(texts, encode_plain, self.infix)


def decode_sequences(ids, lengths):
    sequences = np.split(np.asarray(ids), np.cumsum(lengths)[:-1])
    return ["".join(chr(max(value, ~value)) for value in sequence) for sequence in sequences]


def collate_pairs(rows, max_length, epoch=0):
    tokenizer = CodePointTokenizer()
    tokens = tokenizer.encode([pairs.join_pair(*row) for row in rows])
    indices = np.arange(len(rows))
    plan = BatchPlan(indices, indices, 1, 0, epoch)
    return TokenDataset(tokens, tokenizer, max_length).build_batch(plan)


@given(st.lists(st.tuples(STRINGS, STRINGS), min_size=1, max_size=5))
def test_any_normalised_strings_survive_a_round_trip(rows):
    contexts, texts = (normalise_texts(pl.Series(column)) for column in zip(*rows, strict=True))
    joined = pairs.join_pairs(contexts, texts)
    expected = [
        (context if text else "", text) for context, text in zip(contexts, texts, strict=True)
    ]
    assert list(zip(pairs.get_contexts(joined), pairs.get_texts(joined), strict=True)) == expected
    assert list(map(pairs.split_pair, joined)) == expected


@given(st.lists(st.tuples(st.integers(0, 16), st.integers(1, 12)), min_size=1, max_size=5))
@example([(3, 9), (3, 10), (3, 11), (3, 12), (0, 4), (9, 1), (10, 1)])
def test_a_context_loses_its_start_before_the_text_loses_anything(lengths):
    rows = [("ABCDEFGHIJKLMNOP"[:first], "abcdefghijkl"[:second]) for first, second in lengths]
    batch = collate_pairs(rows, max_length=14)
    expected_sequences, expected_types = [], []
    for context, text in rows:
        kept = context[-(10 - len(text)) :] if len(text) < 10 else ""
        head = f"[{kept}||" if kept else "["
        expected_sequences.append(f"{head}{text}]")
        expected_types += [0] * len(head) + [int(bool(kept))] * (len(text) + 1)
    assert decode_sequences(batch.ids, batch.lengths) == expected_sequences
    token_types = [0] * len(batch.ids) if batch.token_types is None else batch.token_types.tolist()
    assert token_types == expected_types


def test_every_crop_of_a_long_text_follows_the_end_of_its_context():
    rows = [("ABCDEF", "abcdefghijklmnopqrstuvwxyz")]
    batches = [collate_pairs(rows, 18, epoch) for epoch in range(3)]
    assert [decode_sequences(batch.ids, batch.lengths)[0] for batch in batches] == [
        "[EF||abcdefghijkl]",
        "[EF||hijklmnopqrs]",
        "[EF||opqrstuvwxyz]",
    ]


def test_every_segment_of_a_long_text_follows_the_end_of_its_context():
    text = "abcd. efghijklmnopqr"
    texts = pl.Series([pairs.join_pair("ABCDEF", text), text, pairs.join_pair("X", text)])
    segmented = SegmentedTexts(texts, CodePointTokenizer().encode, 16)
    selections = map(segmented.segments.select, segmented.indices_by_text)
    assert [decode_sequences(tokens.ids, tokens.lengths) for tokens in selections] == [
        ["EF||abcd.", "EF||efghijk", "EF||lmnopqr"],
        ["abcd.", "efghijklmnopqr"],
        ["X||abcd.", "X||efghijk", "X||lmnopqr"],
    ]


def test_masking_pii_keeps_the_parts_of_a_pair_separate():
    [masked] = mask_pii(pl.Series([pairs.join_pair("https://example.com/a", "좋아요")]))
    assert pairs.split_pair(masked) == (" * ", "좋아요")


def test_tfidf_learns_an_aspect_but_not_a_name_in_one_post_with_many_replies():
    post = "오늘 우리 동네에서 김철수 씨를 만났는데 어떻게 생각하세요"
    rows = [(context, f"답글 {index}") for context in (post, "배송") for index in range(10)]
    texts = pl.Series([pairs.join_pair(*row) for row in rows])
    estimator = TfidfEstimator()
    estimator.fit(LabelledTexts(texts, np.arange(20) % 2, ["a", "b"]))

    def count_context_features(word):
        hashes = hash_ngrams([word])[1] ^ CONTEXT_SALT
        return np.isin(np.setdiff1d(hashes, hashes[:1]), estimator.model.vocabulary.hashes).sum()

    assert count_context_features("배송") > 0 and count_context_features("김철수") == 0
