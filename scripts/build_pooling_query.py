"""Rebuilds the shipped query with which a linear probe weights a text's tokens before pooling.

    python scripts/build_pooling_query.py intfloat/multilingual-e5-large 15 22

The query is fitted together with a head, on the bundled sample alone. It gives emotional words more
weight than particles and punctuation, and that transfers to other texts and labels.
"""

import argparse

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from datamodules.corpora.sources import read_source
from maltu.batch import Batch
from maltu.models.torch_scorer import iter_batches
from maltu.networks.linear_probe import POOLING_QUERY, LinearProbe, pool_with_attention
from maltu.networks.quantization import supports_int8
from maltu.tables import ReadOptions
from maltu_train.estimators.features import FeatureExtractor
from maltu_train.estimators.linear_probe import L2_PENALTY, fit_probe_weights

CPU = torch.device("cpu")
STEP_COUNT = 12
LEARNING_RATE = 1e-3
# On half the squared query, against the summed loss.
QUERY_PENALTY = 6000.0
# The standard deviation of the tokens' scores on the sample. From 0.5 to 0.9, folds score the same.
SCORE_STD = 0.7


def compute_sample_states(extractor: FeatureExtractor) -> tuple[Tensor, Batch, np.ndarray]:
    """Return the token states of the bundled sample, its texts as one batch, and their targets."""
    rows = read_source("sample-emotions", ReadOptions(), labelled=True).frame
    targets = np.unique(rows["labels"].list.first().to_numpy(), return_inverse=True)[1]
    network = LinearProbe.load(extractor.quantized_directory, supports_int8(CPU))
    tokens = extractor.tokenizer.encode(rows["text"].to_list())
    indices, batches = zip(*iter_batches(extractor.tokenizer, tokens, CPU), strict=True)
    states = torch.cat([network.compute_token_states(batch) for batch in batches])
    ids, lengths = [batch.ids for batch in batches], [batch.lengths for batch in batches]
    return states, Batch(torch.cat(ids), np.concatenate(lengths)), targets[np.concatenate(indices)]


def fit_query(states: Tensor, batch: Batch, targets: np.ndarray) -> Tensor:
    """Return a query for the token `states` of `batch`, starting from a mean-pooled probe."""
    vectors = batch.pool_mean(states)
    std = vectors.std(dim=0)
    states = (states - vectors.mean(dim=0)) / std
    initial = fit_probe_weights(batch.pool_mean(states).numpy(), targets, targets.max() + 1)
    weights, bias = (nn.Parameter(torch.tensor(array)) for array in initial)
    query = nn.Parameter(torch.zeros(states.shape[1]))
    optimizer = torch.optim.Adam([weights, bias, query], LEARNING_RATE)
    for _ in range(STEP_COUNT):
        logits = pool_with_attention(batch, states, query) @ weights + bias
        loss = nn.functional.cross_entropy(logits, torch.tensor(targets), reduction="sum")
        penalty = L2_PENALTY * weights.square().sum() + QUERY_PENALTY * query.square().sum()
        optimizer.zero_grad()
        (loss + penalty / 2).backward()
        optimizer.step()
    return (SCORE_STD * query / (states @ query).std() / std).detach()


def main(arguments: list[str] | None = None) -> None:
    """Build the query that the command-line `arguments` describe."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("encoder", help="a hub name, or NAME@COMMIT")
    parser.add_argument("layers", type=int, nargs=2, help="the first and last layer to average")
    options = parser.parse_args(arguments)
    extractor = FeatureExtractor(options.encoder, options.layers)
    query = fit_query(*compute_sample_states(extractor))
    path = extractor.pooling_query_path
    path.parent.mkdir(exist_ok=True)
    save_file({POOLING_QUERY: query}, path, {"maltu": f"{options.encoder} {options.layers}"})
    print(path)


if __name__ == "__main__":
    main()
