"""Expands a study's config into a plan of runs."""

import json
from functools import cache

from maltu.errors import Translatable, require
from maltu.hub import with_revision
from maltu.reports.translation import collect_korean_texts
from maltu.tables.options import CONTEXT_COLUMN
from maltu_train import migrations
from maltu_train.estimators.tfidf import TFIDF_VERSION
from maltu_train.runs.budget import compute_epoch_overrides
from maltu_train.runs.config import ClassSpec, RunConfig
from maltu_train.runs.identity import RunIdentity
from maltu_train.studies.adaptation import AdaptationPlanner
from maltu_train.studies.config import (
    NO_CORPUS,
    TFIDF_ARM_NAME,
    CountOrAll,
    StudyConfig,
    load_run_config,
)
from maltu_train.studies.dataset import StudyDataset
from maltu_train.studies.directory import StudyDirectory
from maltu_train.studies.plan import CorpusSummary, StudyArm, StudyPlan, StudyRun, StudyRunKind

# Each run reads files that the study wrote, so these override any column flags in its configs.
TFIDF_DESCRIPTION = Translatable("character n-grams and logistic regression")
TEXT_COLUMN_SETTINGS = {"data.text_column": "text", "data.sheet": None, "data.header": None}
LABEL_COLUMN_SETTINGS = {
    "data.label_column": "label",
    "data.label_separator": None,
    "data.label_names": None,
    "data.label_bins": None,
    "data.blank_labels": "keep",
}


class StudyPlanner:
    """Plans the study in `config`, and saves its data and each run's identity in `directory`."""

    def __init__(self, config: StudyConfig, directory: StudyDirectory) -> None:
        self.config = config
        self.directory = directory
        self.dataset = StudyDataset(config.data, directory, self._list_parent_models())
        self.plan = StudyPlan(
            title=config.title,
            labels=self.dataset.labels,
            seeds=config.seeds,
            split_files=self.dataset.split_files,
            test_groups_file=self.dataset.test_groups_file,
            row_counts=self.dataset.row_counts,
            notes=self.dataset.notes,
            korean=collect_korean_texts([*self.dataset.notes, TFIDF_DESCRIPTION]),
        )
        self._adaptation_planner = AdaptationPlanner(config, self.dataset)
        self._save_subset = cache(self.dataset.save_subset)
        # By run key, the index of the first seed that needs the run. Adaptations have none.
        self._seed_indices: dict[str, int] = {}
        self._fingerprint_cache: dict[str, dict[str, str]] = {}

    def build_plan(self) -> StudyPlan:
        """Return the plan, with the adaptations first and then the runs of one seed at a time.

        The longest runs are best started early, and a partial study then compares all its arms.
        """
        budgets_by_model = {
            name: self._resolve_budgets(model.budgets or self.config.budgets)
            for name, model in self.config.models.items()
        }
        self._add_tfidf_arm(sorted(set().union(*budgets_by_model.values())))
        for name, budgets in budgets_by_model.items():
            self._add_model_arms(name, budgets)
        ordered_keys = sorted(self.plan.runs, key=lambda key: self._seed_indices.get(key, -1))
        self.plan.runs = {key: self.plan.runs[key] for key in ordered_keys}
        return self.plan

    def _list_parent_models(self) -> list[str]:
        """Return the encoders, word vectors and teachers that the classifiers learn from."""
        parents = []
        for run_config in map(self._load_classifier_config, self.config.models):
            parents += run_config.model.instantiate().get_parent_models()
            parents.append(run_config.data.init_args.get("teacher"))
        return [str(parent) for parent in dict.fromkeys(parents) if parent]

    def _resolve_budgets(self, budgets: list[CountOrAll]) -> list[int]:
        """Return `budgets` as distinct, ascending row counts, capped at the training split's."""
        train_count = self.dataset.row_counts["train"]
        row_counts = set()
        for budget in budgets:
            row_count = train_count if budget == "all" else budget
            note = Translatable(
                "The budget of {budget} rows is run as all {count:,}.",
                budget=budget,
                count=train_count,
            )
            if row_count > train_count and note not in self.plan.notes:
                self.plan.notes.append(note)
                self.plan.korean |= collect_korean_texts([note])
            row_counts.add(min(row_count, train_count))
        return sorted(row_counts)

    def _add_tfidf_arm(self, budgets: list[int]) -> None:
        """Add the TF-IDF baseline, with a run for each of `budgets` and each seed."""
        arm = StudyArm(name=TFIDF_ARM_NAME, description=TFIDF_DESCRIPTION)
        for row_count in budgets:
            for seed in self.config.seeds:
                files = self._save_subset(row_count, seed)
                run = self._create_tfidf_run(StudyRunKind.TFIDF, files)
                self._add_run(arm, row_count, seed, run)

    def _add_model_arms(self, model_name: str, budgets: list[int]) -> None:
        """Add an arm for each corpus of the model, and one for its ensemble if it has `blend`."""
        model = self.config.models[model_name]
        model_config = self._load_classifier_config(model_name)
        init_args = model_config.model.init_args
        encoder = with_revision(init_args.get("encoder", ""), init_args.get("revision"))
        corpus_names = model.corpora
        if corpus_names is None:
            corpus_names = [NO_CORPUS, *self.config.corpora] if encoder else [NO_CORPUS]
        adaptation_keys = self._add_adaptation_runs(model_name, encoder, corpus_names)
        description = encoder or init_args.get("architecture", "")

        for corpus_name in corpus_names:
            arm, ensemble_arm = self._create_arms(model_name, corpus_name, description)
            for seed in self.config.seeds:
                for row_count in budgets:
                    files = self._save_subset(row_count, seed)
                    run = self._create_network_run(
                        StudyRunKind.CLASSIFIER,
                        self._configure_classifier(model_config, row_count, seed),
                        files,
                        adaptation_keys.get(corpus_name),
                    )
                    self._add_run(arm, row_count, seed, run)
                    if model.blend:
                        ensemble_run = self._create_tfidf_run(StudyRunKind.ENSEMBLE, files, run.key)
                        self._add_run(ensemble_arm, row_count, seed, ensemble_run)

    def _load_classifier_config(self, model_name: str) -> RunConfig:
        """Load and check the config that all classifier runs of `model_name` start from."""
        model = self.config.models[model_name]
        settings = self.config.settings | model.settings
        if model.encoder:
            settings["model.encoder"] = model.encoder
        run_config = load_run_config(model_name, model.configs, settings)
        require(
            run_config.data.cls.is_labelled,
            f"models.{model_name}.configs must start with a classifier's config, "
            "such as finetune.yaml",
        )
        run_config = migrations.migrate_study_defaults(run_config, self.directory.path)
        # Resolved here, so that the adapted encoders get the rate of their original.
        return run_config.resolve_learning_rate()

    def _configure_classifier(self, run_config: RunConfig, row_count: int, seed: int) -> RunConfig:
        """Return `run_config` for `seed` and a label budget of `row_count` rows."""
        # The study runs the TF-IDF baseline separately.
        overrides = LABEL_COLUMN_SETTINGS | {"model.floor": False, "seed_everything": seed}
        overrides |= self.dataset.verbatim_label_settings
        overrides["data.context_column"] = CONTEXT_COLUMN if self.dataset.has_contexts else ""
        # All runs must have the rows of the saved splits, in which a text's frequency differs.
        overrides["data.skip_placeholders"] = False
        # The study's `least_steps` replaces that of a config.
        overrides["least_steps"] = None
        if not run_config.minutes and run_config.trainer["max_steps"] <= 0:
            overrides |= compute_epoch_overrides(run_config, row_count, self.config.least_steps)
        return run_config.with_overrides(overrides)

    def _create_arms(
        self, model_name: str, corpus_name: str, description: str
    ) -> tuple[StudyArm, StudyArm]:
        """Return the arm of a model adapted on a corpus, and that of its ensemble with TF-IDF."""
        is_adapted = corpus_name != NO_CORPUS
        other_corpora = self.config.corpora[corpus_name].compare_with if is_adapted else []
        other_models = self.config.models[model_name].compare_with
        arm = StudyArm(
            name=_format_arm_name(model_name, corpus_name),
            description=description,
            comparison_arms=[
                *(_format_arm_name(model_name, other) for other in (*other_corpora, NO_CORPUS)),
                *(_format_arm_name(other, corpus_name) for other in other_models),
                TFIDF_ARM_NAME,
            ],
            base_arm=model_name if is_adapted else None,
        )
        ensemble_arm = StudyArm(
            name=f"{arm.name} + blend",
            description=description,
            comparison_arms=[arm.name, model_name, TFIDF_ARM_NAME],
            base_arm=model_name,
        )
        return arm, ensemble_arm

    def _add_run(self, arm: StudyArm, row_count: int, seed: int, run: StudyRun) -> None:
        """Add `run` to `arm` and to the plan. An arm joins the plan with its first run."""
        if not arm.run_keys:
            require(
                all(other.name != arm.name for other in self.plan.arms),
                f"two rows of the report would be named {arm.name}; rename one",
            )
            self.plan.arms.append(arm)
        arm.run_keys.setdefault(row_count, []).append(run.key)
        run.name = f"{arm.name}, {row_count:,} rows, seed {seed}"
        # Arms and seeds can share a run, as all seeds share TF-IDF on the whole training split.
        self._seed_indices.setdefault(run.key, self.config.seeds.index(seed))
        self.plan.runs.setdefault(run.key, run)

    def _add_adaptation_runs(
        self, model_name: str, encoder: str, corpus_names: list[str]
    ) -> dict[str, str]:
        """Add a run that adapts `encoder` on each corpus; return their keys by corpus name."""
        corpus_names = [name for name in corpus_names if name != NO_CORPUS]
        if not corpus_names:
            return {}
        require(encoder, f"{model_name} has no encoder to adapt; remove its corpora")
        run_keys = {}
        adaptations = self._adaptation_planner.plan_adaptations(model_name, encoder, corpus_names)
        for adaptation in adaptations:
            corpus_name = adaptation.corpus_name
            files = {
                f"data.{split}": self.directory.save_table(rows)
                for split, rows in adaptation.splits.items()
            }
            run = self._create_network_run(StudyRunKind.ADAPTATION, adaptation.run_config, files)
            run.name = f"adapt {model_name} to {corpus_name}"
            run_keys[corpus_name] = run.key
            self.plan.runs.setdefault(run.key, run)
            self.plan.korean |= collect_korean_texts(adaptation.drop_counts)
            self.plan.corpora.append(
                CorpusSummary(
                    model=model_name,
                    run_key=run.key,
                    corpus=corpus_name,
                    matched=self.config.corpora[corpus_name].is_size_matched,
                    texts=len(adaptation.splits["train"]),
                    tokens=adaptation.token_count,
                    passes=adaptation.run_config.trainer["max_epochs"],
                    steps=adaptation.step_count,
                    removed=adaptation.drop_counts,
                )
            )
        return run_keys

    def _create_tfidf_run(
        self, kind: StudyRunKind, files: dict[str, str], classifier_key: str | None = None
    ) -> StudyRun:
        """Register a run that fits TF-IDF on `files`, alone or with the run `classifier_key`."""
        identity = RunIdentity({"tfidf": TFIDF_VERSION, "after": classifier_key}, files)
        key = self.directory.register_run(kind, identity)
        return StudyRun(key=key, kind=kind, files=files, dependency_key=classifier_key)

    def _create_network_run(
        self,
        kind: StudyRunKind,
        config: RunConfig,
        files: dict[str, str],
        adaptation_key: str | None = None,
    ) -> StudyRun:
        """Register a run of `config` on `files`, from the encoder of `adaptation_key` if given."""
        paths = {flag: str(self.directory.path / file) for flag, file in files.items()}
        config = config.with_overrides(TEXT_COLUMN_SETTINGS | paths | {"trainer.devices": "1"})
        inputs = self._get_data_fingerprints(config.data) | self._get_model_fingerprints(
            config.model
        )
        if adaptation_key:
            # The adapted encoder may have no weights to hash yet, so its run's key identifies it.
            inputs["model.encoder"] = adaptation_key
            encoder_path = self.directory.get_run_directory(adaptation_key).training_run.model
            config = config.with_overrides({"model.encoder": str(encoder_path)})
        settings = config.serialize() | {"default_epochs": config.model.cls.default_epochs}
        identity = RunIdentity(settings, inputs, config.get_defaults())
        key = self.directory.register_run(kind, identity)
        output_directory = self.directory.get_run_directory(key).training_run.path
        config = config.with_overrides({"output_dir": str(output_directory)})
        return StudyRun(
            key=key, kind=kind, files=files, dependency_key=adaptation_key, config=config
        )

    def _get_data_fingerprints(self, spec: ClassSpec) -> dict[str, str]:
        """Return the content hash of each split of the DataModule `spec`, cached."""
        cache_key = _build_cache_key(spec)
        if cache_key not in self._fingerprint_cache:
            data = spec.instantiate()
            data.splitter = self.dataset.splitter
            data.setup("fit")
            self._fingerprint_cache[cache_key] = data.get_fingerprints()
        return self._fingerprint_cache[cache_key]

    def _get_model_fingerprints(self, spec: ClassSpec) -> dict[str, str]:
        """Return the content hash of the local files of the LightningModule `spec`, cached."""
        cache_key = _build_cache_key(spec)
        if cache_key not in self._fingerprint_cache:
            self._fingerprint_cache[cache_key] = spec.instantiate().compute_fingerprints()
        return self._fingerprint_cache[cache_key]


def _build_cache_key(spec: ClassSpec) -> str:
    # All DataFrames have the same string form, so each is identified by its `id`.
    return json.dumps(vars(spec), default=id)


def _format_arm_name(model_name: str, corpus_name: str) -> str:
    return model_name if corpus_name == NO_CORPUS else f"{model_name} + {corpus_name}"
