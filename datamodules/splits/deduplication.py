"""The one definition of duplicate texts, for splitting, leakage checks and corpus cleaning.

Two texts are near-duplicates if their canonical forms are equal or, when long enough, within a
Levenshtein distance of one or two.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extract_iter

from maltu.pairs import get_contexts, has_contexts
from maltu.text import (
    compute_stable_hashes,
    compute_text_keys,
    normalise_case_and_spacing,
    to_canonical_forms,
)

ROWS_PER_CHUNK = 200_000
# The lengths from which canonical forms that are one edit and two edits apart are near-duplicates.
# In a shorter text, one character often changes the meaning.
MIN_LENGTH_FOR_ONE_EDIT = 14
MIN_LENGTH_FOR_TWO_EDITS = 20


def add_text_keys(frame: pl.DataFrame) -> pl.DataFrame:
    """Add `key` to `frame`: a hash of the canonical form of `text`, stable across releases.

    It ignores the context of a pair.
    """
    chunk_keys = [compute_text_keys(chunk["text"]) for chunk in frame.iter_slices(ROWS_PER_CHUNK)]
    return frame.with_columns(key=np.concatenate([np.empty(0, np.uint64), *chunk_keys]))


def is_key_in(reference: pl.DataFrame) -> pl.Expr:
    """Return an expression that is true for rows whose `key` occurs in `reference`."""
    return pl.col("key").is_in(reference["key"].implode())


def compute_pair_keys(frame: pl.DataFrame) -> pl.Series:
    """Return the `key` of each row of `frame`, combined with its context if it has one.

    Rows share a split if their keys are equal, but repeat each other only if these are.
    """
    if not has_contexts(frame["text"]):
        return frame["key"]
    contexts = to_canonical_forms(get_contexts(frame["text"]))
    context_keys = np.where(contexts == "", 0, compute_stable_hashes("context " + contexts))
    return frame["key"] ^ pl.Series(context_keys, dtype=pl.UInt64)


def select_new_rows(frame: pl.DataFrame, reference: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `frame` that repeat neither an earlier row nor one of `reference`."""
    keys = compute_pair_keys(frame)
    is_in_reference = keys.is_in(compute_pair_keys(reference).implode())
    return frame.filter(keys.is_first_distinct() & ~is_in_reference)


def find_group_overlap(frame: pl.DataFrame, reference: pl.DataFrame) -> pl.Series:
    """Return whether each row of `frame` has a non-empty `group` that occurs in `reference`."""
    if "group" not in frame.columns or "group" not in reference.columns:
        return pl.repeat(False, len(frame), eager=True)
    reference_groups = reference["group"].filter(reference["group"] != "")
    return frame["group"].is_in(reference_groups.implode()).fill_null(False)


def find_exact_duplicates(frame: pl.DataFrame) -> pl.Series:
    """Return whether each text of `frame` repeats an earlier one, ignoring case and spacing.

    Within a corpus, only these duplicates are merged.
    """
    hashes = frame.lazy().select(normalise_case_and_spacing().hash()).collect(engine="streaming")
    return ~hashes.to_series().is_first_distinct()


def find_near_duplicates(frame: pl.DataFrame, reference: pl.DataFrame) -> pl.Series:
    """Return whether each row of `frame` is a near-duplicate of a row of `reference`.

    Both frames must have keys; see `add_text_keys`.
    """
    is_duplicate = frame.select(is_key_in(reference)).to_series()
    if frame.is_empty() or reference.is_empty():
        return is_duplicate
    if len(frame) < len(reference):
        signatures, reference_signatures = _find_shared_signatures(frame, reference)
    else:
        reference_signatures, signatures = _find_shared_signatures(reference, frame)
    candidates_by_signature = dict(
        _add_canonical_forms(reference_signatures, reference)
        .group_by("signature")
        .agg(pl.col("canonical_form").unique())
        .iter_rows()
    )
    matched_rows = set()
    for row, signature, canonical_form in _add_canonical_forms(signatures, frame).iter_rows():
        if row in matched_rows:
            continue
        if _is_within_edit_distance(canonical_form, candidates_by_signature[signature]):
            matched_rows.add(row)
    return is_duplicate.scatter(sorted(matched_rows), True)


def _find_shared_signatures(
    smaller: pl.DataFrame, larger: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the `row` and `signature` pairs of each frame whose signature occurs in the other.

    Two edits leave at least one third of a text unchanged. A text of `larger` has one signature
    per third, and a text of `smaller` one for each offset and length that two edits allow.
    """
    smaller_signatures = pl.concat(_iter_signatures(smaller, length_differences=range(-2, 3)))
    is_in_smaller = pl.col("signature").is_in(smaller_signatures["signature"].implode())
    larger_signatures = pl.concat(
        chunk.filter(is_in_smaller)
        for chunk in _iter_signatures(larger, length_differences=range(1))
    )
    is_in_larger = pl.col("signature").is_in(larger_signatures["signature"].implode())
    return smaller_signatures.filter(is_in_larger), larger_signatures


def _is_within_edit_distance(canonical_form: str, candidates: list[str]) -> bool:
    """Return whether any of `candidates` is within the edit distance that the lengths allow."""
    matches = extract_iter(canonical_form, candidates, scorer=Levenshtein.distance, score_cutoff=2)
    return any(
        max(len(canonical_form), len(candidate))
        >= (MIN_LENGTH_FOR_TWO_EDITS if distance == 2 else MIN_LENGTH_FOR_ONE_EDIT)
        for candidate, distance, _ in matches
    )


def _add_canonical_forms(signatures: pl.DataFrame, frame: pl.DataFrame) -> pl.DataFrame:
    texts = frame["text"][signatures["row"]]
    return signatures.with_columns(canonical_form=to_canonical_forms(texts))


def _iter_signatures(frame: pl.DataFrame, length_differences: range) -> Iterator[pl.DataFrame]:
    """Yield chunks of `row` and `signature`: a hash of a third, its index and the text's length.

    The thirds are taken as they would be in a text that is longer by each of `length_differences`.
    """
    canonical_form = pl.col("canonical_form")
    middle_shifts = (-1, 0, 1) if len(length_differences) > 1 else (0,)
    signatures = []
    for length_difference in length_differences:
        length = pl.col("length") + length_difference
        third_length = length // 3
        thirds = [
            (0, canonical_form.str.head(third_length)),
            (2, canonical_form.str.tail(third_length)),
        ]
        for shift in middle_shifts:
            thirds.append((1, canonical_form.str.slice(third_length + shift, third_length)))
        signatures += [third.hash(seed=index) ^ length.hash() for index, third in thirds]
    columns = [signature.alias(str(index)) for index, signature in enumerate(signatures)]
    for chunk in frame.select("text").with_row_index("row").iter_slices(ROWS_PER_CHUNK):
        yield (
            chunk.select("row", canonical_form=to_canonical_forms(chunk["text"]))
            .with_columns(length=canonical_form.str.len_chars().cast(pl.Int64))
            .filter(pl.col("length") >= MIN_LENGTH_FOR_ONE_EDIT - 1)
            .select("row", *columns)
            .unpivot(index="row", value_name="signature")
            .drop("variable")
        )
