"""Reading a context column."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.inspection import inspect
from maltu import MaltuError
from maltu.pairs import split_pair
from maltu.tables import ReadOptions, read_rows, stream_tables, write_table
from maltu.tables.contexts import split_pair_column
from maltu.tables.in_memory import to_in_memory_table
from maltu.text import normalise_texts

CONTEXTS = [f"어제는 이런 일이 있었어요 {index}" for index in range(40)]
TEXTS = [f"오늘 기분이 그래요 {index}" for index in range(40)]
LABELS = ["기쁨", "분노"] * 20


def read_pairs(source, labelled=True, **options):
    source = to_in_memory_table(source) if isinstance(source, pl.DataFrame) else source
    rows = read_rows([source], ReadOptions(**options), labelled=labelled)
    return list(map(split_pair, rows.frame["text"]))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
@pytest.mark.parametrize(
    ("context_name", "text_name"),
    [("제목", "내용"), ("context", "utterance"), ("text", "text_pair"), ("premise", "hypothesis")],
)
def test_the_context_is_not_inferred_as_the_text(tmp_path, suffix, context_name, text_name):
    path = tmp_path / f"rows.{suffix}"
    write_table(pl.DataFrame({context_name: CONTEXTS, text_name: TEXTS}), path)
    expected = list(zip(CONTEXTS, TEXTS, strict=True))
    assert read_pairs(path, False, context_column=context_name) == expected
    assert read_pairs(path, False, model_context_column=context_name) == expected


def test_the_context_is_not_inferred_as_the_label(tmp_path):
    rows = pl.DataFrame({"emotion": LABELS[::-1], "text": TEXTS, "label": LABELS})
    rows.write_csv(tmp_path / "rows.tsv", separator="\t", include_header=False)
    for source, column in [(rows, "emotion"), (tmp_path / "rows.tsv", "1")]:
        facts = inspect(source, context_column=column).facts
        assert facts["label_column"] in ("label", "column_3")
        assert facts["context_preview"][:2] == ["분노", "기쁨"]


def test_lists_of_turns_numbers_and_blanks_are_contexts():
    rows = pl.DataFrame({"turns": [["가", "나"], [], None], "id": [7, 8, None], "text": TEXTS[:3]})
    for column, expected in {"turns": ["가 나", "", ""], "id": ["7", "8", ""]}.items():
        assert [pair[0] for pair in read_pairs(rows, False, context_column=column)] == expected


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"context_column": "title"}, "no column 'title'; give --context_column one of"),
        ({"context_column": "text", "text_column": "text"}, "'text' is the text column"),
        ({"context_column": "label", "label_column": "label"}, "'label' is the label column"),
        ({"model_context_column": "title"}, "trained with contexts from the column 'title'"),
    ],
)
def test_an_invalid_context_column_is_refused(options, expected_error):
    with pytest.raises(MaltuError, match=expected_error):
        read_pairs(pl.DataFrame({"text": TEXTS, "label": LABELS}), **options)


def test_plain_lines_have_no_context_column(tmp_path):
    path = tmp_path / "lines.txt"
    path.write_text("\n".join(TEXTS), encoding="utf-8")
    with pytest.raises(MaltuError, match="or '' to read the texts without contexts"):
        read_pairs(path, False, model_context_column="title")
    plain_pairs = read_pairs(path, False, model_context_column="title", context_column="")
    assert plain_pairs == [("", text) for text in TEXTS]


def test_each_of_several_files_has_its_own_context_column(tmp_path):
    pl.DataFrame({"text": CONTEXTS, "text_pair": TEXTS}).write_csv(tmp_path / "a.csv")
    pl.DataFrame({"context": CONTEXTS, "text": TEXTS}).write_ndjson(tmp_path / "b.jsonl")
    with stream_tables(tmp_path, ReadOptions(model_context_column="text")) as table:
        pairs = [split_pair(pair) for chunk in table for pair in table.read_texts(chunk)]
    assert pairs == 2 * list(zip(CONTEXTS, TEXTS, strict=True))


def test_a_frequent_reply_is_no_placeholder_but_a_missing_review_is():
    texts = ["그건 내일 이야기합시다"] * 30 + ["작성된 후기가 없습니다"] * 10 + TEXTS
    rows = pl.DataFrame({"context": CONTEXTS * 2, "text": texts, "label": LABELS * 2})
    assert inspect(rows).facts["rows"] == 40
    facts = inspect(rows, context_column="context").facts
    assert facts["skipped"] == {"placeholder '작성된 후기가 없습니다'": 10}


def test_copies_of_a_text_conflict_only_in_the_same_context():
    rows = pl.DataFrame(
        {"context": ["가", "나", "나!", ""], "text": ["그래 알았어"] * 4, "label": LABELS[:4]}
    )
    facts = inspect(rows, context_column="context").facts
    assert (facts["duplicates"], facts["conflicting_labels"]) == (1, 1)
    facts = inspect(rows[[0, 1, 3]], context_column="context").facts
    assert (facts["duplicates"], facts["conflicting_labels"]) == (0, 0)


@given(st.lists(st.tuples(*[st.text("가a \n;\u037e\u1100\u1161", max_size=4)] * 2), min_size=1))
def test_pairs_split_into_the_columns_that_they_were_read_from(cells):
    rows = pl.DataFrame(cells, ["context", "text"], orient="row").with_columns(
        pl.col("text") + "다"
    )
    options = ReadOptions(context_column="context")
    pairs = read_rows([to_in_memory_table(rows)], options, labelled=False).frame
    expected = pl.DataFrame(map(normalise_texts, rows))
    assert split_pair_column(pairs, with_contexts=True).equals(expected)
