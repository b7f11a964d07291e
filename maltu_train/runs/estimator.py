"""A `fit` run as an `Estimator`, so that it can be a member of an ensemble."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from datamodules.labelled import list_labels
from datamodules.splits import saved_splits
from maltu.files import packaged_configs
from maltu.labels import LabelSet
from maltu.models.card import MODEL_CARD_FILE
from maltu.models.directory import load_label_set
from maltu.models.scorer import load_scorer
from maltu.tables.options import CONTEXT_COLUMN
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.features import release_encoder
from maltu_train.runs.config import RunConfig
from maltu_train.runs.directory import RunResult
from maltu_train.runs.parser import load_config
from maltu_train.runs.training import execute_run
from maltu_train.scheduler import free_memory
from maltu_train.settings import Settings

PLACEHOLDER_TEST_ROW_COUNT = 8


def load_packaged_config(config_names: Sequence[str], settings: Settings) -> RunConfig:
    """Stack the shipped configs `config_names`, and then `settings`.

    Local files of the same names are ignored, since they would change the run unnoticed.
    """
    return load_config([packaged_configs() / name for name in config_names], settings)


def ensure_run_finished(
    output_directory: Path, config_names: Sequence[str], settings: Settings
) -> RunResult:
    """Start or resume a single-device run on pre-split data, unless it has finished.

    Args:
        output_directory: The run's directory.
        config_names: Shipped configs, stacked from left to right.
        settings: Overrides by flag. No row is removed from the splits that they give.
    """
    result = RunResult(output_directory)
    if result.directory.is_finished:
        return result
    release_encoder()
    free_memory()
    settings = settings | {"trainer.devices": 1, "output_dir": output_directory}
    return execute_run(load_packaged_config(config_names, settings), keep_all_rows=True)


@dataclass
class LightningRunEstimator:
    """An `Estimator` that trains with Lightning. An interrupted fit resumes from its checkpoint.

    Attributes:
        output_directory: The run's directory. If the run has finished, `fit` does nothing.
        config_names: Shipped configs, stacked from left to right.
        settings: Overrides by flag.
        drop_inherited_labels: Drop the labels of a parent classifier that the data does not list.
    """

    output_directory: Path
    config_names: Sequence[str] = ()
    settings: Settings = field(default_factory=dict)
    drop_inherited_labels: bool = False

    @property
    def model_directory(self) -> Path:
        return RunResult(self.output_directory).model_dir

    @property
    def labels(self) -> LabelSet:
        return load_label_set(self.model_directory)

    def fit(self, train: LabelledTexts, validation: LabelledTexts | None = None) -> None:
        """Train on `train`, and calibrate on `validation`."""
        if validation is None:
            raise ValueError("a Lightning run is calibrated on `validation`, which is None")
        splits = {"train": train.to_frame(), "validation": validation.to_frame()}
        # A run must have a test split, and the caller's own is scored only once, at the end.
        splits["test"] = saved_splits.select_placeholder_rows(
            splits["validation"], PLACEHOLDER_TEST_ROW_COUNT
        )
        with_contexts = saved_splits.have_contexts(splits)
        settings = self.settings | {
            "data.text_column": "text",
            "data.context_column": CONTEXT_COLUMN if with_contexts else "",
            "data.label_column": "label",
            "data.blank_labels": "keep",
            "model.floor": False,
        }
        for name, split in splits.items():
            settings[f"data.{name}"] = saved_splits.to_saved_table(
                split, train.multi_label, with_contexts
            )
        if self.drop_inherited_labels or set(train.label_names) != set(
            list_labels(splits["train"])
        ):
            # All members of an ensemble need the same labels.
            settings |= {"data.keep_labels": train.label_names, "data.drop_labels": ["*"]}
        ensure_run_finished(self.output_directory, self.config_names, settings)

    def predict_logits(self, texts: pl.Series, exact: bool = False) -> np.ndarray:
        """Return the fp32 logits of `texts`, whatever `exact` is.

        The run stores those of its own validation and test splits, which need no weights.
        """
        for split, split_texts in self._held_out_texts.items():
            if texts.equals(split_texts):
                return RunResult(self.output_directory).logits(split)
        return load_scorer(self.model_directory).compute_logits(texts, show_progress=True)[0]

    def save(self, model_directory: Path) -> None:
        """Copy the run's model to `model_directory`."""
        # The run's own model card reports scores on the placeholder test split.
        ignore = shutil.ignore_patterns(MODEL_CARD_FILE)
        shutil.copytree(self.model_directory, model_directory, ignore=ignore)

    @cached_property
    def _held_out_texts(self) -> dict[str, pl.Series]:
        splits, _ = saved_splits.load_splits(self.output_directory)
        return {name: split["text"] for name, split in splits.items() if name != "train"}
