"""The sheet of a random sample that `--sample` writes, and the rows that `--labelled` reads."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from maltu import training_text_filter
from maltu.errors import MaltuError
from maltu.hashing import hash_to_uniform
from maltu.labels import OTHER_LABEL, SEPARATOR, LabelSet, encode_labels
from maltu.metrics.confusions import to_indicators
from maltu.models.classifier import Classifier
from maltu.models.labelling import ROWS_PER_CHUNK
from maltu.pairs import split_pair
from maltu.prevalence.estimates import get_group_indices
from maltu.prevalence.prediction_powered import add_labelled_rows
from maltu.prevalence.statistics import SetStatistics
from maltu.prevalence.strata import MAX_EXAMPLE_LENGTH, StratifiedTable
from maltu.tables import ChunkedTable, ReadOptions, read_rows, read_table
from maltu.tables.in_memory import FrameLike, to_table_source
from maltu.tables.labelling_sheet import write_labelling_sheet
from maltu.text import compute_text_keys
from maltu.training_text_filter import TrainingTextFilter

logger = logging.getLogger("maltu")

# The sheet's column to fill in. It takes precedence over any label column of the user's file.
LABEL_COLUMN = "true_label"
# A model that was trained on more than this fraction of the labelled rows errs less on them than on
# the other rows, so their residuals would understate its bias.
MAX_TRAINED_FRACTION = 0.05


def write_sample_sheet(
    path: Path, source: ChunkedTable, table: StratifiedTable, labels: LabelSet, sample_size: int
) -> None:
    """Write a simple random sample of each group's rows to `path`, for a person to label.

    The groups alternate, so any initial part of the sheet is a random sample too. The sheet shows
    no predictions, which would bias the labels.

    Args:
        path: The file to write.
        source: The summarised table, whose columns the sheet keeps.
        table: The rows of `source` that the summary counts.
        labels: The model's labels.
        sample_size: The number of rows per group. A larger sample starts with the smaller one.
    """
    group_indices = get_group_indices(table.strata)
    sample = pl.DataFrame()
    for chunk in table:
        candidates = chunk.select(
            "row",
            group=group_indices[chunk["stratum"].to_numpy()],
            priority=hash_to_uniform(chunk["row"].to_numpy(), [0]),
            rank=0,
        )
        sample = (
            pl.concat([sample, candidates], how="diagonal_relaxed")
            .with_columns(rank=pl.col("priority").rank("ordinal").over("group"))
            .filter(pl.col("rank") <= sample_size)
        )
    row_indices = sample.sort("rank", "group")["row"].to_numpy().astype(int)
    frames, offset = [], 0
    for chunk in source:
        is_in_chunk = (offset <= row_indices) & (row_indices < offset + len(chunk))
        # The round trip through Python copies the strings. Views would keep every chunk in memory.
        cells = chunk[np.sort(row_indices[is_in_chunk]) - offset].to_dict(as_series=False)
        frames.append(pl.DataFrame(cells, chunk.schema))
        offset += len(chunk)
    rows = pl.concat(frames)[row_indices.argsort().argsort()].drop(LABEL_COLUMN, strict=False)
    label_cells = pl.repeat(None, len(rows), dtype=pl.String, eager=True).alias(LABEL_COLUMN)
    rows = rows.insert_column(rows.get_column_index(source.text_column) + 1, label_cells)
    write_labelling_sheet(
        rows,
        path,
        text_column=source.text_column,
        label_column=LABEL_COLUMN,
        label_names=_list_choices(labels),
        multi_label=labels.multi_label,
    )


@dataclass
class LabelledSample:
    """Labelled rows of the summarised table.

    Attributes:
        rows: The normalised `text`, its `key` and the `stratum` of each row.
        indicators: Their 0/1 targets, `[rows, labels]`. If the model lacks `OTHER_LABEL`, a row
            with that label has only zeros.
    """

    rows: pl.DataFrame
    indicators: np.ndarray

    @classmethod
    def read(
        cls,
        file: str | Path | FrameLike,
        options: ReadOptions,
        source: ChunkedTable,
        table: StratifiedTable,
        labels: LabelSet,
    ) -> "LabelledSample":
        """Read the rows of `file` that have a label, and find each one in `table`.

        Args:
            file: The value of `--labelled`.
            options: How `source` was read, and how to read labels.
            source: The summarised table.
            table: The rows of `source` that the summary counts.
            labels: The model's labels.
        """
        name = f"--labelled {file}" if isinstance(file, str | Path) else "--labelled"
        labelled_source, choices = to_table_source(file), _list_choices(labels)
        options = replace(
            options,
            sheet=None,
            header=None,
            skip_placeholders=False,
            model_labels=tuple(choices),
        )
        cells = read_table(labelled_source, options).frame
        if source.text_column in cells:
            options = replace(options, text_column=source.text_column)
        if LABEL_COLUMN in cells and options.label_column is None:
            options = replace(options, label_column=LABEL_COLUMN)
        labelled = read_rows([labelled_source], options, labelled=True, add_row_numbers=True)
        if labels.multi_label and not labelled.multi_label and options.label_separator is None:
            # A blank cell may mean none of the labels, which only the multi-label reader allows.
            options = replace(options, label_separator=SEPARATOR)
            labelled = read_rows([labelled_source], options, labelled=True, add_row_numbers=True)
        rows = labelled.frame
        rows = rows.hstack(table.read_stratum_cells(cells[rows["row"] - 1]))
        rows = rows.with_columns(key=compute_text_keys(rows["text"]))
        rows = _assign_strata(rows, source, table, name)
        try:
            targets = encode_labels(rows["labels"], choices, labels.multi_label, name)
        except MaltuError as error:
            advice = f"write {OTHER_LABEL} for a text that has none of the model's labels"
            raise MaltuError(f"{error}; {advice}") from None
        indicators = to_indicators(targets, len(choices))[:, : len(labels.names)]
        return cls(rows.select("text", "key", "stratum"), indicators)

    @property
    def other_row_count(self) -> int:
        """The number of rows that have none of the model's labels."""
        return int((~self.indicators.any(axis=1)).sum())

    def add_to_statistics(
        self,
        strata: SetStatistics,
        keys: pl.DataFrame,
        classifier: Classifier,
        model_directory: Path,
    ) -> SetStatistics:
        """Return `strata`, whose groups are in `keys`, with the residuals of these rows.

        `classifier` is the model in `model_directory`.
        """
        probabilities = None
        if self._compute_trained_fraction(model_directory) > MAX_TRAINED_FRACTION:
            logger.warning(
                "The model was trained on rows of --labelled, so its errors on them are too small. "
                "The shares rest on the labels alone, and their intervals are wider."
            )
        else:
            chunks = self.rows.iter_slices(ROWS_PER_CHUNK)
            probabilities = np.concatenate(
                [classifier.predict_probabilities(chunk["text"])[0] for chunk in chunks]
            )
        stratum_indices = self.rows["stratum"].to_numpy()
        return add_labelled_rows(
            strata, get_group_indices(keys), stratum_indices, self.indicators, probabilities
        )

    def _compute_trained_fraction(self, model_directory: Path) -> float:
        """Estimate the fraction of these rows that the model in `model_directory` has learnt."""
        if not (model_directory / training_text_filter.FILE_NAME).is_file():
            return 0
        text_filter = TrainingTextFilter.load(model_directory)
        match_fraction = text_filter.match_significant_keys(self.rows["key"].to_numpy()).mean()
        chance_fraction = text_filter.false_positive_rate
        return (match_fraction - chance_fraction) / max(1 - chance_fraction, 1e-9)


def _list_choices(labels: LabelSet) -> list[str]:
    """Return the labels that a row of the sample may have: the model's, and `OTHER_LABEL`."""
    return list(dict.fromkeys([*labels.names, OTHER_LABEL]))


def _assign_strata(
    rows: pl.DataFrame, source: ChunkedTable, table: StratifiedTable, name: str
) -> pl.DataFrame:
    """Return the labelled `rows` that `table` counts, each with its `stratum`.

    Where a text occurs in several strata, the row's own group and date decide, and then chance.

    Raises:
        MaltuError: If a text is not in `source`, or no row remains. The message starts with `name`.
    """
    is_labelled = pl.col("key").is_in(rows["key"].implode())
    matches = pl.concat(
        chunk.filter(is_labelled).select("key", "group", "date", "stratum") for chunk in table
    ).sample(fraction=1, shuffle=True, seed=0)
    missing = rows.join(matches, "key", "anti", maintain_order="left")
    # The source also has the placeholders and the unreadable rows, which the summary skips.
    for chunk in source if len(missing) else ():
        missing = missing.filter(
            ~np.isin(missing["key"], compute_text_keys(source.read_texts(chunk)))
        )
    if len(missing):
        _, text = split_pair(missing["text"][0])
        raise MaltuError(
            f"{name} has {len(missing):,} of {len(rows):,} labelled rows that are not in "
            f"{source.name}, such as row {missing['row'][0]}, {text[:MAX_EXAMPLE_LENGTH]!r}; it "
            "must hold a random sample of the summarised rows, as --sample writes it"
        )

    # A row that is listed twice is still one row of the sample.
    rows = rows.join(matches.group_by("key").len(), "key", maintain_order="left")
    rows = rows.filter(pl.int_range(pl.len()).over("key") < pl.col("len"))
    if rows.is_empty():
        raise MaltuError(f"{name} has only placeholders and rows that the model cannot read")
    stratum_choices = [
        rows.join(matches.unique(columns, keep="first"), columns, "left", maintain_order="left")
        for columns in (["key", "group", "date"], ["key", "group"], ["key", "date"], ["key"])
    ]
    return rows.with_columns(stratum=pl.coalesce(choice["stratum"] for choice in stratum_choices))
