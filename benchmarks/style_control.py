"""Adaptation on colloquial against written text: python benchmarks/style_control.py DATA

Multilingual BERT was pretrained on Wikipedia alone. For each seed it is adapted on each corpus for
the same number of steps and tokens, and scored frozen and fine-tuned. The predictions are kept in
`--predictions`, and an arm that has them is not trained again.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from out_of_fold import (
    cross_validate_fine_tuning,
    cross_validate_probe,
    format_gain,
    format_mean_score,
    predict_with_probe,
    read_labelled_rows,
)

import maltu_train
from maltu.tables import ReadOptions, read_rows
from maltu.tokenization.encoders import load_tokenizer
from maltu.tokenization.ids import get_max_content_length
from maltu_train.estimators.features import FeatureExtractor

UNADAPTED = "none"
# Each arm's config, and its text in the data directory.
CORPORA = {
    "written": ("adapt_written.yaml", "wikipedia"),
    "colloquial": ("adapt.yaml", "colloquial"),
}
COMPARISONS = [("written", UNADAPTED), ("colloquial", UNADAPTED), ("colloquial", "written")]
TOKENS_PER_STEP = 2500
MAX_LENGTH = 128
NSMC_TRAIN_ROW_COUNT = 3000
NSMC_TEST_ROW_COUNT = 5000


def read_tasks(data_directory: Path) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Return all rows of emotion7, and the training and the test rows that are used of NSMC."""
    return (
        read_labelled_rows(*sorted((data_directory / "emotion7").iterdir())),
        read_labelled_rows(data_directory / "nsmc/ratings_train.txt").head(NSMC_TRAIN_ROW_COUNT),
        read_labelled_rows(data_directory / "nsmc/ratings_test.txt").head(NSMC_TEST_ROW_COUNT),
    )


def compute_batch_size(corpus_directory: Path, encoder: str) -> int:
    """Return the number of segments that have `TOKENS_PER_STEP` tokens, on average."""
    paths = sorted(corpus_directory.iterdir())
    texts = read_rows(paths, ReadOptions(), labelled=False).frame["text"].unique().sort()
    tokenizer = load_tokenizer(encoder)
    lengths = tokenizer.encode(texts.gather_every(10).to_list()).lengths
    content_length = get_max_content_length(tokenizer, MAX_LENGTH)
    mean_length = lengths.sum() / np.ceil(lengths / content_length).sum()
    return round(TOKENS_PER_STEP / (mean_length + MAX_LENGTH - content_length))


def adapt_encoder(
    options: argparse.Namespace, arm: str, seed: int, excluded: pl.Series, output_directory: Path
) -> str:
    """Adapt on the corpus of `arm`, less the texts in `excluded`. Return the model's directory."""
    config, corpus = CORPORA[arm]
    run = maltu_train.fit(
        config,
        model={"encoder": options.encoder, "learning_rate": 1e-4},
        data={
            "train": options.data / corpus,
            "exclude": excluded,
            "batch_size": compute_batch_size(options.data / corpus, options.encoder),
            "validation_size": 100,
            "test_size": 1,
        },
        trainer={"max_steps": options.tokens // TOKENS_PER_STEP, "enable_progress_bar": False},
        seed_everything=seed,
        output_dir=output_directory,
    )
    token_count = run.metrics["tokens_per_second"] * run.metrics["train_seconds"]
    print(
        f"{arm}, seed {seed}: {run.metrics['steps']} steps, {token_count:,.0f} tokens", flush=True
    )
    return str(run.model_dir)


def load_or_train_arm(options: argparse.Namespace, arm: str, seed: int) -> dict[str, np.ndarray]:
    """Return the predicted label indices of `arm` with `seed`, by the name of each measurement."""
    path = options.predictions / f"{arm}-{seed}.npz"
    if path.is_file():
        return dict(np.load(path))
    tasks = emotion_rows, nsmc_train, _ = read_tasks(options.data)
    with tempfile.TemporaryDirectory() as directory:
        encoder = options.encoder
        if arm != UNADAPTED:
            task_texts = pl.concat([rows["text"] for rows in tasks])
            encoder = adapt_encoder(options, arm, seed, task_texts, Path(directory, "run"))
        extractor = FeatureExtractor(encoder)
        features, train_features, test_features = (
            extractor.extract(rows["text"]) for rows in tasks
        )
        train_targets = nsmc_train["target"].to_numpy()
        settings = {"model.encoder": encoder, "model.learning_rate": 5e-5}
        predictions = {
            "emotion7, frozen": cross_validate_probe(emotion_rows, features, seed),
            "emotion7, fine-tuned": cross_validate_fine_tuning(emotion_rows, settings, seed),
            "NSMC, frozen": predict_with_probe(train_features, train_targets, test_features),
        }
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **predictions)
    return predictions


def main() -> None:
    """Train the arms that have no predictions, and print the scores and their differences."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    default_directory = Path(__file__).parent / "predictions/style_control"
    parser.add_argument("--predictions", type=Path, default=default_directory)
    parser.add_argument("--encoder", default="google-bert/bert-base-multilingual-cased")
    parser.add_argument("--tokens", type=int, default=5_000_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--workers", type=int, default=1, help="how many arms train at once")
    options = parser.parse_args()
    arms = [*CORPORA, UNADAPTED]
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as executor:
        futures = {
            (arm, seed): executor.submit(load_or_train_arm, options, arm, seed)
            for arm, seed in product(arms, options.seeds)
        }
    emotion_rows, _, nsmc_test = read_tasks(options.data)
    titles = [*arms, *(" over ".join(pair) for pair in COMPARISONS)]
    print(f"| | {' | '.join(titles)} |")
    for name in futures[UNADAPTED, options.seeds[0]].result():
        targets = (nsmc_test if name.startswith("NSMC") else emotion_rows)["target"].to_numpy()
        predictions = {
            arm: np.stack([futures[arm, seed].result()[name] for seed in options.seeds])
            for arm in arms
        }
        cells = [format_mean_score(targets, predictions[arm]) for arm in arms]
        cells += [format_gain(targets, predictions[a], predictions[b]) for a, b in COMPARISONS]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
