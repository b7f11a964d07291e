"""The words and phrases that distinguish one set of texts from others.

Terms are ranked by the z-score of their log-odds ratio under an informative Dirichlet prior
(Monroe, Colaresi and Quinn 2008), on document frequencies. Korean words are stemmed by rule, so
no morpheme analyser is required.
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, pairwise

import numpy as np
import polars as pl

from maltu.privacy import mask_and_deduplicate

MAX_KEYWORD_COUNT = 6
# A keyword must occur in at least this many distinct texts.
MIN_TEXT_COUNT = 3
# The prior shrinks z-scores, so this corresponds to about 2 without it.
MIN_Z_SCORE = 1.2
# A term is typical of the whole group, like a product's name, unless it is this many times as
# frequent in the label's texts as in the group's other texts. Its score is then halved.
MIN_FREQUENCY_RATIO_WITHIN_GROUP = 1.25

# A word, or a punctuation mark, which ends a phrase.
_TOKEN_PATTERN = r"[가-힣]{1,20}|[a-z][a-z0-9]{1,19}|[.,!?*\d]"
_STOP_WORDS = frozenset(
    re.findall(
        r"\S+",
        """너무 진짜 정말 완전 그냥 그리고 근데 그런데 그래서 하지만 아주 많이 계속 다시 이제 지금
        이거 그거 이건 이게 그게 이런 그런 저런 이렇게 그렇게 어떻게 무슨 때문 정도 내가 제가 나는
        저는 나도 저도 하는 하고 해서 해도 해요 합니다 하네요 하면 하는데 있는 있어 있어요 있습니다
        없는 돼요 되는 되고 되네요 됩니다 같은 같아요 같이 것 거 수 때 말 일 나 저 내 이 그 다 더 좀
        또 왜 뭐 한 할 하 있 없 같 많 좋 않 the and for this that with is it to of in""",
    )
)
# Particles whose form depends on whether the stem ends in a consonant or a vowel.
_CONSONANT_PARTICLES = ("이", "은", "을")
_VOWEL_PARTICLES = ("가", "는", "를")
# Particles, and the endings of 하다, 되다 and 이다, that hardly ever end a noun.
_CLEAR_SUFFIX_PATTERN = re.compile(
    r"(?:에서|에게|한테|으로|부터|까지|보다|처럼|마다|밖에|이랑|이나|이라|에)[은는도만의서]?"
    r"|(?:하[고기나네니는다더며면여자지]|해[도서야요주]|했|합니|할[때수]|입니|이[었에네고다야]"
    r"|인데|예요|되[고나네는다어었면지]|돼|됐|됩니|됨|안[돼되됨된]|때문|시[키켜켰])[가-힣]*"
)
# Suffixes that also end many nouns, as in 해상도 and 정형외과.
_AMBIGUOUS_SUFFIX_PATTERN = re.compile(
    r"[도만의로과와나랑요한할함해된될]|로[는도]|만[은이]|들[이은을도의]?"
)


@dataclass(frozen=True)
class Keyword:
    """A stem or two adjacent stems (`term`), and the fraction of the texts that contain it."""

    term: str
    text_share: float


def extract_keywords(
    texts: pl.Series, backgrounds: list[pl.Series], group_texts: pl.Series
) -> list[Keyword]:
    """Return the terms that distinguish `texts` from each of `backgrounds`, strongest first.

    PII is masked, and near-duplicates count once.

    Args:
        texts: The texts to describe.
        backgrounds: Sets of texts to compare with. A term gets the lowest of its scores, so one set
            with the label of `texts` removes the words of the label itself.
        group_texts: The texts from the same group that have other labels.
    """
    documents = [_split_words(corpus) for corpus in (texts, group_texts, *backgrounds)]
    stem_by_word = stem_words({word for corpus in documents for text in corpus for word in text})
    stemmed = [[[stem_by_word[word] for word in text] for text in corpus] for corpus in documents]
    inflected_stems = {stem for word, stem in stem_by_word.items() if stem != word}
    terms = _list_candidate_terms(stemmed[0], inflected_stems)
    terms = list(compress(terms, _count_texts(terms, stemmed[0]) >= MIN_TEXT_COUNT))
    if not terms or not any(stemmed[2:]):
        return []

    counts, group_counts, *background_counts = (_count_texts(terms, corpus) for corpus in stemmed)
    text_count = len(stemmed[0])
    scores = np.min(
        [
            _compute_log_odds_z_scores(counts, text_count, other_counts, len(corpus))
            for other_counts, corpus in zip(background_counts, stemmed[2:], strict=True)
            if corpus
        ],
        axis=0,
    )
    shares = counts / text_count
    is_candidate = scores >= MIN_Z_SCORE
    group_shares = group_counts / max(1, len(stemmed[1]))
    scores[shares < MIN_FREQUENCY_RATIO_WITHIN_GROUP * group_shares] /= 2

    keywords: list[Keyword] = []
    for index in np.argsort(-scores, kind="stable"):
        if len(keywords) == MAX_KEYWORD_COUNT:
            break
        if is_candidate[index] and not any(_is_redundant(terms[index], k.term) for k in keywords):
            keywords.append(Keyword(terms[index], round(float(shares[index]), 4)))
    return keywords


def stem_words(words: set[str]) -> dict[str, str]:
    """Map each of `words` to its stem, so that 충전이, 충전도 and 충전했는데 become 충전.

    The other words are the evidence in doubtful cases. An ambiguous suffix, or any suffix after a
    single syllable, is removed only if its stem also occurs in another form. A word that itself
    occurs with a particle, as 고양이 does in 고양이가, is a stem.
    """
    splits_by_word = {word: _list_splits(word) for word in words}
    form_counts = Counter(stem for splits in splits_by_word.values() for stem, _ in splits)
    stem_by_word = {}
    for word, splits in splits_by_word.items():
        is_noun = any(word + particle in words for particle in ("가", "를"))
        stems = (
            stem
            for stem, is_clear in splits
            if form_counts[stem] > 1 or (len(stem) > 1 and (is_clear or stem in words))
        )
        stem_by_word[word] = word if is_noun else next(stems, word)
    return stem_by_word


# The findings of one file share most of their words.
@lru_cache(maxsize=2**16)
def _list_splits(word: str) -> tuple[tuple[str, bool], ...]:
    """Return each possible stem of `word`, shortest first, and whether its suffix is clear."""
    splits = []
    for length in range(1, len(word)):
        stem, suffix = word[:length], word[length:]
        # Hangul syllables are ordered in runs of 28 final consonants, of which the first is none.
        ends_in_consonant = (ord(stem[-1]) - ord("가")) % 28 > 0
        is_particle = suffix in (_CONSONANT_PARTICLES if ends_in_consonant else _VOWEL_PARTICLES)
        if is_particle or (length > 1 and _CLEAR_SUFFIX_PATTERN.fullmatch(suffix)):
            splits.append((stem, True))
        elif suffix in ("도", "에") or (length > 1 and _AMBIGUOUS_SUFFIX_PATTERN.fullmatch(suffix)):
            splits.append((stem, False))
    return tuple(splits)


def _split_words(texts: pl.Series) -> list[list[str]]:
    """Return the words and punctuation marks of each distinct text, without its PII."""
    return mask_and_deduplicate(texts).str.to_lowercase().str.extract_all(_TOKEN_PATTERN).to_list()


def _list_candidate_terms(documents: list[list[str]], inflected_stems: set[str]) -> list[str]:
    """Return the stems and repeated phrases of `documents`, in the order that breaks ties.

    Stems precede phrases, `inflected_stems` (mostly nouns) precede others, and long precede short.
    """
    pair_counts = Counter(pair for stems in documents for pair in set(pairwise(stems)))
    phrases = [
        " ".join(pair)
        for pair, count in pair_counts.items()
        if count > 1 and all(stem.isalpha() and stem not in _STOP_WORDS for stem in pair)
    ]
    distinct_stems = {stem for stems in documents for stem in stems} - _STOP_WORDS
    terms = [stem for stem in distinct_stems if len(stem) > 1 or stem in inflected_stems]
    return sorted(
        terms + phrases,
        key=lambda term: (" " in term, term not in inflected_stems, -len(term), term),
    )


def _count_texts(terms: list[str], documents: list[list[str]]) -> np.ndarray:
    """Return the number of `documents` that contain each of `terms`.

    A Korean stem of two or more syllables also matches as a prefix, which covers compounds such as
    충전기 and endings that the stemmer does not know.
    """
    if not terms:
        return np.zeros(0, int)
    patterns = [f" {term}" if re.search("[가-힣]{2}$", term) else f" {term} " for term in terms]
    lines = pl.Series([f" {' '.join(stems)} " for stems in documents], dtype=pl.String)
    matches = lines.str.extract_many(patterns, overlapping=True).list.unique().explode()
    count_by_pattern = Counter(matches.to_list())
    return np.array([count_by_pattern[pattern] for pattern in patterns])


def _compute_log_odds_z_scores(
    counts: np.ndarray, text_count: int, other_counts: np.ndarray, other_text_count: int
) -> np.ndarray:
    """Return the z-score of each term's log-odds ratio, with both sets pooled as the prior."""
    prior_counts = counts + other_counts + 0.5
    prior_total = text_count + other_text_count + 1
    present = np.stack([counts, other_counts]) + prior_counts
    absent = np.array([[text_count], [other_text_count]]) + prior_total - present
    log_odds = np.log(present / absent)
    return (log_odds[0] - log_odds[1]) / np.sqrt((1 / present + 1 / absent).sum(axis=0))


def _is_redundant(term: str, chosen_term: str) -> bool:
    """Return whether both are forms of one word, or are phrases that have a word in common."""
    if " " in term and " " in chosen_term:
        return not set(term.split()).isdisjoint(chosen_term.split())
    are_words = " " not in term + chosen_term
    return are_words and (term.startswith(chosen_term) or chosen_term.startswith(term))
