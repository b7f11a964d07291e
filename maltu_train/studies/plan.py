"""The plan of a study: its runs, and the rows of its report. It is stored as `study.json`."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field, InstanceOf

from maltu.reports.translation import restore_message, translate_message
from maltu_train.runs.config import RunConfig

# The key in `study.json` of each field that is stored under another name. The stored format calls
# a study run a "cell".
STORED_KEYS = {
    "runs": "cells",
    "run_keys": "cells",
    "run_key": "cell",
    "dependency_key": "after",
    "comparison_arms": "against",
    "base_arm": "plain",
    "split_files": "splits",
    "row_counts": "rows",
}


class StudyRunKind(StrEnum):
    """What a study run does. Each value is stored, and starts the name of the run's directory."""

    ADAPTATION = "adapt"
    CLASSIFIER = "classify"
    # A finished classifier run combined with TF-IDF.
    ENSEMBLE = "blend"
    TFIDF = "floor"


class StudyRecord(BaseModel):
    """A part of `study.json`. Fields are read and written under their `STORED_KEYS`."""

    model_config = ConfigDict(
        alias_generator=lambda name: STORED_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )


class StudyRun(StudyRecord):
    """One job of a study.

    Attributes:
        key: The name of its directory, which follows from its settings and inputs.
        kind: What it trains.
        name: How logs and the report refer to it.
        files: The file of each of its splits, by flag, relative to the study's directory.
        dependency_key: The run that must finish first: the adaptation that a classifier starts
            from, or an ensemble's classifier.
        config: The config of a run that trains a network. It is stored by that run, not here.
    """

    key: str
    kind: StudyRunKind
    name: str = ""
    files: dict[str, str]
    dependency_key: str | None = None
    config: InstanceOf[RunConfig] | None = Field(default=None, exclude=True)


class StudyArm(StudyRecord):
    """One experimental condition, and one row of the report.

    Attributes:
        name: The model's name, with its corpus and `blend` if it has them.
        description: The encoder or the architecture.
        comparison_arms: The names of the arms that it is compared with, if the study has them.
        base_arm: The same model without adaptation or ensembling; None if this is that arm.
        run_keys: For each label budget in rows, the key of each seed's run.
    """

    name: str
    description: str
    comparison_arms: list[str] = []
    base_arm: str | None = None
    run_keys: dict[int, list[str]] = {}


class CorpusSummary(StudyRecord):
    """The size of the corpus that one model is adapted on.

    Attributes:
        model: The model's name in the study's config.
        run_key: The key of the adaptation run.
        corpus: The corpus's name in the study's config.
        matched: Whether it is cut to the same number of tokens as the model's other corpora.
        texts: The number of training texts.
        tokens: The number of training tokens.
        passes: The number of epochs.
        steps: The planned number of optimizer steps.
        removed: The number of texts dropped from the source, by reason.
    """

    model: str
    run_key: str
    corpus: str
    matched: bool
    texts: int
    tokens: int
    passes: int
    steps: int
    removed: dict[str, int]


class StudyPlan(StudyRecord):
    """Everything that the runner and the report need to know of a study.

    Attributes:
        title: The report's heading.
        labels: The label names, in the order of their indices.
        seeds: The seeds, in the order of each arm's `run_keys`.
        split_files: The file of each labelled split, relative to the study's directory.
        test_groups_file: The file of each test row's group, if the data has a group column.
        row_counts: The number of rows in each labelled split.
        notes: Remarks on the data and the budgets, for the report.
        korean: The Korean for the notes, the arms' descriptions and the reasons in `removed`.
        corpora: A summary of each adaptation.
        arms: The rows of the report.
        runs: All runs by key, in execution order.
    """

    title: str
    labels: list[str]
    seeds: list[int]
    split_files: dict[str, str]
    test_groups_file: str | None = None
    row_counts: dict[str, int]
    notes: list[str] = []
    korean: dict[str, str] = {}
    corpora: list[CorpusSummary] = []
    arms: list[StudyArm] = []
    runs: dict[str, StudyRun] = {}

    def translate_message(self, english: str) -> str:
        """Return one of the plan's messages in the active language."""
        return translate_message(restore_message(english, self.korean))

    def get_dependency(self, run: StudyRun) -> StudyRun | None:
        """Return the run that must finish before `run` starts, if there is one."""
        return self.runs[run.dependency_key] if run.dependency_key else None
