"""Resolves an encoder to a local directory. Only this module calls the Hugging Face hub.

transformers is only ever passed a directory. With a name, it would query the hub about files that
are already cached, and would trigger the hub's conversion of weights that are not safetensors.
"""

import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from maltu.errors import MaltuError, require
from maltu.files import read_json

CONFIG_FILE = "config.json"
TOKENIZER_CONFIG_FILES = ["special_tokens_map.json", "tokenizer_config.json"]
VOCABULARY_FILES = ["tokenizer.json", "vocab.txt", "vocab.json", "*.model"]
# A Maltu model on the hub also has its manifest, its training-text filter and its confusion.
MALTU_FILES = ["maltu.json", "seen.safetensors", "confusion.safetensors"]
# In order of preference. Large checkpoints are split into shards, which NAME.index.json lists.
SAFETENSORS_FILE = "model.safetensors"
WEIGHTS_FILES = (SAFETENSORS_FILE, "pytorch_model.bin")


def with_revision(encoder: str, revision: str | None) -> str:
    """Return `encoder` as `NAME@REVISION`, or unchanged for a directory or an empty `revision`."""
    if not revision or Path(encoder).expanduser().is_dir():
        return encoder
    return f"{encoder.partition('@')[0]}@{revision}"


def resolve_encoder_directory(encoder: str, weights: bool = True) -> Path:
    """Return the local directory of an encoder, downloading it if it is not cached.

    Args:
        encoder: A directory, a hub name, or `NAME@REVISION`.
        weights: Whether the weights are needed, in addition to the config and the tokenizer.
    """
    path = Path(encoder).expanduser()
    if path.is_dir():
        return path
    require(
        not path.exists(), f"the encoder {encoder} is a file; name the directory that contains it"
    )
    return fetch_snapshot(encoder, WEIGHTS_FILES if weights else ())


def fetch_snapshot(model: str, weights_files: Sequence[str], noun: str = "encoder") -> Path:
    """Return the directory of a hub model in the hub's cache, downloading what is missing.

    Args:
        model: A hub name, or `NAME@REVISION`.
        weights_files: The acceptable weights files, in order of preference; empty for no weights.
        noun: What error messages call the model.
    """
    from huggingface_hub import constants, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    name, _, revision = model.partition("@")
    try:
        config_path = try_to_load_from_cache(name, CONFIG_FILE, revision=revision or None)
        if isinstance(config_path, str):
            snapshot = Path(config_path).parent
            is_complete = not weights_files or has_weights(snapshot, weights_files)
            if is_complete and has_vocabulary(snapshot):
                return snapshot
        return _download_encoder(name, revision or None, weights_files)
    except HFValidationError as error:
        raise MaltuError(f"the {noun} {model} is neither a directory nor a hub name") from error
    except Exception as error:  # The hub's HTTP client has its own exception types.
        cause = re.split(r"\.\s|\n", str(error.__cause__ or error))[0]
        raise MaltuError(
            f"the {noun} {model} is not a directory and cannot be fetched from the Hugging Face"
            f" hub ({cause}); check the name and the connection, or download it elsewhere and name"
            f" its directory, or copy it into the hub's cache, {constants.HF_HUB_CACHE}"
        ) from error


def get_encoder_commit(encoder: str) -> str | None:
    """Return the commit hash of the cached snapshot of `encoder`, or None for a directory."""
    if Path(encoder).expanduser().is_dir():
        return None
    return resolve_encoder_directory(encoder).name


def has_vocabulary(directory: Path) -> bool:
    """Return whether `directory` contains a tokenizer's vocabulary file."""
    return any(any(directory.glob(pattern)) for pattern in VOCABULARY_FILES)


def has_weights(directory: Path, weights_files: Sequence[str]) -> bool:
    """Return whether `directory` has one of `weights_files`, or all its shards in its format."""
    for name in weights_files:
        index_path = directory / f"{name}.index.json"
        shards = read_json(index_path)["weight_map"].values() if index_path.is_file() else [name]
        paths = {directory / shard for shard in shards}
        if all(path.suffix == Path(name).suffix and path.is_file() for path in paths):
            return True
    return False


def _download_encoder(name: str, revision: str | None, weights_files: Sequence[str]) -> Path:
    """Download the config, the tokenizer and at most one weights format to the hub's cache."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    def download_files(patterns: list[str], show_progress: bool = False) -> Path:
        with nullcontext() if show_progress else disable_progress_bars():
            snapshot_path = snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"
            )
        return Path(snapshot_path)

    # The vocabulary is downloaded last, so that a snapshot which has it has all the small files.
    download_files(
        [CONFIG_FILE, *TOKENIZER_CONFIG_FILES, "merges.txt", "added_tokens.json", *MALTU_FILES]
    )
    snapshot = download_files(VOCABULARY_FILES)
    for file_name in weights_files:
        if not has_weights(snapshot, weights_files):
            patterns = [file_name, f"{file_name}.index.json", file_name.replace(".", "-*-of-*.")]
            snapshot = download_files(patterns, show_progress=sys.stderr.isatty())
    return snapshot
