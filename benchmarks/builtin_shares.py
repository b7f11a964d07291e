"""A built-in model's shares in other domains: python -m benchmarks.builtin_shares emotions

Each domain is held out from both the probe and its confusion record, and groups with shifted labels
are sampled from it. The domains are the bundled sample, and k-means clusters of the comments'
vectors without their labels' effects. A random fifth of the comments is the control.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.cluster import KMeans

from benchmarks.share_errors import Simulator
from maltu.metrics.confusions import fit_soft_confusion, to_indicators
from maltu_train.estimators.features import FeatureExtractor
from maltu_train.estimators.linear_probe import StandardizedFeatures
from scripts import build_builtin_models as builder

MAX_ROW_COUNT = 5000
CLUSTER_COUNT = 6
GROUP_COUNT = 30


def assign_clusters(name: str, rows: pl.DataFrame, extractor: FeatureExtractor) -> np.ndarray:
    """Return a cluster index for each of `rows`, or -1 for a row that is no comment."""
    is_comment = rows["is_comment"].to_numpy()
    comments = builder.encode_rows(name, rows.filter(is_comment))
    vectors = StandardizedFeatures(extractor, comments.texts).vectors
    indicators = to_indicators(comments.targets, len(comments.label_names))
    residuals = vectors - indicators @ np.linalg.lstsq(indicators, vectors)[0]
    residuals /= np.linalg.norm(residuals, axis=1, keepdims=True)
    clusters = np.full(len(rows), -1)
    clusters[is_comment] = KMeans(CLUSTER_COUNT, random_state=0).fit_predict(residuals)
    return clusters


def measure_domain(
    name: str, rows: pl.DataFrame, is_held_out: np.ndarray, extractor: FeatureExtractor
) -> np.ndarray:
    """Return one row of `main`'s table, for the domain that `is_held_out` selects."""
    labelled = builder.encode_rows(name, rows)
    train, held_out = labelled.filter(~is_held_out), labelled.filter(is_held_out)
    probe, probabilities = builder.fit_probe(name, rows.filter(~is_held_out), extractor)
    vectors = (extractor.extract(held_out.texts) - probe.features.mean) / probe.features.std
    predictions = probe.labels.to_probabilities(vectors @ probe.weights + probe.bias)
    confusion = fit_soft_confusion(train.targets, probabilities, train.texts)
    corrected, shipped = (
        Simulator(
            record, probe.labels, held_out.texts, held_out.targets, predictions
        ).measure_errors("labels", GROUP_COUNT)
        for record in (confusion, confusion.to_unknown_domain())
    )
    return np.r_[corrected[:4], shipped[1:4]]


def main() -> None:
    """Print the errors, coverages and widths, in percent, for each kind of held-out domain."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["emotions", "kote"])
    parser.add_argument("--data_dir", type=Path, help="has kote/{val.tsv,test.tsv,labels.txt}")
    options = parser.parse_args()
    name, recipe = options.name, builder.RECIPES[options.name]
    # The pooling query has learned the bundled sample, which is one of the held-out domains.
    extractor = FeatureExtractor(recipe.encoder, recipe.layers, attention_pooling=False)
    rows = builder.select_training_rows(name, builder.read_kote(options.data_dir))[:MAX_ROW_COUNT]
    clusters = assign_clusters(name, rows, extractor)
    masks_by_domain = {
        "random comments": [(clusters >= 0) & (np.arange(len(rows)) % 5 == 0)],
        "clusters of comments": [clusters == index for index in range(CLUSTER_COUNT)],
        "bundled sample": [clusters < 0],
    }
    print("| held out | counts | corrected | covered | width | shipped | covered | width |")
    for domain, masks in masks_by_domain.items():
        errors = [measure_domain(name, rows, mask, extractor) for mask in masks if mask.any()]
        if errors:
            print(f"| {domain} | {' | '.join(f'{mean:.1f}' for mean in np.mean(errors, 0))} |")


if __name__ == "__main__":
    main()
