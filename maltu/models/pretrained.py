"""Resolving, validating and fingerprinting the pretrained encoder that training starts from."""

from pathlib import Path

from maltu.errors import Flag, MaltuError, Message, require
from maltu.files import hash_files, packaged_configs, read_yaml
from maltu.hub import with_revision
from maltu.models.card import Lineage
from maltu.models.directory import (
    MEMBERS_DIRECTORY,
    Manifest,
    find_model_directory,
    is_builtin_name,
)
from maltu.networks.pretrained_model import PretrainedModel
from maltu.tokenization.encoders import EncoderTokenizer

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# It has its own masked-LM head. Training under a new one makes an encoder a worse classifier.
DEFAULT_ADAPTATION_ENCODER = "FacebookAI/xlm-roberta-base"
# For fine-tuning an encoder whose shipped config has no learning rate, or that has no such config.
FALLBACK_LEARNING_RATE = 1e-4
# With `prepare_head`, the head's learning rate is this multiple of the encoder's.
HEAD_LEARNING_RATE_FACTOR = 10.0


def resolve_encoder(encoder: str, revision: str | None = None) -> str:
    """Return the model directory or the hub name that `encoder` refers to.

    Args:
        encoder: A hub name, a model directory or a run directory.
        revision: A hub revision, which is appended to a hub name as `NAME@REVISION`.

    Raises:
        MaltuError: `encoder` is an ensemble or a built-in model.
    """
    model_directory = find_model_directory(encoder)
    if is_builtin_name(encoder) and (hub_encoder := Manifest.load(model_directory).hub_encoder):
        raise MaltuError(f"{encoder} is only a head; name its encoder, {hub_encoder.name}")
    if not encoder or not model_directory.is_dir():
        return with_revision(encoder, revision)
    if (model_directory / MEMBERS_DIRECTORY).is_dir():
        config_paths = model_directory.glob(f"{MEMBERS_DIRECTORY}/*/config.json")
        members = ", ".join(str(path.parent) for path in config_paths) or "it has none"
        raise MaltuError(f"{model_directory} is an ensemble; name one of its encoders: {members}")
    return str(model_directory)


def find_fine_tuning_learning_rate(encoder: str) -> float:
    """Return the learning rate in `configs/encoders/` for `encoder`, a hub name or a directory.

    A model that Maltu trained takes that of the pretrained encoder which its model card names.
    """
    # Any further base model is a teacher's.
    base_model = next(iter(Lineage.from_parent(encoder).base_models), None)
    for config_path in sorted((packaged_configs() / "encoders").glob("*.yaml")):
        arguments = read_yaml(config_path)["model"]["init_args"]
        hub_name = arguments["encoder"].partition("@")[0]
        # The hub also serves its oldest models without an owner, as in `xlm-roberta-base`.
        if base_model in (hub_name, hub_name.partition("/")[2]):
            return arguments.get("learning_rate", FALLBACK_LEARNING_RATE)
    return FALLBACK_LEARNING_RATE


def check_encoder_compatibility(
    network: PretrainedModel, tokenizer: EncoderTokenizer, max_length: int
) -> None:
    """Raise `MaltuError` unless `network` embeds `max_length` positions and all of `tokenizer`."""
    require(
        max_length <= network.max_sequence_length,
        Message(
            Flag("data.max_length"),
            f" is {max_length}, but this encoder reads at most "
            f"{network.max_sequence_length} tokens",
        ),
    )
    embedding_count = len(network.get_embedding_table())
    require(
        tokenizer.size <= embedding_count,
        f"the encoder's tokenizer has {tokenizer.size:,} tokens, but its embedding table has only "
        f"{embedding_count:,} rows: they do not belong together",
    )


def compute_encoder_fingerprints(encoder: str) -> dict[str, str]:
    """Return `{"model.encoder": hash}` of the files of a local `encoder`, or `{}` for a hub name.

    The content is hashed because another model can be saved under the same path.
    """
    if not Path(encoder).is_dir():
        return {}
    suffixes = (".safetensors", ".bin", ".json", ".txt", ".model")
    paths = [path for path in sorted(Path(encoder).iterdir()) if path.suffix in suffixes]
    return {"model.encoder": hash_files(paths)}
