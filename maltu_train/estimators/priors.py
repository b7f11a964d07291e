"""What a linear probe knows before it sees the user's labels.

There are two sources: zero-shot weights from the labels' names, and auxiliary classifiers that are
fitted to public labelled corpora (`kind: start` in `auto.yaml`).
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import softmax

from datamodules.corpora.sources import read_source
from datamodules.labelled import list_labels
from datamodules.splits.deduplication import add_text_keys, find_near_duplicates
from maltu.errors import Translatable, require
from maltu.labels import encode_labels
from maltu.tables import ReadOptions
from maltu.text import normalise_texts
from maltu_train.estimators.features import FeatureExtractor

# The embedding of a name alone is nearer to other single words than to comments.
LABEL_TEMPLATES = ("{}", "{}!", "정말 {}", "나는 {}을 느낀다", "{}스럽다", "{} ㅠㅠ ㅋㅋ")
AUXILIARY_RIDGE_PENALTY = 3000.0
# In the prior, an auxiliary label with the same name counts this many times the name's embedding.
AUXILIARY_PRIOR_WEIGHT = 3.0
# Up to this fraction of the user's texts occur in a corpus by chance, as 감사합니다 does.
MAX_OVERLAP_FRACTION = 0.02


@dataclass
class AuxiliaryClassifier:
    """A ridge regression from an encoder's vectors to the labels of a public corpus.

    Attributes:
        name: The corpus's name in notes and in the model card.
        sources: The corpus names or files that it was fitted to.
        label_names: The corpus's labels, which need not be the user's.
        keys: The exact fingerprints of the texts that it was fitted to.
        weights: `[hidden_size, labels]` weights on unstandardized vectors.
    """

    name: str
    sources: list[str]
    label_names: list[str]
    keys: np.ndarray
    weights: np.ndarray

    def match_labels(self, user_labels: list[str]) -> np.ndarray:
        """Return `[labels, user_labels]`, 1 where names match, as 화남/분노 and 분노 do."""
        synonyms = [set(name.lower().split("/")) for name in self.label_names]
        user_synonyms = [set(name.lower().split("/")) for name in user_labels]
        matches = [[bool(names & others) for others in user_synonyms] for names in synonyms]
        return np.array(matches, np.float32)


@dataclass
class AuxiliaryDataset:
    """A public labelled corpus, to which an auxiliary classifier is fitted.

    Attributes:
        name: Its name in notes and in the model card.
        sources: The corpus names or files that it was read from.
        rows: Its rows, with the columns `text` and `key`.
        label_names: Its own labels, which need not be the user's.
        targets: A `[rows, labels]` 0/1 matrix.
    """

    name: str
    sources: list[str]
    rows: pl.DataFrame
    label_names: list[str]
    targets: np.ndarray

    @classmethod
    def from_sources(
        cls, name: str, sources: list[str], user_texts: pl.Series
    ) -> "AuxiliaryDataset":
        """Read `sources` without the near-duplicates of `user_texts`, whose labels would leak.

        Raises:
            MaltuError: If it cannot be read, or holds over `MAX_OVERLAP_FRACTION` of `user_texts`.
        """
        rows = add_text_keys(read_source(sources, ReadOptions(), labelled=True).frame)
        user_rows = add_text_keys(user_texts.to_frame("text"))
        overlap_count = find_near_duplicates(user_rows, rows).sum()
        require(
            overlap_count <= MAX_OVERLAP_FRACTION * len(user_texts),
            Translatable(
                "{count:,} of {total:,} input texts overlap it (limit {limit:.0%})",
                count=overlap_count,
                total=len(user_texts),
                limit=MAX_OVERLAP_FRACTION,
            ),
        )
        rows = rows.filter(~find_near_duplicates(rows, user_rows))
        label_names = list_labels(rows)
        targets = encode_labels(rows["labels"], label_names, True, name)
        return cls(name, sources, rows, label_names, targets)

    def truncate(self, row_count: int) -> "AuxiliaryDataset":
        """Return a copy with only the first `row_count` rows."""
        return replace(self, rows=self.rows[:row_count], targets=self.targets[:row_count])

    def fit_classifier(self, extractor: FeatureExtractor) -> AuxiliaryClassifier:
        """Fit a ridge regression from the vectors of `extractor` to the labels."""
        vectors = extractor.extract(self.rows["text"])
        weights = fit_ridge(
            standardize_columns(vectors), standardize_columns(self.targets), AUXILIARY_RIDGE_PENALTY
        )
        weights /= compute_std(vectors)[:, None]
        keys = np.unique(self.rows["key"].to_numpy())
        return AuxiliaryClassifier(self.name, self.sources, self.label_names, keys, weights)


def has_informative_names(label_descriptions: dict[str, str]) -> bool:
    """Whether every label in `label_descriptions` has a letter in its name or its description.

    Labels such as 0 and 1 say nothing about their texts, so they give no zero-shot prior.
    """
    return all(
        any(character.isalpha() for character in name + description)
        for name, description in label_descriptions.items()
    )


def embed_label_names(
    extractor: FeatureExtractor, label_descriptions: dict[str, str]
) -> np.ndarray:
    """Return `[hidden_size, labels]` zero-shot weights: unit vectors from the mean label to each.

    Args:
        extractor: A sentence encoder. Other encoders do not embed a name near its texts.
        label_descriptions: Each label's description, which may be empty. If it is not, it makes
            half of the label's embedding.
    """
    prompts = []
    for name, description in label_descriptions.items():
        name_prompts = [template.format(name) for template in LABEL_TEMPLATES]
        prompts += name_prompts
        prompts += [description] * len(name_prompts) if description else name_prompts
    vectors = extractor.extract(normalise_texts(pl.Series(prompts)))
    embeddings = vectors.reshape(len(label_descriptions), -1, extractor.hidden_size).mean(axis=1)
    centered = embeddings - embeddings.mean(axis=0)
    return (centered / (np.linalg.norm(centered, axis=1, keepdims=True) + 1e-12)).T


def fit_ridge_to_soft_labels(vectors: np.ndarray, teacher_scores: np.ndarray) -> np.ndarray:
    """Return weights on the standardized `vectors` that imitate another encoder's scores."""
    soft_labels = softmax(3 * teacher_scores / (teacher_scores.std() + 1e-12), axis=1)
    return fit_ridge(vectors, soft_labels, penalty=1.5 * len(vectors))


def combine_priors(
    vectors: np.ndarray,
    zero_shot_weights: np.ndarray | None,
    auxiliary_weights: list[np.ndarray],
    label_count: int,
) -> np.ndarray:
    """Return `[hidden_size, label_count]` weights: per label, the mean of the priors that cover it.

    Args:
        vectors: Standardized vectors, on which each prior's logits are scaled to unit variance.
        zero_shot_weights: The prior from the labels' names, if there is one.
        auxiliary_weights: One prior per auxiliary classifier, zero for labels that it lacks.
        label_count: The number of the user's labels.
    """
    priors = [] if zero_shot_weights is None else [(zero_shot_weights, 1.0)]
    priors += [(weights, AUXILIARY_PRIOR_WEIGHT) for weights in auxiliary_weights]
    weighted_sum = np.zeros((vectors.shape[1], label_count), np.float32)
    total_importance = np.full(label_count, 1e-12)
    for weights, importance in priors:
        weighted_sum += importance * weights / compute_std(vectors @ weights)
        total_importance += importance * weights.any(axis=0)
    return (weighted_sum / total_importance).astype(np.float32)


def fit_ridge(vectors: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Return the weights of a ridge regression from the centered `vectors` to `targets`."""
    identity = np.eye(vectors.shape[1], dtype=np.float32)
    gram = vectors.T @ vectors + np.float32(penalty) * identity
    return np.linalg.solve(gram, vectors.T @ targets.astype(np.float32))


def standardize_columns(values: np.ndarray) -> np.ndarray:
    """Return `values` with zero mean and unit variance in each column."""
    return (values - values.mean(axis=0, dtype=np.float32)) / compute_std(values)


def compute_std(values: np.ndarray) -> np.ndarray:
    """Return the standard deviation of each column of `values`, plus 1e-5 to avoid zero."""
    return values.std(axis=0, dtype=np.float32) + np.float32(1e-5)
