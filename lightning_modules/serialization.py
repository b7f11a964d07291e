"""The checkpoint format, and the safe replacement of a model directory's files."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from maltu.errors import Flag, Message, require
from maltu.files import apply_default_permissions
from maltu.models.directory import MANIFEST_FILE
from maltu.temporary import create_temporary_directory
from maltu.training_text_filter import TrainingTextFilter

CHECKPOINT_VERSION = 2
# The state dict key under which torch stores the result of `get_extra_state`.
EXTRA_STATE_KEY = "_extra_state"
# The keys of a module's metadata that training changes. The others come from the data.
TRAINED_METADATA_KEYS = ("thresholds", "temperature", "mixed")


class FrozenParameters:
    """The parameters that checkpoints omit, since building the network loads them again.

    They are most of a multilingual encoder's size.

    Args:
        module: A module whose network has just been built.
        tokenizer_fingerprint: The hash of its tokenizer.
        excluded: Parameters that are not omitted even if they are frozen.

    Attributes:
        names: The state dict keys to omit.
        content_hash: A hash of the tokenizer and the frozen matrices, which shows whether a
            checkpoint is being loaded over the weights that it was trained with.
    """

    def __init__(
        self, module: nn.Module, tokenizer_fingerprint: str, excluded: Iterable[nn.Parameter]
    ) -> None:
        frozen = {parameter for parameter in module.parameters() if not parameter.requires_grad}
        frozen.difference_update(excluded)
        named_parameters = module.named_parameters(remove_duplicate=False)
        self.names = {name for name, parameter in named_parameters if parameter in frozen}
        digest = hashlib.sha256(tokenizer_fingerprint.encode())
        for parameter in module.parameters():
            if parameter in frozen and parameter.ndim > 1:
                digest.update(parameter.numpy().data)
        self.content_hash = digest.hexdigest()

    def discard(self, names: Iterable[str]) -> None:
        """Stop omitting `names`: once trained, a parameter cannot be reloaded from its source."""
        self.names.difference_update(names)


def pack_metadata(metadata: dict[str, Any]) -> Tensor:
    """Serialize `metadata` as a uint8 tensor, since much code expects only tensors in a state."""
    buffer = io.BytesIO()
    torch.save(metadata, buffer)
    return torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)


def unpack_metadata(packed: Tensor) -> dict[str, Any]:
    """Deserialize the tensor `packed`, which `pack_metadata` returned."""
    return torch.load(io.BytesIO(packed.numpy(force=True).data), weights_only=True)


def pack_extra_state(metadata: dict[str, Any], text_filter: TrainingTextFilter) -> Tensor:
    """Serialize a module's `metadata` and its training `text_filter` as one tensor."""
    tensors = {name: torch.tensor(array) for name, array in text_filter.to_arrays().items()}
    return pack_metadata(metadata | {"seen": tensors})


def unpack_extra_state(packed: Tensor) -> tuple[dict[str, Any], TrainingTextFilter | None]:
    """Return the metadata in `packed`, and its training text filter if it has one."""
    metadata = unpack_metadata(packed)
    tensors = metadata.pop("seen", None)
    if not tensors:
        return metadata, None
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    return metadata, TrainingTextFilter.from_arrays(arrays)


def check_format_version(checkpoint: dict[str, Any]) -> None:
    """Raise `MaltuError` unless `checkpoint` is in the current format."""
    version = checkpoint.get("maltu_format_version")
    require(
        version == CHECKPOINT_VERSION,
        f"the checkpoint's maltu_format_version is {version}, not {CHECKPOINT_VERSION}; for an "
        "older one, open its run's model directory, or use `maltu test --ckpt_path`",
    )


def check_state(
    checkpoint: dict[str, Any],
    current_state: dict[str, Tensor],
    frozen_parameters: FrozenParameters,
    buffer_names: set[str],
) -> None:
    """Raise `MaltuError` unless a checkpoint's weights fit a module.

    Args:
        checkpoint: The checkpoint being loaded.
        current_state: The module's state dict.
        frozen_parameters: The module's frozen parameters, which the checkpoint may omit.
        buffer_names: The keys whose values must be equal, and not only their shapes.
    """
    require(
        checkpoint["frozen_hash"] == frozen_parameters.content_hash,
        Message(
            "the checkpoint was trained from another ",
            Flag("model.encoder"),
            ", or from other word vectors",
        ),
    )
    saved_state = checkpoint["state_dict"]
    names = (current_state.keys() - frozen_parameters.names) | saved_state.keys()
    for name in names - {EXTRA_STATE_KEY}:
        current, saved = current_state.get(name), saved_state.get(name)
        require(
            current is not None
            and saved is not None
            and current.shape == saved.shape
            and (name not in buffer_names or torch.equal(current.cpu(), saved.cpu())),
            f"the checkpoint is of another model or other training data ({name} differs)",
        )


@contextmanager
def stage_model_files(model_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, and then move its files into `model_directory`.

    Existing files are overwritten only if `model_directory` already holds a Maltu model.
    """
    with create_temporary_directory(model_directory) as staging_directory:
        yield staging_directory
        apply_default_permissions(staging_directory)
        # The manifest moves first, so that other ranks saving concurrently see a model here.
        files = sorted(staging_directory.iterdir(), key=lambda file: file.name != MANIFEST_FILE)
        conflicts = [file.name for file in files if (model_directory / file.name).exists()]
        require(
            not conflicts or (model_directory / MANIFEST_FILE).is_file(),
            f"{model_directory} holds no Maltu model, but saving would overwrite "
            f"{', '.join(conflicts)}",
        )
        for file in files:
            file.replace(model_directory / file.name)
