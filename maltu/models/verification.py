"""Checks that a saved model opens, so that no run reports success with one that does not."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from maltu.errors import MaltuError
from maltu.files import read_json
from maltu.models.directory import ENCODER, ENSEMBLE, EXPORT_KINDS, TFIDF, Manifest
from maltu.models.ensemble import list_member_directories
from maltu.models.scorer import load_scorer


def check_model_files(model_directory: Path) -> None:
    """Raise `MaltuError` if a weights file or a JSON file is truncated. No weights are read."""
    for path in sorted(model_directory.rglob("[!.]*")):
        try:
            if path.suffix == ".json":
                read_json(path)
            elif path.suffix == ".safetensors":
                # Opening compares the header with the size of the file.
                safe_open(path, "numpy")
        except (SafetensorError, ValueError) as error:
            raise MaltuError(f"{path} is damaged ({error})") from error


def verify_model_loads(model_directory: Path) -> None:
    """Load the model in `model_directory` on the CPU, and raise `MaltuError` if that fails.

    An ensemble's members are loaded one at a time, and the random number generator is restored.
    """
    import torch

    try:
        with torch.random.fork_rng(devices=[]):
            _load_and_discard(model_directory)
    except (MaltuError, OSError) as error:
        raise MaltuError(f"the saved model does not open: {error}") from error


def _load_and_discard(model_directory: Path) -> None:
    """Load a model of any kind that training writes. A user's own kind is not checked."""
    manifest = Manifest.load(model_directory)
    kind = manifest.kind
    if kind == ENSEMBLE:
        for member_directory in list_member_directories(model_directory):
            _load_and_discard(member_directory)
    elif kind in EXPORT_KINDS:
        # Not `load_scorer`, which would configure this process's allocator for inference.
        from maltu.models.torch_scorer import load_network

        load_network(model_directory, manifest)
    elif kind == TFIDF:
        load_scorer(model_directory)
    elif kind == ENCODER:
        from transformers import AutoModel

        from maltu.networks.encoder import Encoder
        from maltu.tokenization.encoders import load_tokenizer

        Encoder(str(model_directory), AutoModel, load_tokenizer(str(model_directory)).pad_id)
