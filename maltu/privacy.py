"""Keeps PII out of vocabularies that are learned from users' texts, since models get shared.

PII with a regular format is masked. Personal names have none, so a token is kept only if its
document frequency is high enough.
"""

from collections import Counter
from collections.abc import Iterable

import polars as pl

from maltu.pairs import get_contexts, get_texts, has_contexts, join_pairs
from maltu.text import to_canonical_forms

# A token of more than one character must occur in at least this many distinct texts.
MIN_DOCUMENT_FREQUENCY = 7
PII_MASK = " * "
TEXTS_PER_CHUNK = 20_000

# Matches Latin letters only, since a Korean particle follows without a space.
_HANDLE = r"[a-z0-9_](?:[.-]?[a-z0-9_])+"
_DOMAINS = "com|net|org|kr|io|co|me|ly|tv|gl|be|ai|app|dev|info"
_REGION = r"(?:(?:서울|부산|대구|인천|광주|대전|울산|세종|경기|강원|제주|[충전경][남북])\s+)?"
_DISTRICT = r"(?:[가-힣]+[도시군구읍면]\s+)"
_LOCALITY = r"[가-힣][가-힣\d]*"
# "동네로 3번 갔다" resembles an address, but its number is followed by a counter word.
_LOT = r"\d+(?:-\d+)?(?:$|[^가-힣\d]|번지|[에으로이입인예은는을를의])"
PII_PATTERNS = [
    r"(?:https?://|www\.)\S+",
    # An e-mail address or a handle.
    r"[\w.%+-]*[@＠]\w+(?:[.-][a-z0-9_]+)*",
    rf"(?:[a-z0-9-]+\.)+(?:{_DOMAINS})(?-u:\b)(?:/\S*)?",
    rf"(?:아이디|카톡|인스타|텔레그램|(?-u:\b)id(?-u:\b))[은는]?[\s:]*{_HANDLE}",
    # Phone, resident, card, account and passport numbers have seven digits or more.
    r"\d(?:[\s\p{Pd}.()*/_·]{0,3}\d){6,}",
    # Addresses by road and by lot, and apartment numbers. 으로 is a particle, not a road suffix.
    rf"{_REGION}{_DISTRICT}*{_LOCALITY}[가-힣\d--으](?:로\s*\d+[가-힣]?길|로|길)\s*{_LOT}",
    rf"{_REGION}{_DISTRICT}+{_LOCALITY}[동리가]\s*산?\s*{_LOT}",
    rf"{_LOCALITY}[동리]\s*산?\s*\d+(?:-\d+|\s*번지)",
    r"(?:[가-힣a-z]+\s*)?\d+\s*동\s*\d+\s*호",
]


def mask_pii(texts: pl.Series) -> pl.Series:
    """Replace long numbers, e-mail and street addresses, URLs and handles in `texts` by a mask."""
    if has_contexts(texts):
        # Separately, because a pattern can match the separator.
        return join_pairs(mask_pii(get_contexts(texts)), mask_pii(get_texts(texts)))
    for pattern in PII_PATTERNS:
        texts = texts.str.replace_all(f"(?i){pattern}", PII_MASK)
    return texts


def mask_and_deduplicate(texts: pl.Series) -> pl.Series:
    """Mask the PII in `texts`, then keep the first text of each group of near-duplicates."""
    texts = mask_pii(texts)
    return texts.filter(to_canonical_forms(texts).is_first_distinct())


def filter_by_document_frequency(tokens: Iterable[str], texts: pl.Series) -> set[str]:
    """Return the `tokens` that are substrings of at least `MIN_DOCUMENT_FREQUENCY` of `texts`.

    Tokens of one character are always returned.
    """
    candidates = set(tokens)
    rare_tokens = {token for token in candidates if len(token) > 1}
    frequencies: Counter[str] = Counter()
    for start in range(0, len(texts), TEXTS_PER_CHUNK):
        if not rare_tokens:
            break
        chunk = texts[start : start + TEXTS_PER_CHUNK]
        matches = chunk.str.extract_many(list(rare_tokens), overlapping=True)
        frequencies.update(matches.list.unique().explode())
        rare_tokens = {
            token for token in rare_tokens if frequencies[token] < MIN_DOCUMENT_FREQUENCY
        }
    return candidates - rare_tokens


class VocabularyFilter:
    """Decides which texts a vocabulary is learned from, and which tokens it may contain."""

    def filter_texts(self, texts: pl.Series) -> pl.Series:
        """Return `texts` with PII masked and near-duplicates removed."""
        return mask_and_deduplicate(texts)

    def filter_tokens(self, tokens: Iterable[str], texts: pl.Series) -> list[str]:
        """Return, in their order, the `tokens` whose document frequency in `texts` suffices."""
        candidates = list(tokens)
        allowed_tokens = filter_by_document_frequency(candidates, texts)
        return [token for token in candidates if token in allowed_tokens]

    def rank_tokens(self, tokens: Iterable[str], counts: Counter[str]) -> list[str]:
        """Sort `tokens` by descending `counts`.

        Ties are sorted alphabetically, since in corpus order rare characters would spell a name.
        """
        return sorted(tokens, key=lambda token: (-counts[token], token))


DEFAULT_VOCABULARY_FILTER = VocabularyFilter()
