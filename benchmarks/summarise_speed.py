"""Time and peak memory of `summarise` and `classify`, on a file and on one ten times as long.

python benchmarks/summarise_speed.py DATA [MODEL]

The rows are NSMC's reviews, each made distinct, over 50 products and two years. The faster the
model, the larger the relative overhead of `summarise`. Without MODEL, it compares TF-IDF models of
30 and of 300 classes on the shorter file, by month.
"""

import argparse
import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from input_files import make_unique_text, read_test_reviews
from processes import MALTU_COMMAND, measure_process

from maltu.metrics.confusions import fit_soft_confusion
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.tfidf import TfidfEstimator

CLASS_COUNTS = (30, 300)
LABELLED_ROW_COUNT = 3_000
PRODUCT_COUNT = 50
DAY_COUNT = 727


def write_product_reviews(reviews: list[str], row_count: int, output_path: Path) -> None:
    """Write `row_count` distinct `reviews` to a TSV file, each with a product and a timestamp."""
    days = [f"{date(2024, 1, 1) + timedelta(offset):%Y.%m.%d}" for offset in range(DAY_COUNT)]
    with output_path.open("w", encoding="utf-8") as file:
        file.write("text\tproduct\tdate\n")
        for index in range(row_count):
            text = make_unique_text(reviews, index)
            timestamp = f"{days[index % DAY_COUNT]} 09:{index % 60:02}"
            file.write(f"{text}\t제품 {index % PRODUCT_COUNT}\t{timestamp}\n")


def train_model(reviews: list[str], class_count: int, model_directory: Path) -> None:
    """Save a TF-IDF model and its confusion for classes marked by a word added to `reviews`."""
    targets = np.arange(LABELLED_ROW_COUNT) % class_count
    names = [chr(ord("가") + 28 * index) * 2 for index in range(class_count)]
    texts = pl.Series([f"{reviews[index]} {names[target]}" for index, target in enumerate(targets)])
    half = LABELLED_ROW_COUNT // 2
    estimator = TfidfEstimator()
    estimator.fit(LabelledTexts(texts[:half], targets[:half], names))
    estimator.save(model_directory)
    probabilities = estimator.labels.to_probabilities(estimator.predict_logits(texts[half:]))
    fit_soft_confusion(targets[half:], probabilities, texts[half:]).save(model_directory)


def measure_commands(
    title: str, model: Path, reviews: list[str], row_count: int, period_unit: str
) -> None:
    """Print the duration and peak memory of both commands on `row_count` rows, after `title`."""
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "in.tsv")
        write_product_reviews(reviews, row_count, input_path)
        strata_flags = ["--by=product", "--over=date", f"--every={period_unit}"]
        arguments_by_command = {
            "classify": ["--input", input_path],
            "summarise": [input_path, *strata_flags, f"--report={directory}/shares.html"],
        }
        for name, arguments in arguments_by_command.items():
            flags = [f"--output={directory}/{name}.csv", "--device=cpu"]
            process = measure_process([*MALTU_COMMAND, name, model, *arguments, *flags])
            print(
                f"| {title} | {name} | {process.seconds:.1f} | {process.peak_mb:,.0f} |", flush=True
            )


def main() -> None:
    """Print the duration and peak memory of both commands for each row or class count."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--rows", type=int, default=100_000, help="rows in the shorter file")
    options = parser.parse_args()
    reviews = read_test_reviews(options.data)
    print("| input | command | seconds | peak MB |")
    if options.model:
        for row_count in (options.rows, 10 * options.rows):
            measure_commands(f"{row_count:,} rows", options.model, reviews, row_count, "week")
        return
    for class_count in CLASS_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            model = Path(directory, "model")
            train_model(reviews, class_count, model)
            measure_commands(f"{class_count} classes", model, reviews, options.rows, "month")


if __name__ == "__main__":
    main()
