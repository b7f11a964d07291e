"""The cached vectors that one frozen encoder has computed, keyed by each text's token ids."""

import io
import logging
import uuid
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from maltu.cache import get_cache_directory, has_cache_entry
from maltu.files import write_atomically
from maltu.tokenization.ids import TokenIds

logger = logging.getLogger("maltu")

# The entry of a probe's `config.json` that identifies its quantized encoder.
FEATURE_KEY = "feature_key"


class FeatureCache:
    """The vectors that were cached when this object was created. Reading creates no directory.

    Args:
        feature_key: Identifies the encoder's weights and its pooling.
        precisions: The precisions whose vectors may be read. `store` writes the first.
    """

    def __init__(self, feature_key: str, *precisions: str) -> None:
        self._entry_names = [f"{feature_key}-{precision}" for precision in precisions]
        self._paths = [
            path
            for name in dict.fromkeys(self._entry_names)
            if has_cache_entry("features", name)
            for path in sorted((get_cache_directory("features") / name).glob("[!.]*.npz"))
        ]
        empty = np.empty(0, np.uint64)
        file_keys = [_read_array(path, "keys", empty) for path in self._paths]
        self._offsets = np.cumsum([0, *map(len, file_keys)])
        # The distinct keys in order, and the index of each among the rows of all files.
        self._keys, self._rows = np.unique(np.concatenate([empty, *file_keys]), return_index=True)

    def contains(self, keys: np.ndarray) -> np.ndarray:
        """Return a mask of the `keys` that have a vector."""
        if not len(self._keys):
            return np.zeros(len(keys), bool)
        return self._keys.take(self._keys.searchsorted(keys), mode="clip") == keys

    def read(self, keys: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Copy the vectors of `keys` to the same rows of `output`. Return the misses' indices."""
        is_hit = self.contains(keys)
        hits = np.flatnonzero(is_hit)
        rows = self._rows[self._keys.searchsorted(keys[hits])]
        file_indices = self._offsets.searchsorted(rows, side="right") - 1
        for file_index in np.unique(file_indices):
            in_file = file_indices == file_index
            vectors = _read_array(self._paths[file_index], "vectors", output[:0])
            if len(vectors):
                output[hits[in_file]] = vectors[rows[in_file] - self._offsets[file_index]]
            else:
                is_hit[hits[in_file]] = False
        return np.flatnonzero(~is_hit)

    def store(self, keys: np.ndarray, vectors: np.ndarray) -> None:
        """Write `vectors`, one for each of `keys`, to a new file."""
        path = get_cache_directory("features") / self._entry_names[0] / f"{uuid.uuid4().hex}.npz"
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, keys=keys, vectors=vectors)


def hash_sequences(tokens: TokenIds) -> np.ndarray:
    """Return a 64-bit hash of each sequence's token ids, which is its key in the cache."""
    ids = tokens.ids.astype(np.int32)
    sequences = (ids[start:end].tobytes() for start, end in pairwise(tokens.offsets.tolist()))
    return np.fromiter(map(xxh3_64_intdigest, sequences), np.uint64, len(tokens))


def _read_array(path: Path, name: str, default: np.ndarray) -> np.ndarray:
    """Return the array `name` of the `.npz` file at `path`. Delete a damaged file: `default`."""
    try:
        with zipfile.ZipFile(path) as archive:
            # Unlike `np.load`, this verifies the CRC before the array's header is trusted.
            content = archive.read(f"{name}.npy")
    except FileNotFoundError:
        return default
    except Exception:  # A damaged archive raises any of a dozen types.
        logger.warning("The cache entry %s is damaged; rebuilding it.", path)
        path.unlink(missing_ok=True)
        return default
    return np.load(io.BytesIO(content))
