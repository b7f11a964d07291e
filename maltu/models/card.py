"""The model card: a `README.md` for the Hugging Face hub, with no user text and no local path."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml

from maltu import __version__
from maltu.files import write_text
from maltu.metrics.scores import BASELINE_KEY, SUPERVISION_SOURCES_KEY
from maltu.models.directory import BERT_CLASSIFIER, ENCODER, Manifest, find_model_directory
from maltu.reports.templates import get_template

MODEL_CARD_FILE = "README.md"
# Any other setting that is a string may be a path, or the name of one of the user's columns.
PUBLIC_STRING_FLAGS = {"model.architecture", "model.tokens", "model.revision", "trainer.precision"}
PUBLIC_TRAINER_SETTINGS = {"max_epochs", "max_steps", "precision", "accumulate_grad_batches"}
# The hub's pipeline tag for each kind of model that plain transformers loads.
PIPELINE_TAGS = {ENCODER: "fill-mask", BERT_CLASSIFIER: "text-classification"}


@dataclass
class Lineage:
    """A model's provenance. It is stored in the card's front matter, for derived models to read.

    Attributes:
        base_models: The hub names of the pretrained models that it derives from.
        corpora: The `name`, `licence` and `credit` of each named corpus that it was trained on.
        complete: False if an ancestor was a local file or directory with no model card.
    """

    base_models: list[str] = field(default_factory=list)
    corpora: list[dict[str, str]] = field(default_factory=list)
    complete: bool = True

    def __add__(self, other: "Lineage") -> "Lineage":
        """Merge two lineages, without duplicates."""
        corpora_by_name = {corpus["name"]: corpus for corpus in self.corpora + other.corpora}
        return Lineage(
            list(dict.fromkeys(self.base_models + other.base_models)),
            list(corpora_by_name.values()),
            self.complete and other.complete,
        )

    @classmethod
    def from_parent(cls, parent: str | Path) -> "Lineage":
        """Return the lineage inherited from `parent`: a hub name, a model directory or a file."""
        model_directory = find_model_directory(parent)
        name_without_revision = str(parent).partition("@")[0]
        if not model_directory.exists() and _is_hub_name(name_without_revision):
            return cls([name_without_revision])
        try:
            card = (model_directory / MODEL_CARD_FILE).read_text(encoding="utf-8")
            front_matter = next(yaml.safe_load_all(card))
            # The addition raises if a stored field has the wrong type.
            return cls() + cls(**front_matter["maltu"])
        except (OSError, ValueError, KeyError, TypeError, StopIteration, yaml.YAMLError):
            return cls(complete=False)


def write_model_card(
    model_directory: Path,
    metrics: Mapping[str, Any],
    settings: Mapping[str, Any] | None = None,
    parents: Iterable[str | Path] = (),
) -> None:
    """Write the model card of a saved model.

    Args:
        model_directory: Where to write the card. It must already contain `maltu.json`.
        metrics: The run's metrics, as in `metrics.json`.
        settings: The run's settings, by flag. Those that may be private are omitted.
        parents: The hub names, directories and files that the model derives from, such as its
            encoder or an ensemble's members.
    """
    manifest = Manifest.load(model_directory)
    data_summary = metrics["data"]
    lineage = sum(map(Lineage.from_parent, parents), Lineage())
    lineage += Lineage(corpora=data_summary.get("corpora", []))

    front_matter: dict[str, Any] = {
        "language": "ko",
        "library_name": "transformers" if manifest.kind in PIPELINE_TAGS else "maltu",
        "pipeline_tag": PIPELINE_TAGS.get(manifest.kind, "text-classification"),
    }
    if lineage.base_models:
        front_matter["base_model"] = list(lineage.base_models)
    front_matter |= {"tags": ["maltu"], "maltu": asdict(lineage)}
    public_settings = {
        flag: value for flag, value in (settings or {}).items() if _is_public_setting(flag, value)
    }
    card = get_template("card.md").render(
        front_matter=yaml.safe_dump(front_matter, allow_unicode=True, sort_keys=False),
        version=__version__,
        manifest=manifest,
        lineage=lineage,
        baseline_key=BASELINE_KEY,
        supervision_sources=metrics.get(SUPERVISION_SOURCES_KEY),
        cascade=metrics.get("cascade"),
        # Only these parts of `metrics` are passed, because the others contain file names.
        rows=data_summary.get("rows", {}),
        scores={
            name: metrics[name] for name in ("validation", "test", BASELINE_KEY) if name in metrics
        },
        settings=public_settings,
    )
    write_text(model_directory / MODEL_CARD_FILE, card)


def _is_public_setting(flag: str, value: Any) -> bool:
    """Whether the card may show `flag`: its `value` is numeric, or one of a fixed set of names."""
    group, _, name = flag.partition(".")
    # Lightning uses -1 for a limit that is not set.
    if group == "trainer" and (name not in PUBLIC_TRAINER_SETTINGS or value == -1):
        return False
    if isinstance(value, str):
        return flag in PUBLIC_STRING_FLAGS
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, int | float) for item in items)


def _is_hub_name(name: str) -> bool:
    """Whether `name` has the syntax of a hub name, which the path of a deleted directory lacks."""
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII))
