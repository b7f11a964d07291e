"""Opens the runs, checkpoints, studies and sweeps that earlier releases stored.

No other training code knows an earlier format. Format version 1 is that of Maltu 0.2.0 and 0.3.0,
and version 2 that of 0.4.0. Version 3 stores the same files, but its data is read by newer rules.
So does version 4, whose defaults for the encoder and the learning rate are newer.
Earlier model directories are handled by `maltu.models.migrations`.
"""

from maltu_train.migrations.checkpoints import migrate_checkpoint
from maltu_train.migrations.defaults import (
    LEGACY_DEFAULTS,
    migrate_run_defaults,
    migrate_study_defaults,
    uses_legacy_defaults,
)
from maltu_train.migrations.reading import (
    migrate_leakage_check,
    migrate_read_options,
    uses_legacy_reading,
)
from maltu_train.migrations.runs import (
    load_logits,
    migrate_data_module,
    migrate_fold_metrics,
    migrate_lightning_module,
    migrate_run_config,
    migrate_settings,
    read_legacy_auto_plan,
)
from maltu_train.migrations.splits import find_legacy_split_run
from maltu_train.migrations.studies import (
    load_legacy_study_data,
    migrate_study,
    migrate_sweep_record,
)

__all__ = [
    "LEGACY_DEFAULTS",
    "find_legacy_split_run",
    "load_legacy_study_data",
    "load_logits",
    "migrate_checkpoint",
    "migrate_data_module",
    "migrate_fold_metrics",
    "migrate_leakage_check",
    "migrate_lightning_module",
    "migrate_read_options",
    "migrate_run_config",
    "migrate_run_defaults",
    "migrate_settings",
    "migrate_study",
    "migrate_study_defaults",
    "migrate_sweep_record",
    "read_legacy_auto_plan",
    "uses_legacy_defaults",
    "uses_legacy_reading",
]
