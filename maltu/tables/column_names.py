"""Conventional names of text and label columns, and the matching of column names."""

import re
import unicodedata
from collections.abc import Sequence

from maltu.tables.options import ReadOptions

# A longer cell is a text, not a column name.
_MAX_NAME_CHARACTERS = 200


def normalise_name(name: str) -> str:
    """Return `name` in NFC, case-folded, and without whitespace, underscores or hyphens."""
    return re.sub(r"[\s_\-\ufeff]", "", unicodedata.normalize("NFC", str(name))).casefold()


def normalise_name_stem(name: str) -> str:
    """Return `normalise_name(name)` without a parenthesised suffix, as in `감정 (7종)`."""
    return re.sub(r"\([^()]*\)$", "", normalise_name(name))


def _build_name_set(names: str) -> set[str]:
    """Return the normalised forms of the space-separated `names`."""
    return {normalise_name(name) for name in names.split()}


# Tiers are in order of priority. Two columns of the same tier are ambiguous.
TEXT_NAME_TIERS = [
    _build_name_set(
        "text texts sentence sentences document content contents review reviews review_text comment"
        " comments utterance message body tweet 문장 텍스트 내용 본문 리뷰 리뷰내용 댓글 댓글내용"
        " 후기 발화 발화문 사람문장1"
    )
]
LABEL_NAME_TIERS = [
    _build_name_set(
        "label labels emotion emotions sentiment"
        " 감정 감성 레이블 라벨 감정_대분류 감정라벨 감정분류"
    ),
    _build_name_set("class target polarity mood feeling 정답 기분 긍부정"),
    _build_name_set("rating score stars 평점 별점 점수"),
    _build_name_set("category 분류"),
]
RATING_TIER = 2
# Keys that count only at the end of a dotted path: in the National Institute of Korean
# Language's records, AI Hub's, YouTube's and Label Studio's.
_NESTED_TEXT_KEYS = _build_name_set("form HS01 text_original full_text")
_NESTED_LABEL_KEYS = _build_name_set("choices")
# Keys that take the tier of their parent, as in `emotion.type`.
_LABEL_FIELD_KEYS = _build_name_set("type name value")

# Names of columns that may hold sentences but are not the text: replies, authors and notes.
METADATA_NAME_PATTERN = re.compile(
    r"(?i)repl[yi]|response|(?:user|author|name|notes?|memo)$|답글|답변|메모|비고|작성자|이름|닉네임"
)
# Names of columns that hold a Korean translation.
TRANSLATION_NAME_PATTERN = re.compile(
    r"(?i:(?<![a-z])(?:kor?|kr)(?![a-z])|korean|translat)|^kor?[A-Z]|Kor?$|한국어|한글|국문|번역"
)

TRUE_VALUES = ["1", "true", "yes", "y", "o"]
FALSE_VALUES = ["0", "false", "no", "n", "x", ""]
BOOLEAN_VALUES = TRUE_VALUES + FALSE_VALUES
# The start of a common emotion label. Such values identify a label column whatever its name.
EMOTION_LABEL_PATTERN = (
    "(?i)^(?:기쁨|행복|슬픔|분노|화남|공포|불안|놀람|놀라움|당황|상처|혐오|중립|긍정|부정|사랑|우울|짜증"
    "|두려움|즐거움|기대|신뢰|joy|happy|happiness|sad|sadness|anger|angry|fear|surprise|disgust"
    r"|neutral|love|trust|anticipation|positive|negative|pos|neg)(?:$|적$|[^\w\s]|_)"
)


def get_text_tier(name: str) -> int | None:
    """Return the priority of `name` as a text column (0 is highest), or None if it has none.

    The tier of a dotted path is its nesting depth.
    """
    *parents, last_key = map(normalise_name_stem, name.split("."))
    if normalise_name_stem(name) in TEXT_NAME_TIERS[0]:
        return 0
    if parents and last_key in TEXT_NAME_TIERS[0] | _NESTED_TEXT_KEYS:
        return len(parents)
    return None


def has_text_suffix(name: str) -> bool:
    """Return whether `name` ends like a text column's name, as `full_text` and `후기글` do."""
    return normalise_name_stem(name).endswith((*TEXT_NAME_TIERS[0], "글"))


def get_label_tier(name: str) -> int | None:
    """Return the priority of `name` as a label column (0 is highest), or None if it has none.

    `name` may be a dotted path, such as `profile.emotion.type`.
    """
    *parents, last_key = map(normalise_name_stem, name.split("."))
    if parents and last_key in _NESTED_LABEL_KEYS:
        return 0
    if parents and last_key in _LABEL_FIELD_KEYS:
        last_key = parents[-1]
    stems = {last_key, normalise_name_stem(name)}
    for tier, tier_names in enumerate(LABEL_NAME_TIERS):
        if stems & tier_names:
            return tier
    return None


def count_named_roles(row: Sequence[str], options: ReadOptions) -> int:
    """Return how many of the two column roles, text and label, the cells of `row` name.

    A cell names a role if it is a conventional name for it, or the name that `options` requests.
    """
    cells = [cell for cell in row if len(cell) < _MAX_NAME_CHARACTERS]
    cell_names = {*map(normalise_name, cells), *map(normalise_name_stem, cells)}
    text_names = _normalise_requested_names(options.text_column).union(*TEXT_NAME_TIERS)
    text_names |= _normalise_requested_names(options.context_column or options.model_context_column)
    label_names = _normalise_requested_names(options.label_column).union(*LABEL_NAME_TIERS)
    return bool(cell_names & text_names) + bool(cell_names & label_names)


def _normalise_requested_names(requested: str | list[str] | None) -> set[str]:
    """Return the normalised column names in an option's value, without column numbers."""
    if not requested:
        return set()
    names = requested if isinstance(requested, list) else [requested, *str(requested).split(",")]
    return {name for name in map(normalise_name, names) if name and not name.isdecimal()}


def match_name(requested: str, names: Sequence[str]) -> str | None:
    """Return the element of `names` that `requested` refers to, or None.

    In order of priority, `requested` is an exact name, a name that is equal after normalisation,
    a number counted from 1, or the end of exactly one dotted path.
    """
    requested = str(requested)
    if requested in names:
        return requested
    normalised = normalise_name(requested)
    for name in names:
        if normalise_name(name) == normalised:
            return name
    for number, name in enumerate(names, 1):
        if str(number) == requested.strip():
            return name
    paths = [name for name in names if normalise_name(name).endswith("." + normalised)]
    return paths[0] if len(paths) == 1 else None


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """Return the first `max_count` of `names`, quoted and truncated for a one-line message."""
    text = ", ".join(repr(name[:40]) for name in names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count:,} more"
    return text
