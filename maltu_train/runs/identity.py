"""Decides whether two runs are the same run, for `fit`, `auto`, studies and sweeps."""

import hashlib
import json
from dataclasses import dataclass, field

from maltu_train.settings import CLASS_SECTIONS, Settings, flatten_settings

# These affect where a run is stored, what it logs or how fast it runs, but not what it learns.
NON_IDENTIFYING_FLAGS = {
    "output_dir",
    "ckpt_path",
    "checkpoint_minutes",
    "wandb",
    "wandb_project",
    "wandb_upload",
    "data.num_workers",
    "data.predict",
    # Their only effect is on the rows, which count by their content.
    "data.blank_labels",
    "data.context_column",
    "data.label_bins",
    "data.skip_placeholders",
    "model.gpu_step",
    "model.gradient_checkpointing",
    "trainer.default_root_dir",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.profiler",
}
# A run stores these only if they are set, so that runs without them keep their earlier keys.
OPTIONAL_FLAGS = ("optimizer", "lr_scheduler", "fold_ensemble")
# At these values a flag is left out of the key, for the same reason.
NEUTRAL_VALUES = {
    "model.focal_gamma": 0,
    "model.label_smoothing": 0,
    "model.layer_decay": 1,
    "model.lora_rank": 0,
    "model.schedule": "linear",
}


@dataclass(frozen=True)
class RunIdentity:
    """What determines a run's result.

    Attributes:
        settings: The run's settings.
        inputs: The content hash of each input, by the flag that names it.
        defaults: The value to assume for a flag that did not exist when an earlier run started.
    """

    settings: Settings
    inputs: dict[str, str]
    defaults: Settings = field(default_factory=dict)

    @property
    def identifying_flags(self) -> Settings:
        """The flags that affect the result. Inputs count by content, so their paths may change."""
        ignored_flags = NON_IDENTIFYING_FLAGS | self.inputs.keys()
        flags = flatten_settings(self.settings)
        return {flag: value for flag, value in flags.items() if flag not in ignored_flags}

    @property
    def key(self) -> str:
        """A short hash of the identifying flags and the inputs."""
        flags = {
            flag: value
            for flag, value in self.identifying_flags.items()
            if (flag, value) not in NEUTRAL_VALUES.items()
        }
        serialized = json.dumps([flags, self.inputs], sort_keys=True)
        return hashlib.sha256(serialized.encode()).hexdigest()[:12]

    def list_differences(self, earlier: "RunIdentity") -> list[str]:
        """Describe each flag that differs from `earlier` or, if none does, each changed input."""
        old_flags = self.defaults | flatten_settings(earlier.settings)
        new_flags = dict.fromkeys(OPTIONAL_FLAGS) | self.identifying_flags
        # The command line gives `--trainer.devices 1` as a string, and Python as an integer.
        changed_flags = [
            flag
            for flag, value in new_flags.items()
            if old_flags.get(flag) != value and str(old_flags.get(flag)) != str(value)
        ]
        # Another class has other arguments, and listing them would obscure the real difference.
        changed_classes = [flag for flag in changed_flags if flag in CLASS_SECTIONS]
        if changed_flags:
            return [
                f"{flag} was {old_flags.get(flag)}, now {new_flags[flag]}"
                for flag in changed_classes or changed_flags
            ]
        return [
            f"the content of {flag} has changed"
            for flag, content_hash in self.inputs.items()
            if earlier.inputs.get(flag) != content_hash
        ]
