"""Keeps the defaults of format versions 1 to 3 for the runs, sweeps and studies that had them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from maltu.files import read_json
from maltu_train.migrations.reading import list_related_runs
from maltu_train.settings import Settings, flatten_settings

LAST_LEGACY_DEFAULTS_VERSION = 3
# Adaptation started from this encoder, and every encoder was fine-tuned at this learning rate.
LEGACY_DEFAULTS = {
    "model.encoder": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "model.learning_rate": 1e-4,
}


def uses_legacy_defaults(run_directory: Path) -> bool:
    """Return whether the run in `run_directory` or a related one predates the current defaults."""
    return bool(_read_legacy_flags(list_related_runs(run_directory)))


def migrate_run_defaults(config: Any, run_directory: Path | None) -> Any:
    """Return the `RunConfig` with the legacy defaults of `run_directory` or a related run."""
    return _restore_defaults(config, list_related_runs(run_directory) if run_directory else [])


def migrate_study_defaults(config: Any, study_directory: Path) -> Any:
    """Return the `RunConfig` with the legacy defaults that any run in `study_directory` has."""
    return _restore_defaults(config, study_directory.glob("cells/*/run"))


def _restore_defaults(config: Any, run_directories: Iterable[Path]) -> Any:
    """Give each unset flag of `config` its legacy default, if one of the runs started with it."""
    flags, defaults = config.to_flags(), config.get_defaults()
    overrides = {
        flag: value
        for stored_flags in _read_legacy_flags(run_directories)
        if stored_flags.get("model") == flags["model"]
        for flag, value in LEGACY_DEFAULTS.items()
        if flag in config.unset_flags and flags[flag] == defaults.get(flag)
        if stored_flags.get(flag) == value
    }
    return config.with_overrides(overrides) if overrides else config


def _read_legacy_flags(run_directories: Iterable[Path]) -> list[Settings]:
    """Return the flags of each of `run_directories` that predates the current defaults."""
    legacy_flags = []
    for run_directory in run_directories:
        # A damaged `run.json` is reported by `RunDirectory.check_compatible`.
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            record = read_json(run_directory / "run.json")
            if record["format_version"] <= LAST_LEGACY_DEFAULTS_VERSION:
                legacy_flags.append(flatten_settings(record["settings"]))
    return legacy_flags
