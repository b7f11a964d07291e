"""`auto` with too few labelled rows to split: a zero- or few-shot model and a labelling sheet."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from datamodules.batching.token_cache import hash_texts
from datamodules.corpora.official_splits import select_split_sources
from datamodules.corpora.sources import collect_corpus_credits, read_source
from datamodules.drop_reasons import DropCause, DropReason
from datamodules.splits.deduplication import add_text_keys, find_near_duplicates, select_new_rows
from datamodules.splits.groups import read_with_optional_groups
from datamodules.splits.provenance import load_model_text_filter
from maltu.errors import Translatable, require
from maltu.files import write_json
from maltu.labels import sort_labels
from maltu.metrics.collapse import detect_collapse
from maltu.metrics.intervals import MIN_EVALUATION_ROW_COUNT
from maltu.metrics.reliability import compute_reliability_curves, score_probabilities
from maltu.metrics.scores import SUPERVISION_SOURCES_KEY
from maltu.models.card import write_model_card
from maltu.reports.confused_pairs import Confusions
from maltu.reports.page import write_report
from maltu.tables.label_map import read_label_map
from maltu.tables.row_locations import select_locations
from maltu.training_text_filter import TrainingTextFilter
from maltu_train.automl.config import AutoConfig
from maltu_train.automl.label_descriptions import format_choices
from maltu_train.automl.members import MemberPool
from maltu_train.automl.messages import handle_stage_failure
from maltu_train.automl.partial_labels import PartiallyLabelledData
from maltu_train.automl.planner import StagePlanner
from maltu_train.automl.resources import SplitTexts
from maltu_train.automl.saving import ModelProvenance, save_ensemble
from maltu_train.automl.sheet import LabellingSheet
from maltu_train.automl.stage import StageKind, StagePlan
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.cross_validation import NO_FOLD, FoldedDataset
from maltu_train.estimators.ensemble import EnsembleEstimator
from maltu_train.estimators.priors import has_informative_names
from maltu_train.estimators.probe_search import TARGET_REFERENCE_TEXT_COUNT
from maltu_train.runs.directory import RunDirectory
from maltu_train.runs.results import collect_report_examples


class ZeroShotPipeline:
    """Builds linear probes from the labels' names, public labels and any few labelled rows.

    Args:
        config: The run's settings.
        partial_labels: The declared labels, and the rows with and without one.
    """

    def __init__(self, config: AutoConfig, partial_labels: PartiallyLabelledData) -> None:
        _reject_split_arguments(config)
        self.config = config
        descriptions = partial_labels.label_descriptions
        self.label_names = sort_labels(descriptions)
        self.label_descriptions = {name: descriptions[name] for name in self.label_names}
        self.corpus_credits = collect_corpus_credits([config.train, config.unlabelled, config.test])
        self.label_map = read_label_map(config.read_options)
        self.context_column = partial_labels.context_column
        self.labelled_sources = partial_labels.labelled_sources
        # The rows of `train`, `unlabelled` and, if it is given, `test`.
        self.rows = {
            "train": partial_labels.labelled_rows,
            "unlabelled": self._sample_unlabelled_rows(partial_labels),
        }
        self.encoder_training_texts = (
            load_model_text_filter(config.encoder) if config.encoder else TrainingTextFilter()
        )
        self.skipped_counts: dict[str, int] = {}
        self.leakage_notes: list[str] = []
        if config.test:
            self._add_test_rows()
        self.labelled_splits = {
            name: LabelledTexts.from_frame(rows, self.label_names, False, f"the {name} file")
            for name, rows in self.rows.items()
            if name != "unlabelled"
        }
        require(len(self.label_names) > 1, "there is only one label; name them all with --labels")
        require(
            has_informative_names(self.label_descriptions),
            "labels that are only numbers say nothing about their texts; describe them, as in "
            "--labels 0:부정,1:긍정",
        )

    def compute_fingerprints(self) -> dict[str, str]:
        """Return a content hash of each input, by the name that `run.json` has for it."""
        fingerprints = {
            f"data.{name}": hash_texts(rows["text"]) for name, rows in self.rows.items()
        }
        for name in self.labelled_splits:
            labels = self.rows[name]["labels"].list.join("\n")
            fingerprints[f"data.{name} (labels)"] = hash_texts(labels)
        choices = format_choices(dict(sorted(self.label_descriptions.items())))
        return fingerprints | {"label names": hash_texts(pl.Series([choices]))}

    def collect_texts(self) -> SplitTexts:
        """Return the labelled, unlabelled and test texts."""
        return SplitTexts(**{name: rows["text"] for name, rows in self.rows.items()})

    def create_plan(self, planner: StagePlanner) -> StagePlan:
        """Plan, with `planner`, the stages that need no labelled rows."""
        planner.exclude_kinds(StageKind.LIGHTNING_RUN, StageKind.STUDENT, StageKind.ESTIMATOR)
        stages = planner.plan_stages(self.config.minutes)
        require(
            stages,
            "no encoder can embed the labels' names; give more --minutes, or an --encoder that is "
            "a sentence encoder and not a classifier",
        )
        return StagePlan(stages)

    def train(self, run: RunDirectory, planner: StagePlanner, plan: StagePlan) -> None:
        """Train the stages of `plan`, and write the model, the sheet and the report to `run`.

        `planner` supplies the resources that the stages share, and its notes.
        """
        train = self.labelled_splits["train"]
        dataset = FoldedDataset.from_folds(train, np.full(len(train), NO_FOLD))
        unlabelled_texts = self.rows["unlabelled"]["text"]
        pool = MemberPool(dataset, planner.resources, self.label_descriptions, unlabelled_texts)
        notes: list[str] = []
        for stage in plan.stages:
            with handle_stage_failure(stage.name, stage is plan.stages[0], notes.append):
                pool.add_stage(stage)
            ensemble, _ = pool.select_ensemble()
            provenance = ModelProvenance(
                self.encoder_training_texts | pool.build_training_text_filter(ensemble),
                pool.list_encoders(ensemble),
                self.corpus_credits + pool.collect_credits(ensemble),
                self.label_map,
                self.context_column,
            )
            supervision_sources = self._describe_supervision_sources(pool, ensemble)
            provenance.training_texts.save(run.path)
            save_ensemble(
                run.model,
                ensemble,
                provenance,
                card_metrics={SUPERVISION_SOURCES_KEY: supervision_sources},
            )
        sheet = LabellingSheet(
            self.config,
            replace(self.config.read_options, model_labels=tuple(self.label_names)),
            self.config.train,
            self.labelled_sources,
            self.config.unlabelled or [],
            self.context_column,
            [self.rows["test"]] if "test" in self.rows else [],
        )
        rows_to_label = sheet.write(run.labelling_sheet, ensemble, self.label_descriptions)
        metrics = {
            "kind": "auto",
            "model": ensemble.name,
            "rows_to_label": rows_to_label,
            SUPERVISION_SOURCES_KEY: supervision_sources,
            "data": {
                "rows": {name: len(rows) for name, rows in self.rows.items()},
                "skipped": self.skipped_counts,
                "notes": self.leakage_notes + notes + planner.list_notes(),
                "corpora": provenance.corpus_credits,
            },
        }
        self._write_results(run, ensemble, provenance, metrics)

    def _sample_unlabelled_rows(self, partial_labels: PartiallyLabelledData) -> pl.DataFrame:
        """Return distinct unlabelled rows: the labelled files' first, then `--unlabelled`'s."""
        config = self.config
        frames = [partial_labels.unlabelled_rows]
        if config.unlabelled:
            options = config.read_options.for_unlabelled(
                config.unlabelled_text_column, self.context_column
            )
            frames.append(
                add_text_keys(read_source(config.unlabelled, options, labelled=False).frame)
            )
        # Shuffled, so that the rows that the user labels first are an unbiased test set.
        shuffled = [frame.sample(fraction=1, shuffle=True, seed=config.seed) for frame in frames]
        rows = select_new_rows(pl.concat(shuffled, how="diagonal"), partial_labels.labelled_rows)
        return rows.head(TARGET_REFERENCE_TEXT_COUNT)

    def _add_test_rows(self) -> None:
        """Read `--test`, and prevent leakage from the other rows and from the user's encoder."""
        options = replace(self.config.read_options, model_labels=tuple(self.label_names))
        sources = select_split_sources(self.config.test or [], options, ["test"])
        read_test = partial(read_source, sources, labelled=True, numbered=True)
        test = add_text_keys(read_with_optional_groups(read_test, options).frame)
        self.rows = {
            name: rows.filter(~find_near_duplicates(rows, test)) for name, rows in self.rows.items()
        }
        is_leaked = self.encoder_training_texts.match_keys(test["key"].to_numpy())
        if is_leaked.any():
            encoder = self.config.encoder
            require(not is_leaked.all(), f"{encoder} was trained on all of the test rows")
            reason = DropReason(DropCause.TRAINED_ON_BY_MODEL, "test", detail=encoder)
            self.skipped_counts[str(reason)] = int(is_leaked.sum())
            if self.encoder_training_texts.bloom_filters:
                note = self.encoder_training_texts.format_false_positive_note(str(encoder))
                self.leakage_notes.append(note)
        self.rows["test"] = test.filter(~is_leaked)

    def _describe_supervision_sources(
        self, pool: MemberPool, ensemble: EnsembleEstimator
    ) -> list[str]:
        """List what `ensemble` has learned from, for the report and the model card."""
        supervision_sources: list[str] = [Translatable("the labels' names")]
        supervision_sources += [
            Translatable("the labels of {name}", name=name)
            for name in pool.list_auxiliary_names(ensemble)
        ]
        if len(pool.dataset.rows):
            supervision_sources.append(
                Translatable("{count} labelled rows", count=len(pool.dataset.rows))
            )
        return supervision_sources

    def _write_results(
        self,
        run: RunDirectory,
        ensemble: EnsembleEstimator,
        provenance: ModelProvenance,
        metrics: dict[str, Any],
    ) -> None:
        """Add any test scores to `metrics`, and write the card, the report and `metrics.json`."""
        confusions: Confusions = []
        report_examples: dict[str, Any] = {}
        test = self.labelled_splits.get("test")
        if test is not None:
            labels = ensemble.labels
            probabilities = labels.to_probabilities(ensemble.predict_logits(test.texts, exact=True))
            metrics["test"] = score_probabilities(
                test.targets, probabilities, labels, test.texts, test.groups
            )
            metrics["reliability"] = compute_reliability_curves(test.targets, probabilities, labels)
            collapse = detect_collapse(test.targets, probabilities, labels)
            if collapse:
                metrics["collapse"] = collapse
            rows = self.rows["test"]
            rows = rows.select("text").hstack(select_locations(rows, rows["file"]))
            confusions, report_examples = collect_report_examples(
                rows, test.targets, probabilities, labels, bool(collapse)
            )
        write_model_card(run.model, metrics, parents=provenance.parent_models)
        metrics = {"test": {}} | metrics
        write_report(run.report, metrics | report_examples, confusions, run.name)
        write_json(run.metrics, metrics)


def _reject_split_arguments(config: AutoConfig) -> None:
    """Raise `MaltuError` for an argument that applies only when the rows can be split."""
    for name in ("validation", "splits_from", "drop_labels", "folds"):
        require(
            not getattr(config, name),
            f"--{name} needs {MIN_EVALUATION_ROW_COUNT} or more labelled rows",
        )
