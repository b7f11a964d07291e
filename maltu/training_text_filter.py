"""Records which texts a model was trained on, so that evaluation can exclude them as leakage.

A run directory has the exact fingerprints of the texts. A model directory may be shared, so it has
only a Bloom filter with a false-positive rate of one in eight. That proves nothing about a single
text, but it has no false negatives, so a score that drops every match counts no training text.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from maltu.errors import MaltuError, Translatable
from maltu.files import write_atomically

FILE_NAME = "seen.safetensors"
# With one hash function, this filter size gives a false-positive rate of one in eight.
BITS_PER_TEXT = 7.5
# The level of the binomial test of whether all Bloom filter matches are false positives.
SIGNIFICANCE_LEVEL = 0.001


@dataclass(frozen=True)
class TrainingTextFilter:
    """The set of texts that a model and its parent models were trained on.

    Attributes:
        keys: Exact 64-bit fingerprints of the texts.
        bloom_filters: Packed bit arrays, for models whose exact fingerprints are unavailable.
        complete: False if the model or one of its parents was saved without such a record.
    """

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    bloom_filters: tuple[np.ndarray, ...] = ()
    complete: bool = True

    def __or__(self, other: "TrainingTextFilter") -> "TrainingTextFilter":
        """Return the union with `other`."""
        unique_filters = {bits.tobytes(): bits for bits in self.bloom_filters + other.bloom_filters}
        return TrainingTextFilter(
            keys=np.union1d(self.keys, other.keys),
            bloom_filters=tuple(unique_filters.values()),
            complete=self.complete and other.complete,
        )

    @property
    def false_positive_rate(self) -> float:
        """The probability that a text which was never trained on matches a Bloom filter."""
        return float(1 - np.prod([1 - np.unpackbits(bits).mean() for bits in self.bloom_filters]))

    def match_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return a mask of the text fingerprints in `keys` that no score may include.

        It has no false negatives. Bloom filters add false positives, at `false_positive_rate`.
        """
        return np.isin(keys, self.keys) | self._match_bloom_filters(keys)

    def match_significant_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return `match_keys`, but only its exact matches if chance explains the other ones.

        This tells whether `keys` demonstrably overlap the training texts. It misses a small
        overlap, so it cannot decide which rows to score.
        """
        from scipy.special import bdtrc

        is_exact_match = np.isin(keys, self.keys)
        if not self.bloom_filters:
            return is_exact_match
        other_keys = np.unique(keys[~is_exact_match])
        match_count = self._match_bloom_filters(other_keys).sum()
        p_value = bdtrc(match_count - 1, len(other_keys), self.false_positive_rate)
        return self.match_keys(keys) if p_value < SIGNIFICANCE_LEVEL else is_exact_match

    def format_false_positive_note(self, model: str | Path) -> str:
        """Return the note that rows were skipped because a Bloom filter of `model` matched them."""
        return Translatable(
            "The training texts of {model} are known only from a Bloom filter, which by chance "
            "also matches {rate:.0%} of other texts. All matches are skipped.",
            model=model,
            rate=self.false_positive_rate,
        )

    def _match_bloom_filters(self, keys: np.ndarray) -> np.ndarray:
        """Return a mask of the `keys` that match at least one Bloom filter."""
        is_match = np.zeros(len(keys), bool)
        for bits in map(np.unpackbits, self.bloom_filters):
            is_match |= bits[keys % np.uint64(len(bits))] > 0
        return is_match

    def to_bloom_filters(self) -> "TrainingTextFilter":
        """Return a shareable copy, in which a Bloom filter replaces the exact fingerprints."""
        # A text that matched several filters could be told apart from a false positive.
        new_keys = self.keys[~self._match_bloom_filters(self.keys)]
        bloom_filters = self.bloom_filters
        if len(new_keys):
            byte_count = int(np.ceil(len(new_keys) * BITS_PER_TEXT / 8))
            bits = np.zeros(8 * byte_count, bool)
            bits[new_keys % np.uint64(len(bits))] = True
            bloom_filters = (*bloom_filters, np.packbits(bits))
        return TrainingTextFilter(bloom_filters=bloom_filters, complete=self.complete)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Serialize to named arrays, for a safetensors file or a checkpoint."""
        arrays = {"keys": self.keys.view(np.int64), "complete": np.array([self.complete])}
        return arrays | {f"filter_{index}": bits for index, bits in enumerate(self.bloom_filters)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "TrainingTextFilter":
        """Deserialize the `arrays` that `to_arrays` returned."""
        filter_count = len(arrays) - 2  # All but `keys` and `complete`.
        bloom_filters = tuple(arrays[f"filter_{index}"] for index in range(filter_count))
        return cls(arrays["keys"].view(np.uint64), bloom_filters, bool(arrays["complete"][0]))

    def save(self, directory: Path) -> None:
        """Write `seen.safetensors` in `directory`."""
        with write_atomically(directory / FILE_NAME) as temporary_path:
            save_file(self.to_arrays(), temporary_path)

    @classmethod
    def load(cls, directory: Path) -> "TrainingTextFilter":
        """Read `seen.safetensors` from `directory`."""
        try:
            return cls.from_arrays(load_file(directory / FILE_NAME))
        except (SafetensorError, KeyError) as error:
            raise MaltuError(f"{directory / FILE_NAME} is damaged: {error}") from error
