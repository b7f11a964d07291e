"""`RunConfig`, which describes a run for `fit`, `auto`, studies and sweeps."""

import inspect
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from maltu.errors import MaltuError
from maltu.files import packaged_configs
from maltu.tables.in_memory import InMemoryTable
from maltu_train.runs.identity import OPTIONAL_FLAGS
from maltu_train.settings import CLASS_SECTIONS, Settings, flatten_settings

WandbUpload = Literal["report", "model"]


@dataclass(frozen=True)
class ClassSpec:
    """The import path and constructor arguments of a module, an optimiser or a scheduler."""

    class_path: str
    init_args: Settings

    @property
    def cls(self) -> Any:
        """The class that `class_path` names."""
        return resolve_name(self.class_path)

    def instantiate(self) -> Any:
        """Return a new instance of the class, constructed with `init_args`."""
        return self.cls(**self.init_args)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Settings of the run itself.

    Args:
        output_dir: The run's directory; by default, one under runs/.
        ckpt_path: A checkpoint to start from or to score: a path, best or last.
        minutes: Train for about this long; a short benchmark sets the number of steps.
        least_steps: Multiply the epochs until the run has at least this many optimizer steps.
        checkpoint_minutes: The time between checkpoints.
        fold_ensemble: With --data.folds, keep the folds' models as one ensemble.
        wandb: Log to Weights & Biases.
        wandb_project: The W&B project; by default, maltu.
        wandb_upload: Also upload the report, which quotes texts, or the model: [report,model].
    """

    output_dir: str | None = None
    ckpt_path: str | None = None
    minutes: float | None = None
    least_steps: int | None = None
    checkpoint_minutes: float = 10.0
    fold_ensemble: bool = False
    wandb: bool = False
    wandb_project: str | None = None
    wandb_upload: list[WandbUpload] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class RunConfig(RunOptions):
    """Every setting of a run, validated and with defaults filled in by `parser.load_config`."""

    model: ClassSpec
    data: ClassSpec
    trainer: Settings
    seed_everything: int
    optimizer: ClassSpec | None = None
    lr_scheduler: ClassSpec | None = None
    # The flags that no config file, argument or keyword gave. This is not itself a setting.
    unset_flags: frozenset[str] = field(default=frozenset(), compare=False)

    @classmethod
    def from_flags(cls, flags: Settings, unset_flags: frozenset[str] = frozenset()) -> "RunConfig":
        """Build a config from `flags`, a flat mapping with keys such as `model.encoder`."""

        def select_section(section: str) -> Settings:
            prefix = f"{section}."
            return {
                flag.removeprefix(prefix): value
                for flag, value in flags.items()
                if flag.startswith(prefix)
            }

        field_names = {config_field.name for config_field in fields(cls)}
        arguments = {name: value for name, value in flags.items() if name in field_names}
        for section in filter(flags.get, CLASS_SECTIONS):
            arguments[section] = ClassSpec(flags[section], select_section(section))
        return cls(**arguments, trainer=select_section("trainer"), unset_flags=unset_flags)

    @property
    def is_fold(self) -> bool:
        """Whether this run trains one fold of another run's cross-validation."""
        return self.data.init_args.get("fold") is not None

    @property
    def fold_count(self) -> int:
        """The number of cross-validation folds that this run trains before its own model."""
        return 0 if self.is_fold else self.data.init_args.get("folds") or 0

    def to_nested_settings(self) -> Settings:
        """Return the settings nested as in a config file, with frames and objects unchanged."""
        return {
            name: vars(value) if isinstance(value, ClassSpec) else value
            for name, value in vars(self).items()
            if name != "unset_flags" and (value or name not in OPTIONAL_FLAGS)
        }

    def to_flags(self) -> Settings:
        """Return the settings as a flat mapping by flag name."""
        return flatten_settings(self.to_nested_settings())

    def with_overrides(self, settings: Settings) -> "RunConfig":
        """Return a copy with the values in `settings`, whose names and types are not validated."""
        return self.from_flags(self.to_flags() | flatten_settings(settings), self.unset_flags)

    def resolve_learning_rate(self) -> "RunConfig":
        """Return a config in which a `model.learning_rate` of None is the module's own choice."""
        if self.model.init_args.get("learning_rate", 0) is not None:
            return self
        return self.with_overrides({"model.learning_rate": self.model.instantiate().learning_rate})

    def serialize(self) -> Settings:
        """Return the nested settings as JSON-compatible values, without `ckpt_path`."""
        settings = replace(self, ckpt_path=None).to_nested_settings()
        if self.least_steps is None:
            # A run stores, and is identified by, the epochs that it resolves to.
            del settings["least_steps"]
        return serialize_value(settings)

    def get_defaults(self) -> Settings:
        """Return the constructor defaults of the model, the data and the Trainer, by flag name."""
        from lightning import Trainer

        classes = {"model": self.model.cls, "data": self.data.cls, "trainer": Trainer}
        defaults = {}
        for section, cls in classes.items():
            for base in reversed(cls.__mro__):
                for name, parameter in inspect.signature(base.__init__).parameters.items():
                    defaults[f"{section}.{name}"] = serialize_value(parameter.default)
        return defaults


def serialize_value(value: Any) -> Any:
    """Convert `value` recursively to JSON-compatible types.

    An arbitrary object becomes a string of its class name and its scalar constructor arguments,
    such as `<EarlyStopping patience=3>`.
    """
    if isinstance(value, dict):
        return {name: serialize_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_value(item) for item in value]
    if isinstance(value, Path | InMemoryTable):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    from lightning_modules.setup.weight_averaging import get_private_arguments

    parts, private_arguments = [type(value).__name__], get_private_arguments(value)
    for name in inspect.signature(type(value).__init__).parameters:
        argument = getattr(value, name, private_arguments.get(name))
        if isinstance(argument, str | int | float):
            parts.append(f"{name}={argument}")
    return f"<{' '.join(parts)}>"


def find_config(name: str | Path) -> Path:
    """Return the local file `name` if it exists, and otherwise the shipped config of that name."""
    local_path, shipped_directory = Path(name).expanduser(), packaged_configs()
    candidates = (
        local_path,
        shipped_directory / local_path,
        shipped_directory / str(name).removeprefix("configs/"),
    )
    for path in candidates:
        if path.is_file():
            return path
    names = ", ".join(sorted(path.name for path in shipped_directory.glob("*.yaml")))
    raise MaltuError(f"there is no config {str(name)!r}, here or among the shipped ones ({names})")
