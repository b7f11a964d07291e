"""The part of a DataModule that reads labels, inherits them from models and encodes targets."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from datamodules.base import TextDataModule
from datamodules.batching.token_cache import hash_texts
from datamodules.drop_reasons import DropCause, DropReason
from datamodules.splits.provenance import find_classifier_manifest, read_head_labels
from maltu.errors import Advice, Flag, Message, Translatable, require
from maltu.labels import LabelSet, encode_labels, sort_labels
from maltu.tables.label_map import compose_label_maps, read_label_map


class LabelledDataModule(TextDataModule):
    """Texts with one label each, or with several.

    Args:
        label_column: The name or number of the label column, or a list of 0/1 columns.
        label_separator: The delimiter between the labels of one text, in multi-label data.
        label_names: A file with one name per line, if the labels are indices into it.
        label_map: A file of two columns, old and new, that renames, merges or drops labels.
            It extends the map of the classifier that training continues from; '' discards that map.
        drop_labels: Labels to remove from the data and from the classifier that training
            continues from. "*" removes all of that classifier's labels that the data lacks.
        keep_labels: Labels to include in the model even if no training row has them.
        label_bins: Turns scores into classes: their names, with the boundaries between them.
        blank_labels: In multi-label data, `skip` the rows whose label cell is blank, or `keep` them
            as having none of the labels. By default, a file that looks unfinished is refused.
        skip_placeholders: Whether to skip the rows of a sentence that many rows have instead of a
            text; by default, inferred.
    """

    is_labelled = True

    def __init__(
        self,
        label_column: list[str] | str | int | None = None,
        label_separator: str | None = None,
        label_names: str | None = None,
        drop_labels: list[str] | None = None,
        keep_labels: list[str] | None = None,
        label_map: str | Path | None = None,
        skip_placeholders: bool | None = None,
        label_bins: str | None = None,
        blank_labels: Literal["skip", "keep"] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(label_column, str | int | None):
            label_column = [*map(str, label_column)]
        self.read_options = replace(
            self.read_options,
            label_column=str(label_column) if isinstance(label_column, int) else label_column,
            label_separator=label_separator,
            label_names=label_names,
            label_bins=label_bins,
            blank_labels=blank_labels,
            skip_placeholders=skip_placeholders,
            label_map=str(label_map) if isinstance(label_map, Path) else label_map,
        )
        # Settings for runs that read this module's splits, so that no label is parsed twice.
        self.verbatim_label_settings = (
            {"data.label_separator": ""} if label_map or label_bins or label_separator == "" else {}
        )
        # `setup` replaces a data set's directory in `sources` with its splits.
        self._requested_sources = dict(self.sources)
        self.drop_labels = {label.strip().lower() for label in drop_labels or []}
        self.keep_labels = keep_labels or []
        self.labels: list[str] = []
        # Lower-cased labels of the sources and the parent, against which `drop_labels` is checked.
        self._droppable_labels: set[str] = set()

    @cached_property
    def _requested_label_map(self) -> dict[str, str]:
        return read_label_map(self.read_options)

    @property
    def label_map(self) -> dict[str, str]:
        """The new name of each original label, including those that a parent model renamed."""
        inherited_map = self.read_options.model_label_map or {}
        return compose_label_maps(inherited_map, self._requested_label_map)

    def read_split(self, split: str) -> pl.DataFrame:
        """Read the source of `split` and apply `drop_labels`."""
        rows = super().read_split(split)
        if split == "train" and self.read_options.label_separator is None and not self.multi_label:
            label_count = len(list_labels(rows))
            require(
                label_count <= max(100, 0.9 * len(rows)),
                self._format_label_column_error(
                    f"has {label_count:,} labels, nearly one for each row"
                ),
            )
        if self.drop_labels:
            self._droppable_labels |= {label.lower() for label in list_labels(rows)}
            is_dropped = pl.element().str.to_lowercase().is_in(self.drop_labels)
            rows = rows.with_columns(pl.col("labels").list.filter(~is_dropped))
            if not self.multi_label:
                has_no_label = pl.col("labels").list.len() == 0
                rows = self.drop_rows(rows, has_no_label, DropReason(DropCause.DROPPED_LABEL))
        return rows

    def _format_label_column_error(self, problem: str) -> Message:
        return Message(
            f"{self.describe_source('train')} {problem}",
            Advice("; ", self.read_options.get_flag("label_column"), " chooses another column"),
        )

    def set_splits(self, splits: dict[str, pl.DataFrame]) -> None:
        """Use `splits`. With a training split, also collect its labels."""
        super().set_splits(splits)
        self._targets: dict[str, np.ndarray] = {}
        if "train" not in splits:
            return
        self.labels = self._sort_labels(
            {*self.labels, *self.keep_labels, *list_labels(splits["train"])}
        )

    def _sort_labels(self, labels: Iterable[str]) -> list[str]:
        """Return `labels` in the order of a new model's outputs."""
        return sort_labels(labels) if self.read_options.numeric_label_order else sorted(labels)

    def list_teachers(self) -> list[str]:
        """Return the models that label training texts. Their labels and leakage are inherited."""
        return []

    def inherit_read_options(self, parents: list[str]) -> None:
        """Use the label map, class indices and context column of a parent or of the teacher.

        Call it before `setup`. Hub names are left to `inherit_from_parents`, which reads the data
        again if it must, so that an error in the data is reported before any download.
        """
        self._adopt_model_labels(parents, local_only=True)

    def _adopt_model_labels(self, parents: list[str], local_only: bool) -> bool:
        """Update `read_options` from the first classifier; return whether that may alter rows."""
        options = self.read_options
        if not (self.inherits_read_options and self.check_parent_models and options.use_metadata):
            return False
        teachers = self.list_teachers()
        manifest = find_classifier_manifest([*parents, *teachers], local_only=local_only)
        if manifest is None or manifest.labels is None:
            return False
        self.inherits_read_options = False
        label_map = None if options.label_map == "" else manifest.label_map
        names = tuple(manifest.labels.names)
        self.read_options = replace(
            options,
            model_labels=names,
            model_label_map=label_map,
            model_context_column=manifest.context_column,
        )
        if label_map:
            self.verbatim_label_settings = {"data.label_separator": ""}
        return bool(label_map or manifest.context_column) or any(map(str.isdecimal, names))

    def _reload_splits(self) -> None:
        """Discard the splits, and all that was derived from them, and read the sources again."""
        self.sources = dict(self._requested_sources)
        self.splits, self.labels = {}, []
        self._droppable_labels.clear()
        self.drop_counts.clear()
        self.notes.clear()
        self.setup("fit")

    def inherit_from_parents(self, parents: list[str]) -> None:
        """Drop held-out rows that `parents` or the teacher saw, and merge a parent's labels."""
        # Under a plain Trainer, `setup` runs before the module can name its parents.
        if "train" in self.splits and self._adopt_model_labels(parents, local_only=False):
            self._reload_splits()
        teachers = self.list_teachers()
        super().inherit_from_parents([*parents, *teachers])
        labels, multi_label = self.labels, self.multi_label
        if self.check_parent_models:
            parent_labels = next(filter(None, map(read_head_labels, parents)), None)
            if parent_labels:
                labels, multi_label = self._merge_parent_labels(parent_labels)
        unknown_labels = ", ".join(sorted(self.drop_labels - self._droppable_labels - {"*"}))
        require(
            not unknown_labels,
            Message(Flag("data.drop_labels"), f" names {unknown_labels}, which is no label here"),
        )
        self.set_labels(labels, multi_label)

    def _merge_parent_labels(self, parent_labels: LabelSet) -> tuple[list[str], bool]:
        """Return `labels` and `multi_label`, extended by the `parent_labels` that have no rows."""
        self._droppable_labels |= {label.lower() for label in parent_labels.names}
        excluded_labels = {label.lower() for label in self.labels} | self.drop_labels
        inherited_labels = [
            label for label in parent_labels.names if label.lower() not in excluded_labels
        ]
        if "*" in excluded_labels or not inherited_labels:
            return self.labels, self.multi_label
        self.add_note(
            Message(
                Translatable(
                    "These labels have no new rows, so they are kept but may be forgotten: "
                    "{labels}.",
                    labels=", ".join(inherited_labels),
                ),
                Advice(
                    " ", Translatable("{flag} removes any of them.", flag=Flag("data.drop_labels"))
                ),
            )
        )
        multi_label = self.multi_label or parent_labels.multi_label
        return self._sort_labels([*self.labels, *inherited_labels]), multi_label

    def set_labels(self, labels: list[str], multi_label: bool) -> None:
        """Encode the targets as indices into `labels` or, if `multi_label`, as multi-hot rows."""
        require(
            len(labels) > 1,
            self._format_label_column_error(
                f"has only the label {', '.join(labels)}: a classifier needs two or more"
            ),
        )
        self.labels = labels
        self.multi_label = multi_label
        self._targets = {
            split: encode_labels(rows["labels"], labels, multi_label, self.describe_source(split))
            for split, rows in self.splits.items()
        }

    def get_targets(self, split: str) -> np.ndarray:
        """Return a label index for each row of `split` or, if multi-label, a multi-hot row."""
        if not self._targets:
            self.set_labels(self.labels, self.multi_label)
        return self._targets[split]

    def get_fingerprints(self) -> dict[str, str]:
        """Return content hashes of the texts, labels and label map, by flag name."""
        fingerprints = super().get_fingerprints()
        for split, rows in self.splits.items():
            fingerprints[f"data.{split} (labels)"] = hash_texts(rows["labels"].list.join("\n"))
        if self.label_map:
            fingerprints["data.label_map"] = hash_texts(pl.Series([str(self.label_map)]))
        return fingerprints


def list_labels(frame: pl.DataFrame) -> list[str]:
    """Return the distinct labels in the `labels` column of `frame`, sorted."""
    return sort_labels(frame["labels"].explode().drop_nulls().unique())
