"""Rebuilds a shipped head from public labels, and prints its out-of-fold scores.

    python scripts/build_builtin_models.py emotions     # maltu/builtin/emotions
    python scripts/build_builtin_models.py kote         # maltu/builtin/kote
    python scripts/build_builtin_models.py auxiliary    # maltu_train/estimators/heads, for `auto`
    python scripts/build_builtin_models.py auxiliary-e5 # the same, for its second probe

KOTE's validation and test files are downloaded, unless --data_dir has them.
"""

import argparse
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from datamodules.corpora.catalogue import CORPORA, KOTE_LABELS
from datamodules.corpora.sources import collect_corpus_credits, read_source
from datamodules.splits.deduplication import add_text_keys
from maltu.errors import MaltuError
from maltu.files import write_text
from maltu.hub import get_encoder_commit, with_revision
from maltu.metrics.calibration import fit_calibration
from maltu.metrics.confusions import fit_soft_confusion
from maltu.metrics.reliability import score_probabilities
from maltu.models.card import MODEL_CARD_FILE, write_model_card
from maltu.models.directory import (
    BUILTIN_DIRECTORY,
    BUILTIN_PREFIX,
    POOLED_CLASSIFIER,
    HubEncoder,
    Manifest,
)
from maltu.models.ensemble_selection import fit_label_set
from maltu.models.torch_scorer import load_network
from maltu.tables import ReadOptions
from maltu.training_text_filter import TrainingTextFilter
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.cross_validation import (
    FoldedDataset,
    assign_folds,
    predict_out_of_fold,
)
from maltu_train.estimators.features import MAX_LENGTH, FeatureExtractor
from maltu_train.estimators.linear_probe import LinearProbeEstimator, StandardizedFeatures
from maltu_train.estimators.priors import AuxiliaryClassifier, AuxiliaryDataset
from maltu_train.estimators.shipped_heads import HEADS_DIRECTORY, save_head

KOTE_SOURCES = ["kote:validation", "kote:test"]
SAMPLE_SOURCE = "sample-emotions"
# The KOTE labels of each emotion. `emotion7` is the rows that have exactly one emotion.
EMOTIONS = {
    "공포": ["공포/무서움", "불안/걱정"],
    "놀람": ["놀람", "경악"],
    "분노": ["화남/분노"],
    "슬픔": ["슬픔", "서러움"],
    "중립": ["없음"],
    "행복": ["행복", "기쁨"],
    "혐오": ["증오/혐오", "역겨움/징그러움"],
}


@dataclass(frozen=True)
class Recipe:
    """The settings of one head.

    Attributes:
        encoder: A hub name, which is pinned to its cached commit, or `NAME@COMMIT`.
        layers: The first and last layer to average, counted from 1.
    """

    encoder: str
    layers: tuple[int, int]


MPNET = (
    "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
    "@4328cf26390c98c5e3c738b4460a05b95f4911f5"
)
E5_LARGE = "intfloat/multilingual-e5-large@3d7cfbdacd47fdda877c5cd8a79fbcc4f2a574f3"
RECIPES = {
    "emotions": Recipe(E5_LARGE, (15, 22)),
    "kote": Recipe(MPNET, (9, 12)),
    "auxiliary": Recipe(MPNET, (9, 12)),
    "auxiliary-e5": Recipe(E5_LARGE, (15, 22)),
}
CARD_DESCRIPTIONS = {
    "emotions": (
        "It was trained on the comments of KOTE's validation and test files that have exactly one"
        " of seven emotions, under Maltu's mapping of the labels that KOTE's raters gave, and on"
        " Maltu's bundled sample, which is model-written and model-labelled. Only the comments are"
        " scored."
    ),
    "kote": (
        "It was trained on KOTE's validation and test files, with the 44 labels that KOTE's raters"
        " gave. The thresholds were fitted to the out-of-fold predictions that are scored above."
    ),
}


def read_kote(data_directory: Path | None) -> pl.DataFrame:
    """Read KOTE's rows with their keys, from `kote/` in `data_directory` if that is given."""
    if not data_directory:
        return add_text_keys(read_source(KOTE_SOURCES, ReadOptions(), labelled=True).frame)
    paths = [str(data_directory / "kote" / name) for name in ("val.tsv", "test.tsv")]
    options = replace(CORPORA["kote"].options, label_names=str(data_directory / "kote/labels.txt"))
    return add_text_keys(read_source(paths, options, labelled=True).frame)


def select_emotion_rows(kote: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `kote` that have exactly one of `EMOTIONS`, with it as their label."""
    emotion_by_label = {label: name for name, labels in EMOTIONS.items() for label in labels}
    emotions = pl.element().replace_strict(emotion_by_label, default=None).drop_nulls().unique()
    rows = kote.with_columns(pl.col("labels").list.eval(emotions))
    return rows.filter(pl.col("labels").list.len() == 1)


def select_training_rows(name: str, kote: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of the model `name`. `is_comment` is false for the bundled sample's."""
    comments = kote.with_columns(is_comment=True)
    if name == "kote":
        return comments
    sample = add_text_keys(read_source(SAMPLE_SOURCE, ReadOptions(), labelled=True).frame)
    sample = sample.with_columns(is_comment=False)
    return pl.concat([select_emotion_rows(comments), sample], how="diagonal")


def encode_rows(name: str, rows: pl.DataFrame) -> LabelledTexts:
    """Encode the labels of `rows` as those of the model `name`."""
    is_kote = name == "kote"
    return LabelledTexts.from_frame(rows, list(KOTE_LABELS if is_kote else EMOTIONS), is_kote, name)


def fit_probe(
    name: str, rows: pl.DataFrame, extractor: FeatureExtractor
) -> tuple[LinearProbeEstimator, np.ndarray]:
    """Return a calibrated probe of the model `name`, and out-of-fold probabilities of `rows`."""
    labelled, is_comment = encode_rows(name, rows), rows["is_comment"].to_numpy()
    features = StandardizedFeatures(extractor, labelled.texts)
    create_probe = partial(LinearProbeEstimator, features, in_memory=True)
    dataset = FoldedDataset.from_folds(labelled, assign_folds(rows, seed=0))
    logits, targets = predict_out_of_fold(create_probe, dataset), labelled.targets[is_comment]
    # The sample is plainer than real text, so it would make the probe overconfident.
    calibration = fit_calibration(targets, logits[is_comment])
    logits = calibration.apply(logits)
    labels = fit_label_set(logits[is_comment], targets, labelled.label_names)
    probe = create_probe()
    probe.fit(labelled)
    probe.calibrate(calibration, labels)
    return probe, labels.to_probabilities(logits)


def build_model(
    name: str, kote: pl.DataFrame, extractor: FeatureExtractor, model_directory: Path
) -> None:
    """Cross-validate and fit the built-in model `name`, and write it to `model_directory`."""
    rows = select_training_rows(name, kote)
    labelled, is_comment = encode_rows(name, rows), rows["is_comment"].to_numpy()
    probe, probabilities = fit_probe(name, rows, extractor)
    labels, comments = probe.labels, labelled.filter(is_comment)
    scores = score_probabilities(
        comments.targets, probabilities[is_comment], labels, comments.texts
    )

    model_directory.mkdir(parents=True, exist_ok=True)
    probe.save_head(model_directory)
    hub_encoder = HubEncoder(extractor.encoder, extractor.layers)
    Manifest(POOLED_CLASSIFIER, MAX_LENGTH, labels, hub_encoder=hub_encoder).save(model_directory)
    # A built-in model needs a base model in one safetensors file, which not every encoder is.
    load_network(model_directory, Manifest.load(model_directory))
    # The rows are public, so their fingerprints are exact and not a Bloom filter.
    TrainingTextFilter(np.unique(rows["key"].to_numpy())).save(model_directory)
    confusion = fit_soft_confusion(labelled.targets, probabilities, labelled.texts)
    confusion.to_unknown_domain().save(model_directory)
    sources = KOTE_SOURCES if is_comment.all() else [*KOTE_SOURCES, SAMPLE_SOURCE]
    metrics = {
        "data": {"rows": {"train": len(rows)}, "corpora": collect_corpus_credits(sources)},
        "test": {**scores, "out_of_fold": True},
    }
    write_model_card(model_directory, metrics, parents=[extractor.encoder])
    add_origin_to_card(model_directory, name, hub_encoder)
    print(
        f"{BUILTIN_PREFIX}{name}, out of fold on {len(comments):,} rows:"
        f" macro-F1 {scores['macro_f1']:.3f}, accuracy {scores['accuracy']:.3f}"
    )


def add_origin_to_card(model_directory: Path, name: str, encoder: HubEncoder) -> None:
    """Append the `encoder` and the training data of the built-in model `name` to its card."""
    path = model_directory / MODEL_CARD_FILE
    card = path.read_text(encoding="utf-8").replace("MODEL_DIRECTORY", BUILTIN_PREFIX + name)
    first_layer, last_layer = encoder.layers
    sentences = [
        f"`{BUILTIN_PREFIX}{name}` is a linear head on layers {first_layer} to {last_layer} of"
        f" `{encoder.name}`, which is downloaded on first use.",
        CARD_DESCRIPTIONS[name],
        "`seen.safetensors` holds a hash of each training text, and no text.",
        f"`python scripts/build_builtin_models.py {name}` rebuilds it.",
    ]
    write_text(path, f"{card}\n## Origin\n\n" + "\n".join(sentences) + "\n")


def fit_kote_classifier(rows: pl.DataFrame, extractor: FeatureExtractor) -> AuxiliaryClassifier:
    """Fit an auxiliary classifier of KOTE's 44 labels to `rows`."""
    labelled = LabelledTexts.from_frame(rows, sorted(KOTE_LABELS), True, "kote")
    dataset = AuxiliaryDataset("kote", KOTE_SOURCES, rows, labelled.label_names, labelled.targets)
    return dataset.fit_classifier(extractor)


def main(arguments: list[str] | None = None) -> None:
    """Build the head that the command-line `arguments` name."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("head", choices=RECIPES)
    parser.add_argument("--encoder", help="a hub name, or NAME@COMMIT")
    parser.add_argument("--layers", type=int, nargs=2, metavar=("FIRST", "LAST"))
    parser.add_argument("--data_dir", type=Path, help="has kote/{val.tsv,test.tsv,labels.txt}")
    parser.add_argument("--output_dir", type=Path, help="by default, the shipped head's directory")
    options = parser.parse_args(arguments)
    recipe = RECIPES[options.head]
    encoder = options.encoder or recipe.encoder
    # A recipe's layers suit only its own encoder. For another, the default is the top third.
    layers = options.layers or (None if options.encoder else recipe.layers)
    try:
        kote = read_kote(options.data_dir)
        extractor = FeatureExtractor(with_revision(encoder, get_encoder_commit(encoder)), layers)
    except MaltuError as error:
        parser.error(str(error))
    if options.head.startswith("auxiliary"):
        classifier = fit_kote_classifier(kote, extractor)
        save_head(options.output_dir or HEADS_DIRECTORY, classifier, extractor)
        return
    model_directory = options.output_dir or BUILTIN_DIRECTORY / options.head
    build_model(options.head, kote, extractor, model_directory)


if __name__ == "__main__":
    main()
