"""The stages of `auto`: their definitions in `configs/auto.yaml`, and a plan made from them."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, ClassVar

from maltu.extras import Extra
from maltu.files import packaged_configs, read_yaml
from maltu_train.automl.parallel import count_rounds
from maltu_train.settings import Settings

ENCODER_FLAG = "model.encoder"


class StageKind(StrEnum):
    """What a stage trains. The values are stored in `auto.yaml` and in a run's `config.yaml`."""

    # A `fit` run: a fine-tuned encoder or a word-vector network.
    LIGHTNING_RUN = "fit"
    # A logistic regression on a frozen encoder.
    LINEAR_PROBE = "frozen"
    # An auxiliary classifier, fitted to public labels, for the linear probes planned before it.
    AUXILIARY = "start"
    # A faster model that is distilled from the ensemble.
    STUDENT = "student"
    # Any `CalibratableEstimator`, named by `class_path`.
    ESTIMATOR = "estimator"


@dataclass(kw_only=True)
class Stage:
    """One step of a plan. Each `StageKind` has a subclass, which adds its parameters.

    A field with a `key` in its metadata is stored under that key in the stage's `settings`.

    Attributes:
        name: Its name in the log and the report, and that of the ensemble member that it trains.
        seconds: Its estimated wall time without folds.
        one_time_seconds: The part of `seconds` that folds do not repeat, mostly feature extraction.
    """

    kind: ClassVar[StageKind]

    name: str
    seconds: float = 0.0
    one_time_seconds: float = 0.0

    @staticmethod
    def from_dict(values: dict[str, Any]) -> "Stage":
        """Create a stage from `values`, an entry of `plan` in a run's `config.yaml`."""
        stage_class = STAGE_CLASSES[StageKind(values["kind"])]
        return stage_class(
            name=values["name"],
            seconds=values["seconds"],
            one_time_seconds=values["reading"],
            **stage_class.parse_parameters(values),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the stage as an entry of `plan` in a run's `config.yaml`."""
        settings = {key: getattr(self, name) for name, key in self._get_setting_keys().items()}
        return {
            "name": self.name,
            "configs": [],
            "settings": {key: value for key, value in settings.items() if value is not None},
            "seconds": self.seconds,
            "adapt": {},
            "kind": self.kind.value,
            "reading": self.one_time_seconds,
        }

    @classmethod
    def parse_parameters(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Return the constructor arguments that this subclass adds, from the stored `values`."""
        settings = values["settings"]
        keys = cls._get_setting_keys()
        return {name: settings[key] for name, key in keys.items() if key in settings}

    @classmethod
    def _get_setting_keys(cls) -> dict[str, str]:
        """Return the stored key of each field that has one, by field name."""
        return {entry.name: entry.metadata["key"] for entry in fields(cls) if entry.metadata}

    def override_encoder(self, encoder: str | None) -> None:
        """Use the user's `encoder`, if there is one, wherever the stage has an encoder."""

    def estimate_total_seconds(self, fold_count: int) -> float:
        """Return its estimated wall time when it is repeated in `fold_count` folds."""
        if self.kind is StageKind.STUDENT or not fold_count:
            return self.seconds
        # Lightning runs are shared out among the GPUs.
        is_parallel = self.kind is StageKind.LIGHTNING_RUN
        repeat_count = count_rounds(fold_count) if is_parallel else fold_count
        return self.seconds + repeat_count * (self.seconds - self.one_time_seconds)


@dataclass(kw_only=True)
class LightningRunStage(Stage):
    """A `fit` run. Its flags are a mapping, which the parser of `fit` validates.

    Attributes:
        config_names: The shipped configs of the run.
        flags: The flags that override those configs.
        adaptation_flags: The flags of an adaptation that precedes the run, if any.
    """

    kind = StageKind.LIGHTNING_RUN

    config_names: list[str]
    flags: Settings
    adaptation_flags: Settings

    @classmethod
    def parse_parameters(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Return the configs and copies of the flags in the stored `values`."""
        return {
            "config_names": values["configs"],
            "flags": dict(values["settings"]),
            "adaptation_flags": dict(values["adapt"]),
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the stage as an entry of `plan`, with its configs and flags."""
        return super().to_dict() | {
            "configs": self.config_names,
            "settings": self.flags,
            "adapt": self.adaptation_flags,
        }

    @property
    def encoder(self) -> str | None:
        """The hub name or directory of its encoder; None for a word-vector network."""
        return self.flags.get(ENCODER_FLAG)

    def override_encoder(self, encoder: str | None) -> None:
        """Use the user's `encoder`, if there is one, in the run and in its adaptation."""
        for flags in (self.flags, self.adaptation_flags):
            if encoder and ENCODER_FLAG in flags:
                flags[ENCODER_FLAG] = encoder

    def set_time_budget(self, minutes: float) -> None:
        """Limit the run to `minutes`."""
        self.flags["minutes"] = minutes


@dataclass(kw_only=True)
class FrozenEncoderStage(Stage):
    """The base class of the stages that fit a linear probe.

    Attributes:
        encoder: The hub name or directory of its encoder; None until the user's is set.
        layers: The first and last layer that the probe averages, unless it takes the default.
        prior_weight: Its expected weight in the ensemble, relative to those of the other members.
    """

    encoder: str | None = field(default=None, metadata={"key": ENCODER_FLAG})
    layers: list[int] | None = field(default=None, metadata={"key": "layers"})
    prior_weight: float = field(default=1.0, metadata={"key": "share"})

    def override_encoder(self, encoder: str | None) -> None:
        """Use the user's `encoder`, if there is one."""
        self.encoder = encoder or self.encoder


@dataclass(kw_only=True)
class RowLimitedStage(Stage):
    """The base class of the stages that use as many rows as the time budget allows.

    Attributes:
        min_row_count: The stage is skipped unless there is time for this many rows.
        max_row_count: The limit on `row_count`.
        row_count: The number of rows that the plan gives it.
    """

    min_row_count: int = field(metadata={"key": "fewest"})
    max_row_count: int = field(metadata={"key": "most"})
    row_count: int = field(default=0, metadata={"key": "rows"})


@dataclass(kw_only=True)
class LinearProbeStage(FrozenEncoderStage):
    """A linear probe that is fitted to the user's labels."""

    kind = StageKind.LINEAR_PROBE


@dataclass(kw_only=True)
class AuxiliaryStage(RowLimitedStage):
    """An auxiliary classifier for the linear probes, fitted to the corpora in `sources`.

    Attributes:
        sources: The corpora. A probe with no shipped head encodes `row_count` of their rows.
        use_shipped_heads: Whether a probe takes the shipped head for its encoder, if there is one.
    """

    kind = StageKind.AUXILIARY

    sources: list[str] = field(metadata={"key": "sources"})
    use_shipped_heads: bool | None = field(default=None, metadata={"key": "shipped"})


@dataclass(kw_only=True)
class StudentStage(FrozenEncoderStage, RowLimitedStage):
    """TF-IDF and a linear probe that are fitted to the ensemble's pseudo-labels."""

    kind = StageKind.STUDENT


@dataclass(kw_only=True)
class EstimatorStage(Stage):
    """Any `CalibratableEstimator`.

    Attributes:
        class_path: The import path of its class.
        init_args: The keyword arguments of that class.
        prior_weight: Its expected weight in the ensemble, relative to those of the other members.
        seconds_per_character: The time of one fit; None for that of TF-IDF.
    """

    kind = StageKind.ESTIMATOR

    class_path: str = field(metadata={"key": "class_path"})
    init_args: dict[str, Any] = field(default_factory=dict, metadata={"key": "init_args"})
    prior_weight: float = field(default=1.0, metadata={"key": "share"})
    seconds_per_character: float | None = field(
        default=None, metadata={"key": "seconds_per_character"}
    )


STAGE_CLASSES: dict[StageKind, type[Stage]] = {
    StageKind.LIGHTNING_RUN: LightningRunStage,
    StageKind.LINEAR_PROBE: LinearProbeStage,
    StageKind.AUXILIARY: AuxiliaryStage,
    StageKind.STUDENT: StudentStage,
    StageKind.ESTIMATOR: EstimatorStage,
}


@dataclass(frozen=True)
class StagePlan:
    """The `stages` of a run in order, and the number of folds that were added by default."""

    stages: list[Stage]
    added_folds: int = 0

    def get_stages[StageT: Stage](self, *classes: type[StageT]) -> list[StageT]:
        """Return the stages that are instances of one of `classes`, in order."""
        return [stage for stage in self.stages if isinstance(stage, classes)]

    def describe(self, fold_count: int) -> str:
        """List the stages with their estimated times over `fold_count` folds, for the log."""
        return ", ".join(
            f"{stage.name} ({stage.estimate_total_seconds(fold_count) / 60:.1f} min)"
            for stage in self.stages
        )


@dataclass(frozen=True)
class StageDefinition:
    """An entry of `stages` in `auto.yaml`, whose comments describe these keys."""

    name: str
    kind: StageKind = StageKind.LIGHTNING_RUN
    when: list[str] = field(default_factory=list)
    unless: list[str] = field(default_factory=list)
    configs: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)
    extra: Extra | None = None
    required: bool = False
    adapt_first: bool = False

    def is_applicable(self, conditions: set[str]) -> bool:
        """Whether `conditions` include all of `when`, none of `unless`, and not its own name."""
        return conditions.issuperset(self.when) and conditions.isdisjoint([self.name, *self.unless])

    def create_stage(self) -> Stage:
        """Return a stage with a copy of the settings, and no time estimate yet."""
        values = {
            "configs": self.configs or ["finetune.yaml"],
            "settings": self.settings,
            "adapt": {},
        }
        stage_class = STAGE_CLASSES[self.kind]
        return stage_class(name=self.name, **stage_class.parse_parameters(values))


@dataclass(frozen=True)
class StageCatalogue:
    """The content of `auto.yaml`, whose comments describe these keys."""

    stages: list[StageDefinition]
    some_rows: int
    many_rows: int
    large_gpu: float
    bundled_start: str

    @classmethod
    def load(cls) -> "StageCatalogue":
        """Read the shipped `auto.yaml`. A local file of that name is ignored."""
        values = read_yaml(packaged_configs() / "auto.yaml")
        stages = [
            StageDefinition(**entry | {"kind": StageKind(entry.get("kind", "fit"))})
            for entry in values.pop("stages")
        ]
        return cls(stages, **values)
