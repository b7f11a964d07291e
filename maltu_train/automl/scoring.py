"""Selects the ensemble of the stages trained so far, saves it, and scores it on the test split."""

import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from datamodules.splits.provenance import load_model_text_filter
from maltu.errors import Translatable
from maltu.metrics.intervals import compute_paired_difference
from maltu.models.directory import ENSEMBLE, Manifest
from maltu.models.ensemble_selection import EnsembleCandidate
from maltu.models.long_texts import compute_truncation_mask
from maltu_train.automl.cascades import HeldOutRows, add_early_exits, describe_stages
from maltu_train.automl.members import TFIDF_MEMBER
from maltu_train.automl.messages import render_for_auto
from maltu_train.automl.saving import ModelProvenance, save_ensemble
from maltu_train.automl.stage_runner import StageRunner
from maltu_train.runs.directory import RunDirectory

logger = logging.getLogger("maltu")


class SelectedEnsemble:
    """The best ensemble of the members that `runner` has trained, as the model of `run`."""

    def __init__(self, run: RunDirectory, runner: StageRunner) -> None:
        self.run = run
        self.runner = runner
        self.data = runner.data
        self.ensemble = runner.select_ensemble()
        self.held_out = self._collect_held_out_rows()
        add_early_exits(self.ensemble, self.held_out.texts, self.held_out.member_logits)
        self.provenance = self._collect_provenance()

    def save_model(self) -> None:
        """Write the model, and the record of its training texts, to the run's directory."""
        self.provenance.training_texts.save(self.run.path)
        confusion, exact_confusion = self.held_out.fit_confusions(self.ensemble.cascade)
        save_ensemble(
            self.run.model,
            self.ensemble,
            self.provenance,
            confusion,
            exact_confusion=exact_confusion,
        )
        logger.info("%s can be used now: %s.", self.run.model, self.ensemble.name)

    def save_labels_only(self) -> None:
        """Write only the model's manifest, which is all that is kept of a fold's model."""
        Manifest(ENSEMBLE, 0, self.ensemble.labels).save(self.run.model)

    def evaluate(self, exact: bool) -> dict[str, Any]:
        """Save the held-out predictions, and return the entries that `auto` adds to `metrics.json`.

        With `exact`, encoders run as the saved model's do, and so give the same test predictions.
        """
        data, ensemble = self.data, self.ensemble
        if list(ensemble.members) == [TFIDF_MEMBER]:
            data.add_note(
                Translatable("No other stage added to TF-IDF on held-out rows, so it is the model.")
            )
        validation_logits, _ = ensemble.cascade.apply(
            data.get_texts("validation"), _get_logits(self.runner.validation_candidates)
        )
        logits = {"validation": validation_logits}
        test_candidates = {}
        baseline_decisions = None
        truncated_row_count = 0
        if "test" in data.splits:
            test_candidates = self._predict_test_split(exact)
            logits["test"], _ = ensemble.cascade.apply(
                data.get_texts("test"), _get_logits(test_candidates)
            )
            baseline_decisions = test_candidates[TFIDF_MEMBER].decisions
            truncated_row_count = int(compute_truncation_mask(data.get_texts("test")).sum())
        self.run.save_predictions(logits, baseline_decisions)
        metrics: dict[str, Any] = {
            "kind": "auto",
            "model": ensemble.name,
            "validation": self._score_split(
                EnsembleCandidate(validation_logits, ensemble.labels), "validation"
            ),
        }
        if len(ensemble.members) > 1:
            metrics["blend"] = self._describe_members(test_candidates)
        if ensemble.cascade.exits:
            metrics["cascade"] = self._describe_cascade(test_candidates)
        metrics["stages"] = self._describe_stages(test_candidates)
        metrics["data"] = {
            "rows": {name: len(split) for name, split in data.splits.items()},
            "skipped": dict(data.skipped),
            "truncated_rows": truncated_row_count,
            "notes": [render_for_auto(note) for note in data.notes],
            "corpora": self.provenance.corpus_credits,
        }
        return metrics

    def _collect_provenance(self) -> ModelProvenance:
        pool, fine_tuned_members = self.runner.pool, self.runner.fine_tuned_members
        fine_tuned_models = [
            fine_tuned_members[name].estimator.model_directory
            for name in self.ensemble.members
            if name in fine_tuned_members
        ]
        training_texts = self.data.build_training_text_filter()
        training_texts |= pool.build_training_text_filter(self.ensemble)
        for model_directory in fine_tuned_models:
            training_texts |= load_model_text_filter(model_directory)
        return ModelProvenance(
            training_texts,
            [*pool.list_encoders(self.ensemble), *fine_tuned_models],
            self.data.get_corpus_credits() + pool.collect_credits(self.ensemble),
            self.data.label_map,
            self.data.context_column,
        )

    def _collect_held_out_rows(self) -> HeldOutRows:
        """Return every row that all the members predicted without training on it."""
        data, pool = self.data, self.runner.pool
        if self.ensemble.members.keys() <= pool.members.keys():
            rows, is_scored = pool.dataset.rows, pool.dataset.scored_mask
            return HeldOutRows(
                rows.texts.filter(is_scored),
                _get_logits(pool.candidates),
                pool.dataset.scored_targets,
                rows.targets[~is_scored],
            )
        return HeldOutRows(
            data.get_texts("validation"),
            _get_logits(self.runner.validation_candidates),
            data.get_targets("validation"),
            data.get_targets("train"),
        )

    def _describe_cascade(self, test_candidates: dict[str, EnsembleCandidate]) -> dict[str, Any]:
        """Return the `cascade` entry of `metrics.json`, from the test rows if there are any."""
        split = "test" if test_candidates else "validation"
        logits = _get_logits(test_candidates or self.runner.validation_candidates)
        cascade = self.ensemble.cascade
        exact = EnsembleCandidate(cascade.weights.apply(logits), cascade.labels)
        return {
            "stages": describe_stages(cascade, self.data.get_texts(split), logits),
            "split": split,
            "exact": self._score_split(exact, split),
        }

    def _predict_test_split(self, exact: bool) -> dict[str, EnsembleCandidate]:
        """Return the test logits of TF-IDF and of each member. Selection has finished by now."""
        texts = self.data.get_texts("test")
        candidates = {}
        for name in dict.fromkeys([TFIDF_MEMBER, *self.ensemble.members]):
            estimator = self.runner.estimators[name]
            logits = estimator.predict_logits(texts, exact)
            candidates[name] = EnsembleCandidate(logits, estimator.labels)
        return candidates

    def _describe_members(self, test_candidates: dict[str, EnsembleCandidate]) -> dict[str, Any]:
        """Return each member's normalized weight and, with a test split, its ablation gain."""
        weights, labels = self.ensemble.weights, self.ensemble.labels
        total_weight = sum(weights.weights.values())
        members: dict[str, Any] = {
            name: {"weight": weight / (total_weight or 1)}
            for name, weight in weights.weights.items()
        }
        if not test_candidates:
            return members
        logits = _get_logits(test_candidates)
        decisions = EnsembleCandidate(weights.apply(logits), labels).decisions
        for name, weight in weights.weights.items():
            # The other members are scaled up to the same total weight.
            scale = total_weight / (total_weight - weight or 1)
            other_weights = {
                other_name: scale * other_weight
                for other_name, other_weight in weights.weights.items()
                if other_name != name
            }
            ablated_logits = replace(weights, weights=other_weights).apply(logits)
            gain = compute_paired_difference(
                self.data.get_targets("test"),
                decisions[None],
                EnsembleCandidate(ablated_logits, labels).decisions[None],
                labels.names,
                texts=self.data.get_texts("test"),
                groups=self.data.get_groups("test"),
            )
            members[name]["gain"] = asdict(gain)
        return members

    def _describe_stages(
        self, test_candidates: dict[str, EnsembleCandidate]
    ) -> list[dict[str, Any]]:
        """Return each finished stage's scores and wall time, and whether the ensemble uses it."""
        runner = self.runner
        candidates_by_split = {"validation": runner.validation_candidates, "test": test_candidates}
        used_names = {*self.ensemble.members, *runner.pool.list_auxiliary_names(self.ensemble)}
        entries = []
        for name, seconds in runner.stage_seconds.items():
            entry: dict[str, Any] = {"name": name}
            for split, candidates in candidates_by_split.items():
                scores = self._score_split(candidates[name], split) if name in candidates else {}
                entry[f"{split}_macro_f1"] = scores.get("macro_f1")
                entry[f"{split}_interval"] = scores.get("intervals", {}).get("macro_f1")
            selection_scores = self._score_selection_rows(name)
            entry["selection_macro_f1"] = selection_scores.get("macro_f1")
            entry["selection_interval"] = selection_scores.get("intervals", {}).get("macro_f1")
            # An auxiliary stage has no member of its own.
            member = runner.members.get(name)
            note = member.description if member else Translatable("public labels to start from")
            entries.append(entry | {"seconds": seconds, "kept": name in used_names, "note": note})
        return entries

    def _score_selection_rows(self, name: str) -> dict[str, Any]:
        """Score the stage `name` on the held-out rows that its weight was fitted to, if any."""
        runner, dataset = self.runner, self.runner.pool.dataset
        if name in runner.fine_tuned_members:
            return self._score_split(runner.validation_candidates[name], "validation")
        if name not in runner.pool.members:
            return {}
        texts = dataset.rows.texts.filter(dataset.scored_mask)
        candidate = runner.pool.candidates[name]
        return candidate.compute_scores(dataset.scored_targets, texts, dataset.scored_groups)

    def _score_split(self, candidate: EnsembleCandidate, split: str) -> dict[str, Any]:
        return candidate.compute_scores(
            self.data.get_targets(split), self.data.get_texts(split), self.data.get_groups(split)
        )


def _get_logits(candidates: dict[str, EnsembleCandidate]) -> dict[str, np.ndarray]:
    return {name: candidate.logits for name, candidate in candidates.items()}
