"""`classify`: inference on sentences, or on a table of any size, in chunks."""

import logging
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import polars as pl

from maltu.errors import require
from maltu.files import lock_output_file
from maltu.models.classifier import Classifier, Prediction, check_min_confidence
from maltu.models.directory import DEFAULT_BUILTIN_MODEL, Manifest, resolve_model_directory
from maltu.models.explanation import Explanation, format_top_words
from maltu.models.long_texts import MAX_TEXT_CHARACTERS
from maltu.models.scorer import Precision
from maltu.outputs import replace_unprintable, require_new_path, require_not_input
from maltu.progress import create_progress_bar
from maltu.tables import (
    ReadOptions,
    TableInput,
    check_format_limits,
    check_writable,
    stream_tables,
    write_chunks,
)
from maltu.tables.contexts import to_context_strings
from maltu.tables.formats import TableFormat
from maltu.tables.output_columns import select_columns, split_column_list
from maltu.tables.table import ChunkedTable
from maltu.tables.values import RAW_RECORD_COLUMN
from maltu.tables.writing import NESTED_FORMAT_SUFFIXES, FrameChunks

logger = logging.getLogger("maltu")

STANDARD_INPUT = "-"
ROWS_PER_CHUNK = 8192
PRINTED_LABEL_COUNT = 3

# Texts, their contexts if any were given, and whether to show a progress bar for them.
type _TextChunk = tuple[list[str], list[str] | None, bool]


@dataclass(frozen=True)
class ClassifiedText:
    """A `text` with its `prediction` and, if one was requested, its `explanation`.

    `context` is None unless contexts were given.
    """

    text: str
    prediction: Prediction
    explanation: Explanation | None
    context: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `classify --json` prints."""
        record = {"text": self.text, "label": self.prediction.label, **vars(self.prediction)}
        if self.context is not None:
            record = {"context": self.context, **record}
        if self.explanation is not None:
            record["explanation"] = self.explanation
        return record

    def __str__(self) -> str:
        """Format the label, top probabilities, any context, text and top words, tab-separated."""
        ranked = sorted(self.prediction.probabilities.items(), key=lambda pair: -pair[1])
        summary = ", ".join(
            f"{label} {probability:.2f}" for label, probability in ranked[:PRINTED_LABEL_COUNT]
        )
        if self.prediction.truncated:
            summary += " (truncated)"
        fields = [self.prediction.label or "", summary, self.text]
        if self.context is not None:
            fields.insert(2, self.context)
        if self.explanation is not None:
            fields.append(format_top_words(self.explanation))
        return "\t".join(map(replace_unprintable, fields))


@dataclass(frozen=True)
class ClassifiedFile:
    """The `path` of the table that `classify` wrote, and its number of `rows`."""

    path: Path
    rows: int

    def __str__(self) -> str:
        return f"{self.rows:,} rows: {self.path}"


def classify(
    model: str | Path,
    *texts: str,
    context: str | Collection[str] | None = None,
    input: TableInput | None = None,
    input_format: TableFormat | None = None,
    output: str | Path | None = None,
    columns: str | Sequence[str] | None = None,
    overwrite: bool = False,
    explain: bool = False,
    probabilities: bool = False,
    min_confidence: float = 0.0,
    device: str | None = None,
    precision: Precision | None = None,
    exact: bool = False,
    **read_options: Any,
) -> Iterator[ClassifiedText] | ClassifiedFile:
    """Label sentences, files or standard input.

    Without `output`, texts are labelled as the result is iterated over.

    Args:
        model: A model or run directory, builtin:emotions, builtin:kote, or the hub name of a
            transformers classifier.
        texts: Sentences to label.
        context: The context of all the sentences or, if it is repeated, of each in turn. A model
            that was trained with contexts needs it, and '' gives none.
        input: Files or directories to label, or - for standard input.
        input_format: Read the input as a file with this suffix.
        output: Where to write the input, with `predicted` and `confidence` added.
        columns: Write only these columns, such as id,predicted:label, where `:` renames one.
        overwrite: Replace an existing output, unless it is an input.
        explain: Add the words that contribute most to each prediction.
        probabilities: Add a column to the output for each label's probability.
        min_confidence: Give no label to a text whose confidence is below this.
        device: Such as cpu or cuda:1; by default a GPU, if there is one.
        precision: Of an encoder's linear layers; by default, the one that the model was fitted in.
        exact: Run every member of an ensemble on every text, in fp32. It is slower.
    """
    require(
        bool(texts) == (input is None),
        f"give either sentences or --input FILE, after a model such as {DEFAULT_BUILTIN_MODEL}",
    )
    require(not (texts and output), "--output requires --input")
    require(output or not probabilities, "--probabilities requires --output; --json has them too")
    require(output or columns is None, "--columns requires --output")
    require(texts or context is None, "--context is for sentences; a file has --context_column")
    check_min_confidence(min_confidence)
    context_column = Manifest.load(resolve_model_directory(model)).context_column
    # A few sentences may never reach the costly members of a cascade.
    load_classifier = partial(
        Classifier.load,
        model,
        device,
        precision,
        exact=exact,
        lazy=bool(texts),
        use_cache=not texts,
    )
    chunk_classifier = _ChunkClassifier(load_classifier, explain, probabilities, min_confidence)
    if texts:
        require(
            context is not None or not context_column,
            f"{model} was trained with contexts from the column {context_column!r}; give --context"
            " TEXT, or --context '' for none",
        )
        contexts = _broadcast_contexts(context, len(texts))
        return chunk_classifier.classify_texts([(list(texts), contexts, True)])

    is_stdin = isinstance(input, str | list) and input in (STANDARD_INPUT, [STANDARD_INPUT])
    source: Any = sys.stdin.buffer if is_stdin else input
    suffix = f".{input_format}" if input_format else None
    options = ReadOptions(**read_options, model_context_column=context_column)
    table_context = stream_tables(source, options, suffix)
    if not output:
        return chunk_classifier.classify_texts(_iter_text_chunks(table_context))

    output_path = Path(output).expanduser()
    check_writable(output_path)
    require_new_path(output_path, "--output", overwrite)
    selection = None if columns is None else split_column_list(columns)
    with lock_output_file(output_path), table_context as table:
        if output_path.exists():
            require_not_input(
                [output_path], [source, *table.sources], resolve_model_directory(model)
            )
        if selection is None:
            check_format_limits(table, output_path)
        supports_nesting = output_path.suffix.lower() in NESTED_FORMAT_SUFFIXES
        chunks = chunk_classifier.classify_table(table, supports_nesting, selection)
        # The first chunk has no rows, so errors in the model or `columns` are raised at once.
        chunks = chain([next(chunks)], chunks)
        chunks = _check_output_after_chunks(chunks, output_path, overwrite)
        if selection is None:
            write_chunks(chunks, output_path, table.read_workbook_layout())
        else:
            # A contest's grader may read a byte-order mark as part of the first column's name.
            write_chunks(chunks, output_path, bom=False)
    return ClassifiedFile(output_path, table.height)


def _broadcast_contexts(context: str | Collection[str] | None, text_count: int) -> list[str] | None:
    """Return one context for each of `text_count` sentences, from the `context` argument."""
    if context is None:
        return None
    contexts = [context] if isinstance(context, str) else list(context)
    require(
        len(contexts) in (1, text_count),
        f"give --context once, or once for each of the {text_count} sentences",
    )
    return contexts * (text_count // len(contexts))


def _check_output_after_chunks(
    chunks: FrameChunks, output_path: Path, overwrite: bool
) -> Iterator[pl.DataFrame]:
    """Yield `chunks`, then raise if another process created `output_path` in the meantime."""
    yield from chunks
    require(overwrite or not output_path.exists(), "another program has written it meanwhile")


def _iter_row_chunks(
    table: ChunkedTable, frames: FrameChunks
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame, bool]]:
    """Split `frames`, which are aligned with the chunks of `table`, into `ROWS_PER_CHUNK` rows.

    Yields:
        The rows of `frames`, the same rows of `table`, and whether the caller should show a
        progress bar. That is so for a table of a single chunk; a larger one has one bar here.
    """
    is_single_chunk = table.height <= ROWS_PER_CHUNK
    with create_progress_bar("Classifying", table.height, "rows", show=not is_single_chunk) as bar:
        for frame, parsed_frame in zip(frames, table, strict=True):
            for offset in range(0, frame.height, ROWS_PER_CHUNK):
                parsed_rows = parsed_frame.slice(offset, ROWS_PER_CHUNK)
                yield frame.slice(offset, ROWS_PER_CHUNK), parsed_rows, is_single_chunk
                bar.update(len(parsed_rows))


def _iter_text_chunks(
    table_context: AbstractContextManager[ChunkedTable],
) -> Iterator[_TextChunk]:
    """Open a table, and yield its rows in chunks."""
    with table_context as table:
        for _, rows, show_progress in _iter_row_chunks(table, table):
            contexts = None
            if table.context_column:
                contexts = to_context_strings(rows[table.context_column]).fill_null("").to_list()
            yield rows[table.text_column].fill_null("").to_list(), contexts, show_progress


@dataclass
class _ChunkClassifier:
    """Labels chunks of texts with the options of `classify`, and counts the truncated texts."""

    load_classifier: Callable[[], Classifier]
    explain: bool
    include_probabilities: bool
    min_confidence: float
    truncated_count: int = 0

    @cached_property
    def classifier(self) -> Classifier:
        """The model. Loading takes seconds, so it is deferred until the input is validated."""
        return self.load_classifier()

    def classify_table(
        self, table: ChunkedTable, supports_nesting: bool, selection: list[str] | None
    ) -> Iterator[pl.DataFrame]:
        """Yield the original rows of `table` in chunks, with the prediction columns appended.

        The first chunk has no rows, so that a table with none still gets its header.

        Args:
            table: The rows to label.
            supports_nesting: Whether the output format can hold nested values.
            selection: The entries of `--columns`, or None for all columns.
        """
        if any(entry.startswith("probability_") for entry in selection or ()):
            self.include_probabilities = True
        header = (pl.DataFrame(schema=table.get_original_schema()), table.empty_frame, False)
        row_chunks = _iter_row_chunks(table, table.iter_original_chunks())
        for rows, parsed_rows, show_progress in chain([header], row_chunks):
            texts = table.read_texts(parsed_rows)
            if selection is not None:
                # Appended to no columns, the predictions keep their names even if `rows` has them.
                no_columns = pl.DataFrame(height=len(texts))
                predictions = self._append_predictions(no_columns, texts, show_progress)
                rows = rows.drop(RAW_RECORD_COLUMN, strict=False)
                yield select_columns([parsed_rows, rows, predictions], selection)
                continue
            # In a flat format, a nested context or text gets its own column, to be read back.
            for name in filter(None, [table.context_column, table.text_column]):
                if not supports_nesting and name not in rows.columns:
                    rows = rows.hstack([to_context_strings(parsed_rows[name])])
            yield self._append_predictions(rows, texts, show_progress)
        self._log_truncated_count()

    def classify_texts(self, chunks: Iterable[_TextChunk]) -> Iterator[ClassifiedText]:
        """Yield a result for each text in `chunks`."""
        for texts, contexts, show_progress in chunks:
            # The caller has checked that contexts are given, or are declined with ''.
            given_contexts = contexts or [""] * len(texts)
            predictions = self.classifier.predict(
                texts, show_progress, self.min_confidence, given_contexts
            )
            self.truncated_count += sum(prediction.truncated for prediction in predictions)
            explanations = (
                self.classifier.explain(texts, show_progress, given_contexts)
                if self.explain
                else [None] * len(texts)
            )
            yield from map(
                ClassifiedText, texts, predictions, explanations, contexts or repeat(None)
            )
        self._log_truncated_count()

    def _append_predictions(
        self, rows: pl.DataFrame, texts: pl.Series, show_progress: bool
    ) -> pl.DataFrame:
        """Return `rows` with the prediction columns for their normalised `texts`."""
        probabilities, truncation_mask = self.classifier.predict_probabilities(texts, show_progress)
        self.truncated_count += int(truncation_mask.sum())
        extra_columns = {"truncated": pl.Series(truncation_mask)}
        if self.explain:
            top_words = map(
                format_top_words, self.classifier.explain_normalised(texts, show_progress)
            )
            extra_columns["explanation"] = pl.Series(top_words, dtype=pl.String)
        if self.include_probabilities:
            columns = probabilities.T.astype(float)
            for label, column in zip(self.classifier.labels, columns, strict=True):
                extra_columns[f"probability_{label}"] = pl.Series(column.round(6))
        return self.classifier.label_set.append_predictions(
            rows, texts, probabilities, self.min_confidence, **extra_columns
        )

    def _log_truncated_count(self) -> None:
        if self.truncated_count:
            logger.info(
                f"{self.truncated_count} texts are over {MAX_TEXT_CHARACTERS:,} characters, so only"
                " their start was read. They are marked as truncated."
            )
