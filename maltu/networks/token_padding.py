"""Limits the number of tensor shapes for which oneDNN builds and caches kernels."""

import os

import numpy as np
from torch import nn

from maltu.batch import Batch

# Building oneDNN's kernels for a new shape costs as much as running them, so token counts are
# rounded up to a multiple of this.
TOKEN_COUNT_MULTIPLE = 32
# Enough for the resulting shapes. The default of 1,024 would retain far more memory.
KERNEL_CACHE_CAPACITY = 512


def limit_kernel_cache() -> None:
    """Set the capacity of oneDNN's kernel caches, which it reads on first use."""
    for variable in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(variable, str(KERNEL_CACHE_CAPACITY))


def pad_token_count(batch: Batch, pad_id: int) -> Batch:
    """Append a dummy text of `pad_id` to `batch`, to reach a multiple of `TOKEN_COUNT_MULTIPLE`."""
    padding_length = -len(batch.ids) % TOKEN_COUNT_MULTIPLE
    if not padding_length:
        return batch
    ids = nn.functional.pad(batch.ids, (0, padding_length), value=pad_id)
    padded = Batch(ids, np.append(batch.lengths, padding_length))
    if batch.context_lengths is not None:
        padded.context_lengths = np.append(batch.context_lengths, 0)
        padded.has_token_types = batch.has_token_types
    return padded
