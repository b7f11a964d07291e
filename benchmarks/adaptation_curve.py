"""The gain from adaptation by token budget: python benchmarks/adaptation_curve.py DATA

Multilingual DistilBERT was pretrained on Wikipedia alone. It is adapted in stages, each on new text
and starting from the previous stage's model. Each model is scored with a linear probe on its top
two layers. Finished runs are reused.
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from out_of_fold import cross_validate_probe, predict_with_probe, read_labelled_rows

import maltu_train
from datamodules.splits.deduplication import add_text_keys, find_near_duplicates
from maltu.metrics.intervals import compute_paired_differences
from maltu.metrics.scores import compute_scores
from maltu.reports.tables import format_difference_interval
from maltu.tables import ReadOptions, read_rows
from maltu.tokenization.encoders import load_tokenizer
from maltu_train.estimators.features import FeatureExtractor

ENCODER = "distilbert/distilbert-base-multilingual-cased"
# The cumulative token count at the end of each stage. The written corpus is too small for a third.
TOKEN_BUDGETS = {"colloquial": [300_000, 1_500_000, 5_000_000], "written": [300_000, 1_500_000]}
TOKENS_PER_STEP = 2048
# Allows for the rows that a run holds out, and for duplicate texts.
TOKEN_MARGIN = 1.02
SEED_COUNT = 3

# Maps a task to its targets and to a linear probe's predicted labels, as `[seeds, rows]`.
TaskPredictions = dict[str, tuple[np.ndarray, np.ndarray]]


def read_unique_texts(*paths: Path) -> pl.Series:
    """Return the distinct texts in `paths`, in order of first occurrence."""
    return read_rows(paths, ReadOptions(), labelled=False).frame["text"].unique(maintain_order=True)


def read_corpus(data_directory: Path, style: str) -> pl.Series:
    """Return the shuffled texts of `style`.

    The colloquial corpus has all the news comments near its start, because the reviews cover only
    one topic.
    """
    if style == "written":
        return read_unique_texts(*sorted((data_directory / "written").iterdir())).shuffle(0)
    reviews = read_unique_texts(data_directory / "colloquial/movie_reviews.tsv").shuffle(0)
    comments = read_unique_texts(data_directory / "colloquial/news_comments.txt")
    mixed_texts = pl.concat([comments, reviews[:130_000]])
    return pl.concat([mixed_texts.shuffle(0), reviews[130_000:]])


@cache
def count_corpus_tokens(data_directory: Path, style: str) -> tuple[pl.Series, np.ndarray]:
    """Return the texts of `style`, and the cumulative count of training tokens after each."""
    texts = read_corpus(data_directory, style)
    lengths = load_tokenizer(ENCODER).encode(texts.to_list()).lengths
    return texts, np.cumsum(lengths) / TOKEN_MARGIN


@cache
def select_unseen_reviews(data_directory: Path) -> pl.DataFrame:
    """Return NSMC training rows that no stage adapts on. The colloquial corpus has many others."""
    texts, cumulative_tokens = count_corpus_tokens(data_directory, "colloquial")
    text_count = int(cumulative_tokens.searchsorted(TOKEN_BUDGETS["colloquial"][-1]))
    adaptation_rows = add_text_keys(texts[:text_count].to_frame("text"))
    rows = read_labelled_rows(data_directory / "nsmc/ratings_train_resampled.txt")
    rows = rows.head(SEED_COUNT * 3000)
    return rows.filter(~find_near_duplicates(rows, adaptation_rows)).head(SEED_COUNT * 1000)


def adapt_in_stages(
    data_directory: Path, style: str, token_budgets: list[int], output_directory: Path
) -> dict[int, Path]:
    """Adapt `ENCODER` to `style`, and return its model directory at each of `token_budgets`."""
    texts, cumulative_tokens = count_corpus_tokens(data_directory, style)
    evaluation_paths = [*(data_directory / "emotion7").iterdir()]
    evaluation_paths.append(data_directory / "nsmc/ratings_test.txt")
    model_directories = {}
    encoder, start, previous_budget = ENCODER, 0, 0
    for token_budget in token_budgets:
        end = int(cumulative_tokens.searchsorted(token_budget))
        assert end < len(texts), f"the {style} corpus has only {cumulative_tokens[-1]:,.0f} tokens"
        mean_length = min((token_budget - previous_budget) / (end - start), 100)
        run = maltu_train.fit(
            "adapt.yaml" if style == "colloquial" else "adapt_written.yaml",
            model={"encoder": encoder, "learning_rate": 1e-4},
            data={
                "train": texts[start:end],
                "exclude": evaluation_paths,
                "batch_size": round(TOKENS_PER_STEP / mean_length),
                "validation_size": 50,
                "test_size": 1,
            },
            output_dir=output_directory / f"{style}-{token_budget}",
        )
        encoder = model_directories[token_budget] = run.model_dir
        start, previous_budget = end, token_budget
    return model_directories


def evaluate_encoder(encoder: str | Path, data_directory: Path) -> TaskPredictions:
    """Return the predictions of linear probes on `encoder`.

    For emotion7 a seed selects the folds. For NSMC it selects one of three disjoint training sets.
    """
    extractor = FeatureExtractor(str(encoder))

    def extract_features(rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return extractor.extract(rows["text"]), rows["target"].to_numpy()

    rows = read_labelled_rows(
        data_directory / "emotion7/train.tsv", data_directory / "emotion7/validation.tsv"
    )
    emotion_features, emotion_targets = extract_features(rows)
    emotion_predictions = [
        cross_validate_probe(rows, emotion_features, seed) for seed in range(SEED_COUNT)
    ]

    train_features, train_targets = extract_features(select_unseen_reviews(data_directory))
    test_rows = read_labelled_rows(data_directory / "nsmc/ratings_test.txt").head(2000)
    test_features, test_targets = extract_features(test_rows)
    training_sets = zip(
        np.split(train_features, SEED_COUNT), np.split(train_targets, SEED_COUNT), strict=True
    )
    nsmc_predictions = [
        predict_with_probe(features, targets, test_features) for features, targets in training_sets
    ]
    return {
        "emotion7": (emotion_targets, np.stack(emotion_predictions)),
        "NSMC": (test_targets, np.stack(nsmc_predictions)),
    }


def print_row(
    title: str, token_count: int, candidate: TaskPredictions, baseline: TaskPredictions
) -> None:
    """Print the mean macro-F1 of `candidate` on each task, and its paired gain over `baseline`."""
    cells = []
    for task, (targets, predictions) in candidate.items():
        label_names = [*map(str, np.unique(targets))]
        differences = compute_paired_differences(
            targets, predictions, baseline[task][1], label_names, same_seeds=True
        )
        gain = differences["macro_f1"]
        scores = [
            compute_scores(targets, seed_predictions, label_names)["macro_f1"]
            for seed_predictions in predictions
        ]
        cells.append(f"{np.mean(scores):.3f}")
        cells.append(f"{gain.value:+.3f} ({format_difference_interval(vars(gain))})")
    print(f"| {title} | {token_count:,} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Print a row for each style and token budget, and then compare the two styles."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/curve"))
    parser.add_argument("--styles", nargs="+", choices=TOKEN_BUDGETS, default=[*TOKEN_BUDGETS])
    parser.add_argument("--tokens", type=int, default=5_000_000, help="the largest token budget")
    options = parser.parse_args()
    unadapted = evaluate_encoder(ENCODER, options.data)
    print("| text | tokens |", " | ".join(f"{task} | gain" for task in unadapted), "|")
    print_row("none", 0, unadapted, unadapted)
    adapted: dict[tuple[str, int], TaskPredictions] = {}
    for style in options.styles:
        budgets = [budget for budget in TOKEN_BUDGETS[style] if budget <= options.tokens]
        model_directories = adapt_in_stages(options.data, style, budgets, options.output_dir)
        for budget, model_directory in model_directories.items():
            adapted[style, budget] = evaluate_encoder(model_directory, options.data)
            print_row(style, budget, adapted[style, budget], unadapted)
    for budget in TOKEN_BUDGETS["written"]:
        if all((style, budget) in adapted for style in TOKEN_BUDGETS):
            colloquial, written = adapted["colloquial", budget], adapted["written", budget]
            print_row("colloquial, over written", budget, colloquial, written)


if __name__ == "__main__":
    main()
