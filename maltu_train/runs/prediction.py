"""Labels the file of `fit --data.predict` with the run's finished model."""

import filecmp
import itertools
import logging
from pathlib import Path

import polars as pl

from datamodules.base import OriginalTable
from maltu.files import lock_output_file
from maltu.models.directory import load_label_set
from maltu.models.scorer import load_scorer
from maltu.tables import write_table
from maltu.temporary import create_temporary_directory
from maltu_train.runs.directory import RunDirectory

logger = logging.getLogger("maltu")


def write_run_predictions(run: RunDirectory, inputs: OriginalTable) -> None:
    """Write every row of `inputs`, with its prediction, to `run.prediction_table`.

    The run's fold ensemble predicts if it has one. An earlier table with other content is renamed.
    """
    model_directory = run.ensemble if run.ensemble.is_dir() else run.model
    labels = load_label_set(model_directory)
    logits, is_truncated = load_scorer(model_directory).compute_logits(inputs.texts, True)
    table = labels.append_predictions(
        inputs.frame,
        inputs.texts,
        labels.to_probabilities(logits),
        truncated=pl.Series(is_truncated),
    )
    output = run.prediction_table
    with lock_output_file(output), create_temporary_directory(run.path) as staging_directory:
        staged_output = staging_directory / output.name
        write_table(table, staged_output, inputs.layout)
        if output.exists() and not filecmp.cmp(output, staged_output, shallow=False):
            logger.info("The earlier %s is now %s.", output.name, _rename_to_backup(output))
        staged_output.replace(output)


def _rename_to_backup(path: Path) -> Path:
    """Rename `path` to the first unused name with a numeric suffix, and return that."""
    candidates = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(1))
    return path.rename(next(candidate for candidate in candidates if not candidate.exists()))
