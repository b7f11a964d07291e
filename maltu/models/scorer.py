"""`Scorer`, the inference interface that every kind of saved model implements."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, Protocol, get_args

import numpy as np
import polars as pl

from maltu.errors import MaltuError, require
from maltu.extras import require_full_install
from maltu.models.cascade import Cascade
from maltu.models.directory import ENSEMBLE, EXPORT_KINDS, TFIDF, Manifest, load_label_set
from maltu.models.ensemble import list_member_directories

Precision = Literal["fp32", "bf16", "fp16", "int8"]


class Scorer(Protocol):
    """A model that maps texts to logits."""

    def compute_logits(
        self, texts: pl.Series, show_progress: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return calibrated float32 logits `[texts, labels]`, and a mask of the truncated texts.

        Args:
            texts: Normalised texts.
            show_progress: Whether to show a progress bar.
        """


@dataclass
class EnsembleScorer:
    """A `Scorer` that runs the stages of `cascade` with `members`, which are keyed by name."""

    cascade: Cascade
    members: dict[str, Scorer]

    def compute_logits(
        self, texts: pl.Series, show_progress: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits of `texts`, and a mask of the texts that any member truncated."""
        truncation_mask = np.zeros(len(texts), bool)

        def run_member(name: str, indices: np.ndarray) -> np.ndarray:
            logits, is_truncated = self.members[name].compute_logits(texts[indices], show_progress)
            truncation_mask[indices] |= is_truncated
            return logits

        return self.cascade.run(texts, run_member)[0], truncation_mask


@dataclass
class LazyScorer:
    """A `Scorer` that calls `load` when it is first used."""

    load: Callable[[], Scorer]

    @cached_property
    def scorer(self) -> Scorer:
        return self.load()

    def compute_logits(
        self, texts: pl.Series, show_progress: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of the loaded scorer for `texts`."""
        return self.scorer.compute_logits(texts, show_progress)


def group_by_stage(scorer: Scorer, texts: pl.Series) -> Iterator[tuple[np.ndarray, Scorer]]:
    """Yield the indices of the `texts` that each stage of `scorer` answers, and that stage alone.

    A model without early exits is a single stage.
    """
    if not isinstance(scorer, EnsembleScorer) or not scorer.cascade.exits:
        yield np.arange(len(texts)), scorer
        return
    cascade, members = scorer.cascade, scorer.members
    _, stage_indices = cascade.run(
        texts, lambda name, indices: members[name].compute_logits(texts[indices])[0]
    )
    for stage_index in np.unique(stage_indices):
        stage = Cascade(cascade.stage_weights[stage_index], cascade.labels)
        yield np.flatnonzero(stage_indices == stage_index), EnsembleScorer(stage, members)


def get_precision(scorer: Scorer) -> Precision:
    """Return the precision that `scorer` computes in: for an ensemble, its members' lowest."""
    if isinstance(scorer, EnsembleScorer):
        return max(map(get_precision, scorer.members.values()), key=get_args(Precision).index)
    if isinstance(scorer, LazyScorer):
        return get_precision(scorer.scorer)
    return getattr(scorer, "precision", "fp32")


def load_scorer(
    model_directory: Path,
    device: str | None = None,
    precision: Precision | None = None,
    exact: bool = False,
    lazy: bool = False,
    use_cache: bool = False,
) -> Scorer:
    """Load a saved model of any kind. Only the runtime that its kind needs is imported.

    Args:
        model_directory: The directory that contains `maltu.json`.
        device: A torch device; by default a GPU, if there is one.
        precision: The precision of an encoder's linear layers; by default, the model's own.
        exact: Run every member of an ensemble on every text, and in fp32 unless it is an export.
        lazy: Load each member of an ensemble only when a text first reaches it.
        use_cache: Reuse the vectors that `auto` or `review` has cached for a linear probe.
    """
    if exact:
        require(precision in (None, "fp32"), f"--exact runs in fp32; omit --precision {precision}")
        precision = "fp32"
    manifest = Manifest.load(model_directory)
    if manifest.kind in EXPORT_KINDS:
        alternative = "run `maltu export` on a machine that has it and use the export, or "
        require_full_install(f"{model_directory} is no export, so it", alternative)
        from maltu.models.cached_probe_scorer import CachedProbeScorer
        from maltu.models.torch_scorer import TorchScorer

        # A probe that has a precision also has a key into the cache.
        scorer_class = CachedProbeScorer if use_cache and manifest.precision else TorchScorer
        return scorer_class(model_directory, manifest, device, precision)
    if manifest.kind in EXPORT_KINDS.values():
        from maltu.models.onnx_scorer import OnnxScorer

        return OnnxScorer(model_directory, manifest, device)
    if manifest.kind == ENSEMBLE:
        cascade = Cascade.load(model_directory, load_label_set(model_directory), exact)
        members: dict[str, Scorer] = {}
        for directory in list_member_directories(model_directory):
            load_member = partial(load_scorer, directory, device, precision, exact, lazy, use_cache)
            members[directory.name] = LazyScorer(load_member) if lazy else load_member()
        return EnsembleScorer(cascade, members)
    if manifest.kind == TFIDF:
        from maltu.models.tfidf import TfidfModel

        return TfidfModel.load(model_directory)
    raise MaltuError(
        f"{model_directory} holds a {manifest.kind}, which this Maltu cannot run; upgrade"
    )
