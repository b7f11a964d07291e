"""Small text files are read in batches, with the same result as one at a time."""

import gzip

import pytest

from maltu.tables import ReadOptions, read_rows, read_table
from maltu.tables.plain_texts import iter_unlabelled_tables


@pytest.mark.parametrize(
    "content",
    [
        "좋아요, 또 살게요",
        "\ufeff첫째 줄입니다\r\n\r\n  둘째 줄입니다\r\n\r\n",
        "배송이 빨라요\n".encode("cp949"),
        "배송이 빨라요\n".encode("utf-16"),
        gzip.compress("배송이 빨라요\n".encode()),
        '"최고"라고 하던데요\n',
        '"그가 ""좋다""고 했어요"\n',
        "내용\n배송이 빨라요\n",
        "text,label\n배송이 빨라요,긍정\n",
        "드디어 시험에 합격했어요;기쁨\n이번에도 시험에 떨어졌어요;슬픔\n",
        "합격했어요\t1\n떨어졌어요\t0\n",
        "__label__기쁨 합격했어요\n",
        "[민지] [오후 3:10] 합격했어요\n",
        "```\n합격했어요\n```\n",
    ],
)
def test_a_batch_has_the_rows_of_read_table(tmp_path, content):
    path = tmp_path / "a.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    [table] = iter_unlabelled_tables([path], ReadOptions())
    assert table.frame.equals(read_table(path, ReadOptions()).frame)


def test_a_file_per_text_is_one_table_with_labels_and_row_numbers(write_input, tmp_path):
    contents = {
        "neg/1.txt": "별로예요\n싫어요\n",
        "pos/1.txt": "좋아요\n",
        "pos/2.txt": "text\n최고예요\n",
        "pos/3.txt": "또 살게요\n",
    }
    paths = [write_input(f"data/{name}", content) for name, content in contents.items()]
    tables = iter_unlabelled_tables(paths, ReadOptions())
    assert [table.file_row_counts for table in tables] == [(2, 1), (1,), (1,)]
    rows = read_rows([tmp_path / "data"], ReadOptions(), labelled=True, add_row_numbers=True)
    assert rows.frame.select("file", "row", "sheet_row", "text", "labels").rows() == [
        (str(paths[0]), 1, 1, "별로예요", ["neg"]),
        (str(paths[0]), 2, 2, "싫어요", ["neg"]),
        (str(paths[1]), 1, 1, "좋아요", ["pos"]),
        (str(paths[2]), 1, 2, "최고예요", ["pos"]),
        (str(paths[3]), 1, 1, "또 살게요", ["pos"]),
    ]


def test_each_of_many_short_files_is_one_text(write_input, tmp_path):
    texts = [f"{index}번째 후기예요.\n\n둘째 문단입니다." for index in range(10)]
    texts[3] = "가격은\t1,000원\n배송비는\t2,500원"
    for index, text in enumerate(texts):
        write_input(f"data/{'neg' if index < 5 else 'pos'}/{index}.txt", text)
    write_input("data/pos/empty.txt", "")
    rows = read_rows([tmp_path / "data"], ReadOptions(), labelled=True)
    assert rows.frame["text"].to_list() == texts
    assert rows.frame["labels"].to_list() == [["neg"]] * 5 + [["pos"]] * 5
    assert rows.skipped == {"empty text": 1}


def test_each_line_of_many_long_files_is_one_text(write_input, tmp_path):
    for index in range(10):
        write_input(f"data/{'neg' if index < 5 else 'pos'}/{index}.txt", "써 본 후기예요\n" * 11)
    rows = read_rows([tmp_path / "data"], ReadOptions(skip_placeholders=False), labelled=True)
    assert len(rows.frame) == 110
