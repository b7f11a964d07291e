"""Which texts a model can read."""

import polars as pl
import pytest

from maltu.pairs import join_pair
from maltu.scripts import detect_scripts, find_readable_scripts, infer_readable_scripts

KOREAN = ["배송이 빨라요", "ㅋㅋㅋ", "iPhone 최고", join_pair("AB-12", "좋아")]
ENGLISH = ["Great phone!", "ok", "Model X200 broke 😀"]
JAPANESE = ["とても良い"]
CODES = [".", "AB-1234", "10/10", "SM-G991N", join_pair("어땠어요?", "...")]
EMOJI = ["😡😡"]


@pytest.mark.parametrize(
    ("readable_scripts", "expected"),
    [
        (find_readable_scripts(pl.Series(KOREAN * 20 + ENGLISH + ["."])), KOREAN + EMOJI),
        (find_readable_scripts(pl.Series(ENGLISH)), ENGLISH + EMOJI),
        (find_readable_scripts(pl.Series(KOREAN + CODES)), KOREAN + CODES + EMOJI),
        (infer_readable_scripts(["기쁨", "분노"]), KOREAN + EMOJI),
        (infer_readable_scripts(["joy", "anger"]), KOREAN + ENGLISH + JAPANESE + EMOJI),
    ],
)
def test_model_reads_the_scripts_of_its_labelled_texts(readable_scripts, expected):
    texts = pl.Series(KOREAN + ENGLISH + JAPANESE + CODES + EMOJI)
    assert texts.filter(readable_scripts[detect_scripts(texts)]).to_list() == expected
