"""The labels and the maximum sequence length of a transformers classifier without a manifest.

Only JSON files are read, so that an unsuitable model is refused before torch is imported.
"""

from pathlib import Path
from typing import Any

from maltu.errors import require
from maltu.files import read_json
from maltu.hub import CONFIG_FILE
from maltu.labels import LabelSet

SIGMOID_THRESHOLD = 0.5
# For a model that states no limit on its sequence length.
DEFAULT_MAX_LENGTH = 512
# Attention's memory is quadratic in the length, so longer texts are read in segments.
MAX_LENGTH_LIMIT = 4096
# The position ids of these `model_type`s start at `pad_token_id + 1`.
_OFFSET_POSITION_TYPES = ("roberta", "camembert", "data2vec", "longformer", "luke", "mpnet", "xmod")


def read_classifier_config(model_directory: Path, name: object) -> tuple[LabelSet, int]:
    """Return the labels and the maximum sequence length of the model in `model_directory`.

    The labels use a sigmoid or a softmax exactly where transformers' `pipeline` does.

    Raises:
        MaltuError: The model, called `name` in the message, is no sequence classifier.
    """
    config = read_json(model_directory / CONFIG_FILE)
    architectures = config.get("architectures") or []
    require(
        not architectures or architectures[0].endswith("ForSequenceClassification"),
        f"{name} is a {', '.join(architectures)}, which has no trained head for sequence"
        f" classification; fine-tune it first: fit --config finetune.yaml --model.encoder {name}",
    )
    problem_type = config.get("problem_type")
    require(
        problem_type != "regression",
        f"{name} has problem_type=regression, so it outputs scores and not the probabilities of"
        " labels; use a classifier, or transformers' pipeline for its scores",
    )
    default_names = {index: f"LABEL_{index}" for index in range(config.get("num_labels", 2))}
    id_to_label = {int(key): str(label) for key, label in (config.get("id2label") or {}).items()}
    id_to_label = id_to_label or default_names
    names = [id_to_label[index] for index in range(len(id_to_label))]
    require(
        len(set(names)) == len(names),
        f"{name} gives two outputs the same label; correct id2label in its {CONFIG_FILE}",
    )
    uses_sigmoid = problem_type == "multi_label_classification" or len(names) == 1
    labels = LabelSet(names, [SIGMOID_THRESHOLD] * len(names) if uses_sigmoid else None)
    return labels, _get_max_length(model_directory, config)


def build_index_label_map(labels: LabelSet) -> dict[str, str] | None:
    """Map `0` to `LABEL_0` and so on, or return None unless `labels` have those default names."""
    label_map = {str(index): f"LABEL_{index}" for index in range(len(labels.names))}
    # For one output, a file's 0 means that the label is absent.
    return label_map if len(label_map) > 1 and list(label_map.values()) == labels.names else None


def _get_max_length(model_directory: Path, config: dict[str, Any]) -> int:
    """Return the lower of the limits that the model's `config` and its tokenizer state."""
    position_count = config.get("max_position_embeddings") or config.get("n_positions") or 0
    if any(name in config.get("model_type", "") for name in _OFFSET_POSITION_TYPES):
        position_count -= config.get("pad_token_id", 1) + 1
    tokenizer_path = model_directory / "tokenizer_config.json"
    tokenizer_config = read_json(tokenizer_path) if tokenizer_path.is_file() else {}
    # transformers writes -1 or 1e30 for no limit.
    limits = [position_count, tokenizer_config.get("model_max_length") or 0]
    stated_limits = [int(limit) for limit in limits if 0 < limit < 1e20]
    return min(*stated_limits or [DEFAULT_MAX_LENGTH], MAX_LENGTH_LIMIT)
