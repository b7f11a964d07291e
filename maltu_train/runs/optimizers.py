"""Applies `--optimizer` and `--lr_scheduler` to a run's module."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.cli import LightningArgumentParser, instantiate_class
from torch.optim import Optimizer, SparseAdam
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau

from lightning_modules.base import TextModule
from lightning_modules.setup.monitored_metrics import check_monitored_metric
from maltu.errors import MaltuError, require
from maltu_train.runs.config import RunConfig
from maltu_train.runs.directory import RunDirectory
from maltu_train.runs.identity import RunIdentity
from maltu_train.settings import OPTIMIZATION_SECTIONS, Settings, get_learning_rate_flag

logger = logging.getLogger("maltu")

SCHEDULE_FLAGS = ("model.warmup", "model.schedule")
RATE_FLAG = "model.learning_rate"
LEARNING_RATE_FLAGS = (RATE_FLAG, "model.layer_decay", "model.vector_rate_factor")


def override_optimizers(module: TextModule, trainer: Trainer, config: RunConfig) -> None:
    """Replace `module.configure_optimizers` as LightningCLI does, if `config` asks for it.

    LightningCLI's own replacement needs the parameters at once, before the network is built.
    """
    _check_checkpoint_optimizer(config)
    if not (config.optimizer or config.lr_scheduler):
        return
    require(
        not (config.optimizer and issubclass(config.optimizer.cls, SparseAdam)),
        "--optimizer SparseAdam needs sparse gradients, but the network's are dense; use Adam",
    )
    flags, defaults = config.resolve_learning_rate().to_flags(), config.get_defaults()
    # A fine-tuning run's default rate depends on its encoder.
    default_config = config.with_overrides({RATE_FLAG: defaults[RATE_FLAG]})
    defaults[RATE_FLAG] = default_config.resolve_learning_rate().to_flags()[RATE_FLAG]
    unused_flags = [
        f"--{flag}" for flag in _list_replaced_flags(flags) if flags.get(flag) != defaults.get(flag)
    ]
    if unused_flags:
        section = "optimizer" if config.optimizer else "lr_scheduler"
        logger.warning("--%s replaces %s.", section, ", ".join(unused_flags))
    module.learning_rate_flag = get_learning_rate_flag(flags)
    module.configure_optimizers = partial(  # type: ignore[method-assign]
        _configure_optimizers, module, module.configure_optimizers, config
    )
    trainer.callbacks.append(PlateauStepper())  # type: ignore[attr-defined]


def _list_replaced_flags(flags: Settings) -> list[str]:
    """Return the module's flags that the optimiser or the scheduler in `flags` makes unused."""
    replaced_flags: list[str] = []
    # `OneCycleLR` and `CyclicLR` set each group's learning rate themselves.
    if "optimizer" in flags or "lr_scheduler.max_lr" in flags:
        replaced_flags += LEARNING_RATE_FLAGS
        # A factor of 0 still freezes the vectors.
        if flags.get("model.vector_rate_factor") == 0:
            replaced_flags.remove("model.vector_rate_factor")
    if "optimizer" in flags:
        replaced_flags.append("model.weight_decay")
    return [*replaced_flags, *SCHEDULE_FLAGS]


def _check_checkpoint_optimizer(config: RunConfig) -> None:
    """Require that the run of `config.ckpt_path` has the same optimiser and scheduler settings."""
    run = RunDirectory.from_checkpoint(config.ckpt_path)
    if run is None:
        return

    def select_sections(settings: dict[str, Any]) -> RunIdentity:
        return RunIdentity({name: settings.get(name) for name in OPTIMIZATION_SECTIONS}, {})

    requested, stored = select_sections(config.serialize()), select_sections(run.read_settings())
    differences = "; ".join(requested.list_differences(stored))
    require(
        not differences,
        f"--ckpt_path restores its own optimiser and scheduler, but {differences}; to start from "
        "the weights alone, use --model.encoder RUN/model",
    )


def _configure_optimizers(
    module: TextModule, configure_default: Callable[[], Any], config: RunConfig
) -> Any:
    """Return the optimiser and the scheduler of `config`, in the format of Lightning's hook."""
    if config.optimizer:
        optimizer = _instantiate_section(config, "optimizer", [*module.trained_weights().values()])
    else:
        optimizer = _extract_optimizer(configure_default())
    if not config.lr_scheduler:
        return optimizer
    scheduler = _instantiate_section(config, "lr_scheduler", optimizer)
    scheduler_config = {"scheduler": scheduler, "interval": "epoch"}
    if isinstance(scheduler, OneCycleLR):
        # torch would raise only once the scheduler runs out, when the run could never finish.
        epoch_count = module.trainer.max_epochs or 0
        require(
            scheduler.total_steps >= epoch_count,
            f"OneCycleLR steps once per epoch, so its total_steps of {scheduler.total_steps} must "
            f"be at least the run's {epoch_count} epochs",
        )
    if isinstance(scheduler, ReduceLROnPlateau):
        # Only LightningCLI's subclass has a `monitor`.
        default_monitor = "validation_loss" if scheduler.mode == "min" else "validation_macro_f1"
        monitor = vars(scheduler).setdefault("monitor", default_monitor)
        check_monitored_metric(module.trainer, scheduler)
        # The frequency leaves the stepping to `PlateauStepper`.
        scheduler_config |= {"monitor": monitor, "frequency": sys.maxsize}
    return {"optimizer": optimizer, "lr_scheduler": scheduler_config}


def _extract_optimizer(configuration: Any) -> Optimizer:
    """Return the optimiser in a result of `configure_optimizers`, at its peak learning rates."""
    while not isinstance(configuration, Optimizer):
        configuration = configuration["optimizer" if isinstance(configuration, dict) else 0]
    for group in configuration.param_groups:
        group["lr"] = group.pop("initial_lr", group["lr"])
    return configuration


def _instantiate_section(config: RunConfig, section: str, first_argument: Any) -> Any:
    """Instantiate the class of `section`, which is `optimizer` or `lr_scheduler`."""
    spec = getattr(config, section)
    # Parsing restores the tuples and functions that a config holds as lists and import paths.
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_optimizer_args()
    parser.add_lr_scheduler_args()
    parsed = parser.parse_object({section: config.serialize()[section]})[section]
    try:
        return instantiate_class(first_argument, parsed.as_dict())
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise MaltuError(f"--{section} {spec.class_path}: {error}") from error


class PlateauStepper(Callback):
    """Steps a `ReduceLROnPlateau` scheduler at the end of each epoch that had a validation.

    Lightning skips that step in the epoch that a run resumes in, and fails in an epoch that had no
    validation.
    """

    def __init__(self) -> None:
        # The monitored value at the last validation, until the scheduler has consumed it.
        self.pending_value: float | None = None

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        """Record the monitored value."""
        for config in trainer.lr_scheduler_configs:
            if config.reduce_on_plateau and not trainer.sanity_checking:
                value = trainer.callback_metrics.get(str(config.monitor))
                if value is None:
                    raise MaltuError(f"ReduceLROnPlateau monitors {config.monitor!r}, never logged")
                # Each rank has its own training loss.
                self.pending_value = trainer.strategy.broadcast(float(value))

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        """Step the scheduler with the recorded value, if there is one."""
        value, self.pending_value = self.pending_value, None
        for config in trainer.lr_scheduler_configs:
            if config.reduce_on_plateau and value is not None:
                module.lr_scheduler_step(config.scheduler, value)

    def state_dict(self) -> dict[str, Any]:
        return {"pending_value": self.pending_value}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.pending_value = state_dict["pending_value"]
