"""The layout of a model directory, and its manifest, `maltu.json`."""

import re
from dataclasses import asdict, dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from maltu.errors import MaltuError, require
from maltu.files import hash_files, read_json, write_json
from maltu.hub import CONFIG_FILE, SAFETENSORS_FILE, fetch_snapshot
from maltu.labels import LabelSet
from maltu.models.migrations import migrate_manifest
from maltu.models.transformers_config import build_index_label_map, read_classifier_config

MANIFEST_FILE = "maltu.json"
FORMAT_VERSION = 2
# A model without contexts, a precision or a cascade has this format, which earlier releases open.
PLAIN_FORMAT_VERSION = 1
# The ONNX graph of an export.
GRAPH_FILE = "model.onnx"
# The output layer of a linear probe.
HEAD_FILE = "head.safetensors"
# `builtin:NAME` is the model directory NAME in `BUILTIN_DIRECTORY`.
BUILTIN_PREFIX = "builtin:"
BUILTIN_DIRECTORY = Path(__file__).parents[1] / "builtin"
DEFAULT_BUILTIN_MODEL = f"{BUILTIN_PREFIX}emotions"
# A missing model whose name is at least this similar to a built-in one's is a misspelling of it.
MISSPELLING_SIMILARITY = 0.85

# The values of `Manifest.kind`.
ENCODER = "encoder"
BERT_CLASSIFIER = "bert-classifier"
POOLED_CLASSIFIER = "pooled-classifier"  # A linear probe on a frozen encoder.
# A sequence classifier with no `maltu.json`, whose manifest is derived from its config.
TRANSFORMERS_CLASSIFIER = "transformers-classifier"
WORD_VECTOR_CLASSIFIER = "word-vector-classifier"
BERT_EXPORT = "onnx-bert-classifier"
WORD_VECTOR_EXPORT = "onnx-word-vector-classifier"
TFIDF = "tfidf"
ENSEMBLE = "blend"
# Maps each kind that runs on torch to the kind of its ONNX export.
EXPORT_KINDS = {
    BERT_CLASSIFIER: BERT_EXPORT,
    POOLED_CLASSIFIER: BERT_EXPORT,
    TRANSFORMERS_CLASSIFIER: BERT_EXPORT,
    WORD_VECTOR_CLASSIFIER: WORD_VECTOR_EXPORT,
}

# In an ensemble's directory: the parent of its members' model directories.
MEMBERS_DIRECTORY = "members"
# In an ensemble's directory: its early exits, if it has any.
CASCADE_FILE = "cascade.json"
# In a cascade's directory: the parent of the soft confusion matrix of all its members together.
EXACT_DIRECTORY = "exact"
# In a run directory: the distilled student model, and the fingerprints of its training texts.
STUDENT_DIRECTORY = "student"
STUDENT_FINGERPRINTS_DIRECTORY = "student_seen"
# The ensemble of a run's folds, and the exact fingerprints of its members' training texts.
FOLD_ENSEMBLE_DIRECTORY = "ensemble"
FOLD_ENSEMBLE_FINGERPRINTS_DIRECTORY = "ensemble_seen"
# These files do not affect predictions.
_UNHASHED_FILES = ("README.md", "seen.safetensors", "confusion.safetensors")
_HUB_NAME_PATTERN = re.compile(r"(?a)(?:(?P<owner>\w[\w.-]*)/)?\w[\w.-]*(?P<revision>@.+)?")


@dataclass(frozen=True)
class HubEncoder:
    """The encoder of a linear probe whose directory holds only the head.

    Attributes:
        name: Its hub name, as `NAME@COMMIT`.
        layers: The first and last layer that the probe averages, counted from 1.
    """

    name: str
    layers: tuple[int, int]


@dataclass
class Manifest:
    """The content of `maltu.json`, which says what a model directory holds.

    Attributes:
        kind: The type of model, such as `BERT_CLASSIFIER`.
        max_length: The maximum sequence length in tokens; 0 for a model that has none.
        labels: The labels and decision thresholds; None for an encoder with no classifier head.
        temperature: The calibration temperature. It is only a record: the weights include it.
        label_map: The new name of each training label that `--label_map` renamed.
        context_column: The column of the training rows' contexts; None if they had none.
        optional_contexts: Whether the model runs with or without contexts, because it was trained
            elsewhere and its inputs are unknown.
        hub_encoder: The encoder of a built-in model. Any other model contains its own.
        precision: `int8` for a linear probe whose weights are stored to run so, as they then do by
            default. None for a model that runs in fp32 by default.
    """

    kind: str
    max_length: int
    labels: LabelSet | None = None
    temperature: float | None = None
    label_map: dict[str, str] | None = None
    context_column: str | None = None
    optional_contexts: bool = False
    hub_encoder: HubEncoder | None = None
    precision: str | None = None

    @property
    def takes_contexts(self) -> bool:
        """Whether the model accepts a text with a context."""
        return bool(self.context_column) or self.optional_contexts

    def save(self, model_directory: Path) -> None:
        """Write `maltu.json` into `model_directory`."""
        has_cascade = (model_directory / CASCADE_FILE).is_file()
        is_plain = not (self.takes_contexts or self.precision or has_cascade)
        content: dict[str, Any] = {
            "format_version": PLAIN_FORMAT_VERSION if is_plain else FORMAT_VERSION,
            "kind": self.kind,
            "labels": self.labels.names if self.labels else None,
            "text": {"normalisation": "NFC", "max_length": self.max_length},
            "calibration": {
                "thresholds": self.labels.thresholds if self.labels else None,
                "temperature": self.temperature,
            },
        }
        if self.label_map:
            content["label_map"] = self.label_map
        if self.takes_contexts:
            content["context"] = {"column": self.context_column, "optional": self.optional_contexts}
        if self.hub_encoder:
            content["encoder"] = asdict(self.hub_encoder)
        if self.precision:
            content["precision"] = self.precision
        write_json(model_directory / MANIFEST_FILE, content)

    @classmethod
    def load(cls, model_directory: Path) -> "Manifest":
        """Read `maltu.json` from `model_directory`, or else a transformers classifier's config.

        Raises:
            MaltuError: The file is missing or damaged, or has a newer format version.
        """
        path = model_directory / MANIFEST_FILE
        require(model_directory.is_dir(), f"there is no model directory {model_directory}")
        if not path.is_file():
            return cls.from_transformers_config(model_directory, model_directory)
        try:
            saved = read_json(path)
            version = saved["format_version"]
            require(
                version <= FORMAT_VERSION,
                f"{model_directory} was saved by a newer Maltu (format {version}); upgrade",
            )
            saved = migrate_manifest(saved)
            label_names, calibration = saved["labels"], saved["calibration"]
            context, encoder = saved.get("context", {}), saved.get("encoder")
            return cls(
                kind=saved["kind"],
                max_length=saved["text"]["max_length"],
                labels=LabelSet(label_names, calibration["thresholds"]) if label_names else None,
                temperature=calibration["temperature"],
                label_map=dict(saved.get("label_map") or {}) or None,
                context_column=context.get("column"),
                optional_contexts=context.get("optional", False),
                hub_encoder=encoder and HubEncoder(encoder["name"], tuple(encoder["layers"])),
                precision=saved.get("precision"),
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise MaltuError(f"{path} is damaged: {error!r}") from error

    @classmethod
    def from_transformers_config(cls, model_directory: Path, name: object) -> "Manifest":
        """Describe the transformers classifier in `model_directory`, called `name` in errors."""
        # A run writes its model's manifest last, so there its absence means an unfinished model.
        require(
            (model_directory / CONFIG_FILE).is_file() and not find_enclosing_run(model_directory),
            f"{name} holds no finished Maltu model and no transformers classifier: it has no"
            f" {MANIFEST_FILE}",
        )
        try:
            labels, max_length = read_classifier_config(model_directory, name)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise MaltuError(f"the config of {name} is damaged: {error!r}") from error
        label_map = build_index_label_map(labels)
        return cls(
            TRANSFORMERS_CLASSIFIER, max_length, labels, label_map=label_map, optional_contexts=True
        )


def save_label_map(model_directory: Path, label_map: dict[str, str]) -> None:
    """Record in the manifest of `model_directory` that `label_map` renamed its training labels."""
    if label_map:
        replace(Manifest.load(model_directory), label_map=label_map).save(model_directory)


def save_context_column(model_directory: Path, context_column: str | None) -> None:
    """Record `context_column`, if there is one, in the manifests of a model and of its members."""
    if context_column:
        for path in list(model_directory.rglob(MANIFEST_FILE)):
            replace(Manifest.load(path.parent), context_column=context_column).save(path.parent)


def load_label_set(path: str | Path) -> LabelSet:
    """Return the labels of the classifier at `path`, which `resolve_model_directory` accepts.

    Raises:
        MaltuError: The model is an encoder with no classifier head.
    """
    model_directory = resolve_model_directory(path)
    labels = Manifest.load(model_directory).labels
    if labels is None:
        raise MaltuError(
            f"{model_directory} is an adapted encoder, not a classifier; fine-tune it first: "
            f"fit --config finetune.yaml --model.encoder {model_directory}"
        )
    return labels


def compute_model_hash(model_directory: Path) -> str:
    """Hash the files in `model_directory` that affect predictions, so that all copies agree.

    The model card, the Bloom filter, the soft confusion matrix and hidden files are excluded.
    """
    relative_paths = sorted(
        path.relative_to(model_directory) for path in model_directory.rglob("*") if path.is_file()
    )
    hashed_paths = [
        model_directory / path
        for path in relative_paths
        if path.name not in _UNHASHED_FILES and not any(part.startswith(".") for part in path.parts)
    ]
    return hash_files(hashed_paths)[:16]


def is_builtin_name(model: str | Path) -> bool:
    """Return whether `model` has the form `builtin:NAME`."""
    return str(model).startswith(BUILTIN_PREFIX)


def _list_builtin_models() -> dict[str, Path]:
    """Return the directory of each built-in model, by its name `builtin:NAME`."""
    paths = sorted(BUILTIN_DIRECTORY.glob(f"*/{MANIFEST_FILE}"))
    return {BUILTIN_PREFIX + path.parent.name: path.parent for path in paths}


def get_model_name(model: str | Path) -> str:
    """Return `model` for a report: a built-in model's name, or else `find_model_directory`."""
    return str(model if is_builtin_name(model) else find_model_directory(model))


def find_model_directory(path: str | Path) -> Path:
    """Return the directory of a built-in model or of a run's saved model, and otherwise `path`.

    Raises:
        MaltuError: `path` is `builtin:NAME`, and there is no such model.
    """
    if is_builtin_name(path):
        directories = _list_builtin_models()
        require(
            str(path) in directories,
            f"there is no model {path}; the built-in models are {', '.join(directories)}",
        )
        return directories[str(path)]
    directory = Path(path).expanduser()
    if (directory / "model" / MANIFEST_FILE).is_file():
        return directory / "model"
    return directory


def resolve_model_directory(model: str | Path) -> Path:
    """Return the local directory of a classifier, downloading it if `model` is a hub name.

    Args:
        model: A model directory, a run directory, `builtin:NAME`, a hub name or `NAME@REVISION`.
            A missing path within an existing directory is never looked up on the hub.
    """
    directory = find_model_directory(model)
    if directory.is_dir():
        return directory
    require(
        not directory.exists(), f"the model {model} is a file; name the directory that holds it"
    )
    for name in _list_builtin_models():
        similarity = SequenceMatcher(None, str(model).lower(), name).ratio()
        require(
            similarity < MISSPELLING_SIMILARITY and f"{BUILTIN_PREFIX}{model}" != name,
            f"there is no model directory {model}; did you mean {name}?",
        )
    match = _HUB_NAME_PATTERN.fullmatch(str(model))
    if not match:
        raise MaltuError(f"there is no model directory {model}")
    require(
        not match["owner"] or match["revision"] or not directory.parent.is_dir(),
        f"there is no model directory {model}; for a hub model of that name, write {model}@main",
    )
    # The config is validated before the weights are downloaded.
    snapshot = fetch_snapshot(str(model), (), "model")
    if not (snapshot / MANIFEST_FILE).is_file():
        Manifest.from_transformers_config(snapshot, model)
    return fetch_snapshot(str(model), [SAFETENSORS_FILE], "model")


def find_enclosing_run(directory: Path) -> Path | None:
    """Return the run directory that `directory` belongs to, or None if there is none.

    Args:
        directory: A run's model or checkpoint directory, or a member of one of its ensembles.
    """
    if directory.resolve().parent.name == MEMBERS_DIRECTORY:
        directory = directory.resolve().parents[1]
    elif directory.name in ("", ".."):
        directory = directory.resolve()
    is_run = all((directory.parent / name).is_file() for name in ("run.json", "config.yaml"))
    names = ("model", STUDENT_DIRECTORY, FOLD_ENSEMBLE_DIRECTORY, "checkpoints")
    if is_run and directory.name in names:
        return directory.parent
    return None
