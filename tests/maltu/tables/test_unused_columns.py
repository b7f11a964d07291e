"""The note that names the text columns which are not read."""

import shlex

import polars as pl
import pytest

from datamodules.emotion import EmotionDataModule

ROWS = pl.DataFrame(
    {"text": f"오늘 기분이 그래요 {index}", "label": "같음" if index % 2 else "다름"}
    for index in range(40)
)
SENTENCES = pl.Series([f"어제는 이런 일이 있었어요 {index}" for index in range(40)])


@pytest.mark.parametrize(
    ("text_name", "other_name", "other_values"),
    [
        ("text", "text_pair", SENTENCES),
        ("utterance", "context", SENTENCES),
        ("내용", "제목", pl.Series(["추천", "비추"] * 20)),
        ("text", "앞말", SENTENCES),
        ("text", "reply", "thanks for your review " + SENTENCES.str.tail(2)),
    ],
)
def test_a_second_text_column_is_named(cli, tmp_path, text_name, other_name, other_values):
    path = tmp_path / "a.csv"
    ROWS.rename({"text": text_name}).insert_column(0, other_values.alias(other_name)).write_csv(
        path
    )
    expected = f"{text_name!r} is read as the text, so the model does not see {other_name!r}"
    assert expected in cli("inspect", path).err
    assert "does not see" not in cli("inspect", path, "--text_column", text_name).err

    data = EmotionDataModule(train=path)
    data.setup("fit")
    [note] = [note for note in data.notes if expected in note]
    assert f"--data.context_column {shlex.quote(other_name)}." in note


def test_metadata_is_not_named(cli, tmp_path):
    numbers = pl.int_range(40).cast(pl.String)
    ROWS.with_columns(
        context_id="c" + numbers,
        작성자="김 철수" + numbers,
        at="2024년 3월 5일 오후 3:" + numbers,
        product=pl.lit("무선 청소기 신형"),
        predicted=pl.lit("같음"),
        confidence=0.5,
        explanation=SENTENCES,
    ).write_csv(tmp_path / "a.csv")
    result = cli("inspect", tmp_path / "a.csv")
    assert (result.code, result.err) == (0, "")
