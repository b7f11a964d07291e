"""Rule-based Korean stems, and the terms that distinguish a set of texts."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maltu.prevalence.keywords import extract_keywords, stem_words
from tests.helpers.reviews import FILLERS


def fill_templates(templates, count):
    """Return `count` distinct texts that cycle through `templates`."""
    texts = [
        f"{FILLERS[index % len(FILLERS)]} {index} {templates[index % len(templates)]}"
        for index in range(count)
    ]
    return pl.Series(texts, dtype=pl.String)


def list_terms(texts, group_templates=("좋아요",)):
    backgrounds = [fill_templates(["배송 짜증나요"], 60), fill_templates(["배송 좋아요"], 200)]
    keywords = extract_keywords(texts, backgrounds, fill_templates(group_templates, 60))
    return [keyword.term for keyword in keywords]


@pytest.mark.parametrize(
    ("words", "stem"),
    [
        ("충전이 충전도 충전은 충전을 충전에서는 충전했는데 충전됩니다 충전할때 충전", "충전"),
        ("충전이", "충전"),
        ("배터리가 배터리는 배터리도", "배터리"),
        ("앱이 앱을 앱도", "앱"),
        ("고양이 고양이가", "고양이"),
        ("디스플레이", "디스플레이"),
        ("해상도", "해상도"),
        ("속도 속도가", "속도"),
    ],
)
def test_forms_of_a_word_share_its_stem(words, stem):
    assert set(stem_words(set(words.split())).values()) == {stem}


@given(st.sets(st.text("충전이가도은에서a1", min_size=1, max_size=6), max_size=12))
def test_every_stem_is_a_non_empty_prefix(words):
    stem_by_word = stem_words(words)
    assert stem_by_word.keys() == words
    assert all(stem and word.startswith(stem) for word, stem in stem_by_word.items())


def test_topic_is_counted_in_all_its_forms_and_the_emotion_is_not_a_keyword():
    forms = ["충전이 느려", "충전도 말썽", "충전은 왜", "충전기까지 또", "배송"]
    texts = fill_templates([f"{form} 짜증나요" for form in forms], 50)
    backgrounds = [fill_templates(["배송 짜증나요"], 60), fill_templates(["배송 좋아요"], 200)]
    first, *others = extract_keywords(texts, backgrounds, texts.clear())
    assert (first.term, first.text_share) == ("충전", 0.8)
    assert not {"짜증나요", "짜증", "충전기", "배송"} & {keyword.term for keyword in others}


def test_phrases_and_latin_words_are_keywords():
    terms = list_terms(fill_templates(["고객 센터가, USB를", "고객 센터는, usb 탓"], 40))
    assert {"고객 센터", "usb"} <= set(terms)


def test_word_of_the_whole_group_ranks_below_the_labels_topic():
    texts = fill_templates(["이어폰 소음이 짜증나요"] * 3 + ["이어폰 짜증나요"], 60)
    assert list_terms(texts, ["이어폰 좋아요"])[0] == "소음"


def test_pii_and_one_repeated_text_give_no_keywords():
    texts = fill_templates(["배송 짜증나요 minsu@example.com 010-1234-5678"], 40)
    assert list_terms(pl.concat([texts, pl.Series(["도배글 짜증나요"] * 40)])) == []
    assert list_terms(texts.clear()) == []
