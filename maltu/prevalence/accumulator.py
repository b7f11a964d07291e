"""One streaming pass of a classifier over a table."""

from collections.abc import Callable

import numpy as np
import polars as pl

from maltu.metrics.confusions import SoftConfusion
from maltu.models.classifier import Classifier
from maltu.models.labelling import ROWS_PER_CHUNK
from maltu.prevalence.statistics import SetStatistics, StatisticsAccumulator
from maltu.prevalence.strata import StratifiedTable
from maltu.progress import create_progress_bar


def accumulate_statistics(
    classifier: Classifier,
    confusion: SoftConfusion | None,
    table: StratifiedTable,
    on_chunk: Callable[[pl.DataFrame, np.ndarray], None],
) -> tuple[SetStatistics, int, int]:
    """Classify every row of `table`.

    Args:
        classifier: The model to run.
        confusion: The record of its errors, if there is one.
        table: The texts, and their strata.
        on_chunk: Called with each chunk of `table`'s rows and their probabilities.

    Returns:
        The statistics of each stratum, the number of distinct texts, and the number of texts over
        the model's length limit.
    """
    accumulator = StatisticsAccumulator(
        confusion, classifier.label_set, len(table.strata), table.collect_text_keys()
    )
    truncated_row_count = 0
    # For a single chunk, the classifier's own progress bar is more informative.
    is_small = table.row_count <= ROWS_PER_CHUNK
    with create_progress_bar("Classifying", table.row_count, "rows", show=not is_small) as bar:
        for chunk in table:
            for rows in chunk.iter_slices(ROWS_PER_CHUNK):
                probabilities, is_truncated = classifier.predict_probabilities(
                    rows["text"], is_small
                )
                truncated_row_count += int(is_truncated.sum())
                accumulator.add_rows(rows, probabilities)
                on_chunk(rows, probabilities)
                bar.update(len(rows))
    return accumulator.statistics, accumulator.distinct_text_count, truncated_row_count
