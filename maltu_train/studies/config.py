"""The schema of a study's config file, and its reader."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
)

from datamodules.corpora.sources import to_source_list
from maltu.errors import MaltuError, require
from maltu.files import read_yaml
from maltu_train.runs.config import RunConfig, find_config
from maltu_train.settings import Settings, flatten_settings
from maltu_train.studies.overrides import NAMED_SECTIONS, apply_override, parse_overrides

# The corpus name that stands for no adaptation.
NO_CORPUS = "none"
TFIDF_ARM_NAME = "TF-IDF"

_WRAP_IN_LIST = BeforeValidator(
    lambda value: value if type(value) in (list, tuple, range) else [value]
)
_DEDUPLICATE = AfterValidator(lambda values: list(dict.fromkeys(values)))

CountOrAll = PositiveInt | Literal["all"]
NameList = Annotated[list[str], _WRAP_IN_LIST, _DEDUPLICATE]
# Paths, corpus names and DataFrames. YAML parses a path of digits as an integer.
SourceList = Annotated[
    list[Any],
    BeforeValidator(lambda source: to_source_list(str(source) if type(source) is int else source)),
]
BudgetList = Annotated[list[CountOrAll], Field(min_length=1), _WRAP_IN_LIST, _DEDUPLICATE]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
SeedList = Annotated[list[Seed], Field(min_length=1), _WRAP_IN_LIST, _DEDUPLICATE]
FitSettings = Annotated[Settings, AfterValidator(flatten_settings)]


class StudyConfigSection(BaseModel):
    """A section of the config file, which rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class ColumnConfig(StudyConfigSection):
    """Where a file has its texts; the same as `fit`'s `--data.*` flags of these names."""

    text_column: str | None = None
    sheet: str | None = None
    header: bool | None = None


class LabelledDataConfig(ColumnConfig):
    """The `data` section: the arguments of `EmotionDataModule` that define the labelled splits."""

    train: SourceList
    validation: SourceList = []
    test: SourceList = []
    label_column: str | list[str] | None = None
    label_separator: str | None = None
    label_names: str | None = None
    label_map: str | Path | None = None
    label_bins: str | None = None
    blank_labels: Literal["skip", "keep"] | None = None
    validation_size: int | float | None = None
    test_size: int | float | None = None
    split_seed: int = 0
    skip_placeholders: bool | None = None
    group_column: str | None = None
    context_column: str | None = None


class StudyCorpusConfig(ColumnConfig):
    """An entry of `corpora`: unlabelled text to adapt encoders on.

    Attributes:
        source: Its files, corpus names or DataFrames; by default, the study's `source`.
        own_text: Put the labelled training texts first.
        select: Take the texts closest in style to the training texts, not random ones.
        settings: Flags of `fit` for the adaptation.
        configs: The adaptation's config files.
        tokens: Overrides the study's `tokens`.
        passes: Overrides the study's `passes`.
        compare_with: Other corpora to compare it with.
    """

    source: SourceList | None = None
    own_text: bool = False
    select: bool = False
    settings: FitSettings = {}
    configs: NameList = ["adapt.yaml"]
    tokens: CountOrAll | None = None
    passes: PositiveInt | None = None
    compare_with: NameList = []

    @property
    def is_size_matched(self) -> bool:
        """Whether it is cut to the same number of tokens as the other corpora.

        A corpus of only the training texts is not, since it would make the others too small.
        """
        return bool(self.source) and self.tokens is None and self.passes is None


class StudyModelConfig(StudyConfigSection):
    """An entry of `models`: a classifier to train.

    Attributes:
        configs: The classifier's config files.
        encoder: Overrides the encoder in `configs`.
        settings: Flags of `fit` for the classifier.
        adapt_settings: Flags of `fit` for its adaptations.
        corpora: The corpora to adapt it on, where `none` is no adaptation; by default, all.
        budgets: Overrides the study's `budgets`.
        blend: Also score its ensemble with TF-IDF.
        compare_with: Other models to compare it with.
    """

    configs: NameList = ["finetune.yaml"]
    encoder: str | Path | None = None
    settings: FitSettings = {}
    adapt_settings: FitSettings = {}
    corpora: NameList | None = None
    budgets: BudgetList | None = None
    blend: bool = False
    compare_with: NameList = []


class StudyConfig(StudyConfigSection):
    """A study's config file.

    Attributes:
        title: The report's heading.
        data: The labelled data.
        models: The classifiers, by name.
        corpora: The adaptation corpora, by name.
        source: The unlabelled text of each corpus that names none.
        budgets: The label budgets: numbers of labelled training rows.
        seeds: Each seeds one run of every classifier, and the subset of rows that it gets.
        least_steps: The minimum number of optimizer steps; a shorter run gets more epochs.
        tokens: The maximum number of tokens in a corpus.
        passes: The number of epochs of each adaptation.
        tokens_per_step: Sets each adaptation's batch size.
        settings: Flags of `fit` for every run.
    """

    title: str = "Study"
    data: LabelledDataConfig = Field(default={}, validate_default=True)
    models: dict[str, StudyModelConfig] = Field(min_length=1)
    corpora: dict[str, StudyCorpusConfig] = {}
    source: SourceList = []
    budgets: BudgetList = ["all"]
    seeds: SeedList = [1, 2, 3]
    least_steps: PositiveInt = 100
    tokens: CountOrAll = "all"
    passes: PositiveInt = 1
    tokens_per_step: PositiveInt = 1024
    settings: FitSettings = {}


def read_study_config(path: Path, arguments: Sequence[str], settings: Settings) -> StudyConfig:
    """Read and validate the study config at `path`.

    Args:
        path: The YAML file. Its `based_on` key names another study to inherit keys from.
        arguments: Command-line overrides, such as `--corpora.written.source wiki`.
        settings: Overrides from Python, as nested dicts. They are applied last.
    """
    tree = read_yaml(path)
    if "based_on" in tree:
        tree = read_yaml(find_config(str(tree.pop("based_on")))) | tree
    require(
        isinstance(tree.get("models"), dict),
        f"{path} is not a study, as it has no `models` by name; see studies/paper-a-laptop.yaml",
    )
    declared_names: set[str] = set()
    for section in NAMED_SECTIONS:
        if isinstance(tree.get(section), dict):
            declared_names.update(tree[section])

    for key_path, value in parse_overrides(arguments, settings):
        apply_override(tree, key_path, value)
    for section in NAMED_SECTIONS:
        entries = tree.get(section) or {}
        if isinstance(entries, dict):
            # An entry that is only a name has the defaults.
            tree[section] = {name: entry or {} for name, entry in entries.items()}
    try:
        config = StudyConfig.model_validate(tree)
    except ValidationError as error:
        raise MaltuError(f"{path}: {_format_validation_error(error)}") from None
    _resolve_references(config, declared_names)
    return config


def load_run_config(entry_name: str, config_files: list[str], settings: Settings) -> RunConfig:
    """Stack `settings` on `config_files`, prefixing any error with the model's or corpus's name.

    Planning calls this for each `entry_name`, so a mistyped setting fails before any run starts.
    """
    from maltu_train.runs.parser import load_config

    try:
        return load_config(config_files, settings)
    except MaltuError as error:
        raise MaltuError(f"{entry_name}: {error}") from error


def _format_validation_error(error: ValidationError) -> str:
    """Return one line on the first problem in `error`, which names its key."""
    problem = error.errors()[0]
    # Pydantic's location also names the member of a union that it tried.
    parts = [str(part) for part in problem["loc"]]
    key = ".".join(part for part in parts if not part.startswith("constrained-"))
    if problem["type"] == "extra_forbidden":
        return f"there is no setting {key}; a setting of `fit` goes under `settings`"
    if problem["type"] == "missing":
        return f"{key} is missing; give it there, or as --{key}"
    return f"{key}: {problem['msg'].lower()}, not {problem['input']!r}"


def _resolve_references(config: StudyConfig, declared_names: set[str]) -> None:
    """Check the model and corpus names that `config` refers to, and give each corpus a source.

    A reference to an entry that the file declared but an override removed is dropped.
    """

    def filter_names(names: list[str], valid_names: list[str], key: str) -> list[str]:
        for name in names:
            require(
                name in valid_names or name in declared_names,
                f"{key} names {name!r}, not one of: {', '.join(valid_names)}",
            )
        return [name for name in names if name in valid_names]

    require(
        TFIDF_ARM_NAME not in config.models,
        f"{TFIDF_ARM_NAME} is always run; give the model another name",
    )
    require(NO_CORPUS not in config.corpora, f"the corpus name {NO_CORPUS} means no adaptation")
    model_names, corpus_names = list(config.models), [NO_CORPUS, *config.corpora]
    for name, model in config.models.items():
        key = f"models.{name}"
        model.compare_with = filter_names(model.compare_with, model_names, f"{key}.compare_with")
        if model.corpora is not None:
            model.corpora = filter_names(model.corpora, corpus_names, f"{key}.corpora")
    for name, corpus in config.corpora.items():
        key = f"corpora.{name}"
        corpus.compare_with = filter_names(corpus.compare_with, corpus_names, f"{key}.compare_with")
        if corpus.source is None:
            corpus.source = config.source
        require(
            corpus.source or corpus.own_text,
            f"{name} has no text; give --{key}.source, or --source for them all",
        )
