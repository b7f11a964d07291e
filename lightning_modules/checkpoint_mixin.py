"""The state of a LightningModule in checkpoints and in model directories."""

import os
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_modules import serialization
from lightning_modules.checkpoint_io import verify_checkpoint_file
from lightning_modules.optim.mixin import OptimizerMixin
from maltu.errors import Flag, Message, require
from maltu.models.card import write_model_card
from maltu.training_text_filter import TrainingTextFilter


class CheckpointMixin(OptimizerMixin):
    """Saves the network of a `TextModule`, and rebuilds it from a checkpoint without the data."""

    network: nn.Module
    tokenizer: Any

    def __init__(self) -> None:
        super().__init__()
        # Everything that `configure_network` reads from the data, as built-in types and tensors.
        # It is part of the state dict, so a checkpoint loads without the data.
        self.metadata: dict[str, Any] = {}
        # Fingerprints of the texts that this network or its parent models were trained on.
        self.training_text_filter = TrainingTextFilter()
        # Seeds the order of rows, the masks and dropout. `fit` takes it from the checkpoint that it
        # resumes, or else from torch, whose seed every usual way of seeding sets.
        self.training_seed = 0
        # If not None, `training_seed` takes this value instead.
        self.seed_override: int | None = None
        self.is_restored = False

    @property
    def has_network(self) -> bool:
        """Whether the network has been built, from data or from a checkpoint."""
        return hasattr(self, "network")

    def configure_network(self) -> nn.Module:
        """Return a new network. Runs once.

        It must call `set_tokenizer`, and store in `metadata` whatever else it reads from the data.
        """
        raise NotImplementedError

    def get_parent_models(self) -> list[str]:
        """Return the hub names, directories and files that the network is initialised from."""
        return []

    def list_random_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that checkpoints need even if frozen: a rebuild gives others."""
        return []

    def _set_training_seed(self, seed: int) -> None:
        self.training_seed = seed if self.seed_override is None else self.seed_override

    def _build_network(self) -> None:
        """Call `configure_network`, and record which of its parameters are frozen."""
        # Lightning may make the GPU the default device, but initialisation uses numpy.
        with torch.device("cpu"):
            self.network = self.configure_network().train()
        self.frozen_parameters = serialization.FrozenParameters(
            self, self.tokenizer.fingerprint, self.list_random_parameters()
        )
        if hasattr(self.tokenizer, "release"):
            self.tokenizer.release()

    def on_train_epoch_end(self) -> None:
        """Record any parameter that a callback has unfrozen, before it can be frozen again."""
        self.frozen_parameters.discard(self.trained_weights())

    def get_extra_state(self) -> Tensor:
        """Return `metadata` and `training_text_filter`, serialized for the state dict."""
        return serialization.pack_extra_state(self.metadata, self.training_text_filter)

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the `state` of `get_extra_state`, and build the network if there is none."""
        metadata, training_text_filter = serialization.unpack_extra_state(state)
        if training_text_filter is not None:
            self.training_text_filter |= training_text_filter
        if self.has_network:
            for key in serialization.TRAINED_METADATA_KEYS:
                if key in metadata:
                    self.metadata[key] = metadata[key]
        elif metadata:
            self.metadata = metadata
            self._build_network()
        self.is_restored = True

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Remove the frozen parameters from `checkpoint`, and add Maltu's keys."""
        self.frozen_parameters.discard(self.trained_weights())
        for name in self.frozen_parameters.names:
            checkpoint["state_dict"].pop(name, None)
        # A weight-averaging callback substitutes the extra state of its outdated copy.
        checkpoint["state_dict"][serialization.EXTRA_STATE_KEY] = self.get_extra_state()
        checkpoint["frozen_hash"] = self.frozen_parameters.content_hash
        checkpoint["training_seed"] = self.training_seed
        checkpoint["maltu_format_version"] = serialization.CHECKPOINT_VERSION
        # The format requires this key, which the `MetricHistory` callback fills in a run.
        checkpoint.setdefault("history", {})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Check that `checkpoint` fits this module, and add the frozen parameters to it."""
        serialization.check_format_version(checkpoint)
        saved_state = checkpoint["state_dict"]
        # Buffers that were computed from the current data must equal the saved ones.
        buffer_names = {name for name, _ in self.named_buffers() if self.has_network}
        self.set_extra_state(saved_state[serialization.EXTRA_STATE_KEY])
        current_state = self.state_dict()
        serialization.check_state(checkpoint, current_state, self.frozen_parameters, buffer_names)
        self.frozen_parameters.discard(saved_state)
        checkpoint["state_dict"] = current_state | saved_state
        # The key is optional: a checkpoint without it was trained with `seed_everything`'s seed.
        lightning_seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        self._set_training_seed(checkpoint.get("training_seed", lightning_seed))
        if self._trainer and self.trainer.state.fn == "fit":
            require(
                "optimizer_states" in checkpoint,
                Message(
                    "a finished run cannot resume; start from its weights with ",
                    Flag("model.encoder"),
                    " RUN/model",
                ),
            )

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Return the module in `checkpoint_path`, as Lightning does, unless the file is damaged."""
        verify_checkpoint_file(checkpoint_path)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def write_model_files(self, directory: Path) -> None:
        """Write the weights, the tokenizer and `maltu.json` to `directory`."""
        raise NotImplementedError

    def save_model(self, folder: str | Path) -> Path:
        """Write a standalone model to the directory `folder`, replacing any model there.

        Returns:
            The model directory.
        """
        require(self.has_network, "this module is untrained, so there is nothing to save")
        model_directory = Path(folder).expanduser()
        with serialization.stage_model_files(model_directory) as staging_directory:
            self.write_model_files(staging_directory)
            self.training_text_filter.to_bloom_filters().save(staging_directory)
            write_model_card(
                staging_directory, {"data": self.metadata}, parents=self.get_parent_models()
            )
        return model_directory
