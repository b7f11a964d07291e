"""Detection of the sentence that a site or a crawler writes where a row has no text."""

import re

import polars as pl

from maltu.errors import MaltuError, Message
from maltu.pairs import get_texts
from maltu.tables.options import ReadOptions

# Placeholders are frequent, so a random sample of this many rows shows them.
SAMPLE_ROW_COUNT = 20_000
_MAX_PLACEHOLDER_CHARACTERS = 120
# A text that says that it is missing is a placeholder from this frequency on. Below it, 내용 없음
# is more likely an opinion of a film.
_MIN_ABSENCE_COUNT = 3
_MIN_ABSENCE_FRACTION = 0.005
# A sentence with any other wording must be this frequent, in a file whose other texts vary.
_MIN_DOMINANT_COUNT = 20
_MIN_DOMINANT_FRACTION = 0.1
_MIN_DISTINCT_FRACTION = 0.7
# Such a sentence is a common opinion if at least this fraction of its rows have the same labels.
_MIN_LABEL_AGREEMENT = 0.95

_TEXT_NOUN = (
    r"(?:후기|리뷰|댓글|답글|내용|본문|텍스트|코멘트|(?:상품|구매|한줄)평|평가|의견|게시[글물]"
    r"|메시지|\b글)"
)
_ENGLISH_TEXT_NOUN = r"(?:review|comment|text|content|response|message)s?"
# The predicate must adjoin the noun, unlike in the complaint 메시지 알림이 오지 않습니다.
_ABSENCE_PATTERN = re.compile(
    rf"{_TEXT_NOUN}[이가을를]? ?(?:아직 )?(?:없(?:음|습니다|어요)\W*$|없[는이] .*니다"
    r"|(?:작성|등록|입력|제공|존재|남기|남겨)\S* ?않|삭제 ?(?:처리 ?)?[됨되된됐]"
    r"|미작성|미입력|(?:비공개|숨김)(?: ?처리|입니다|\W*$)|가려[졌진])"
    r"|(?:삭제된|비밀|비공개|차단된|숨겨진|감지한|블라인드|처리된"
    r"|[별평]점만 ?(?:남긴|있는|\w\w[된한]))"
    rf" ?(?:{_TEXT_NOUN}|글)(?: ?입니다|\W*$)|[별평]점만 ?(?:남[겼김]|등록|입력)"
    r"|^\W*(?:deleted|removed|n/?a|nan|null|none|undefined|무응답|응답 ?없음)\W*$"
    rf"|\b(?:no|without(?: an?| any)?) (?:written )?{_ENGLISH_TEXT_NOUN}"
    r"(?: (?:text|was|provided|given|available|left|yet|entered))*\W*$"
    rf"|(?:\bnot|n['’]t) (?:leave|left|write|written|provided?) (?:\w+ ){{0,2}}{_ENGLISH_TEXT_NOUN}"
    rf"|\b{_ENGLISH_TEXT_NOUN} (?:(?:was|is|has|been) )*(?:deleted|removed|unavailable|hidden)",
    re.IGNORECASE,
)
_OPINION_PATTERN = re.compile(
    r"좋|최고|최악|만족|감사|고[맙마]|별로|싫|나[쁘빠]|추천|실망|괜찮|예[쁘뻐]|재[미밌]|맛있|빠[르른릅]"
    r"|빨라|\b잘\b|보통|그[냥저]|무난|[맘음]에 ?[들듭드]|늦|느[리려립]|굿|가성비|재구매"
    r"|\b(?:good|great|nice|best|bad|worst|love|like|thank)",
    re.IGNORECASE,
)
# Customers end a sentence like this. A site that does so also mentions the missing text.
_COLLOQUIAL_PATTERN = re.compile(rf"(?!.*{_TEXT_NOUN}).*(?:[요용죠]|[ㄱ-ㅣ])\W*$")


def sample_rows(rows: pl.DataFrame, total_row_count: int) -> pl.DataFrame:
    """Return the part that `rows` contribute to a sample of a table with `total_row_count` rows."""
    if total_row_count > SAMPLE_ROW_COUNT:
        rows = rows.sample(fraction=SAMPLE_ROW_COUNT / total_row_count, seed=0)
    texts = get_texts(rows["text"])
    # Adding "" copies the strings. Views would keep the buffers of all `rows` in memory.
    return rows.with_columns(
        texts.str.head(_MAX_PLACEHOLDER_CHARACTERS + 1) + "", has_context=texts != rows["text"]
    )


def find_placeholders(sample: pl.DataFrame, options: ReadOptions) -> list[str]:
    """Return the texts that stand for a missing text, most frequent first.

    Args:
        sample: From `sample_rows`: non-empty `text`, `has_context`, and `labels` if any.
        options: Its `skip_placeholders` overrides the inference.

    Raises:
        MaltuError: If unlabelled rows are dominated by a sentence that may be a real text.
    """
    if options.skip_placeholders is False:
        return []
    counts = sample["text"].value_counts().sort("count", "text", descending=True)
    min_count = max(_MIN_ABSENCE_COUNT, _MIN_ABSENCE_FRACTION * len(sample))
    frequent_counts = dict(counts.filter(pl.col("count") >= min_count).iter_rows())
    min_dominant_count = max(_MIN_DOMINANT_COUNT, _MIN_DOMINANT_FRACTION * len(sample))
    other_counts = counts["count"].filter(counts["count"] < min_dominant_count)
    other_texts_vary = len(other_counts) > _MIN_DISTINCT_FRACTION * int(other_counts.sum())

    placeholders = []
    for text, count in frequent_counts.items():
        if len(text) > _MAX_PLACEHOLDER_CHARACTERS:
            continue
        is_dominant = other_texts_vary and count >= min_dominant_count
        if (options.skip_placeholders and is_dominant) or (
            not _OPINION_PATTERN.search(text)
            and (
                _ABSENCE_PATTERN.search(text)
                or (
                    is_dominant
                    and _may_be_notice(text)
                    # In different contexts, a real text may well have different labels.
                    and not sample.filter(text=text)["has_context"].any()
                    and _has_mixed_labels(sample, text, options)
                )
            )
        ):
            placeholders.append(text)
    return placeholders


def _may_be_notice(text: str) -> bool:
    """Return whether `text` has several words, in a register that a site would write."""
    return " " in text and not _COLLOQUIAL_PATTERN.match(text)


def _has_mixed_labels(sample: pl.DataFrame, text: str, options: ReadOptions) -> bool:
    """Return whether the rows of `sample` with `text` disagree on labels; raise without labels."""
    rows = sample.filter(text=text)
    if "labels" not in rows.columns:
        raise MaltuError(
            Message(
                f"{len(rows) / len(sample):.0%} of its rows say {text!r}, which may be a"
                " placeholder for a missing text; give ",
                options.get_flag("skip_placeholders"),
                " true to skip those rows, or false to count them",
            )
        )
    top_count = rows["labels"].list.sort().list.join("\n").unique_counts().top_k(1)[0]
    return top_count < _MIN_LABEL_AGREEMENT * len(rows)
