"""Several files or a directory as input, `--overwrite`, `--columns`, and a header with no rows."""

import json
from datetime import date

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maltu import Classifier
from maltu.pairs import split_pair
from maltu.tables import ReadOptions, stream_tables, write_table

JANUARY = pl.DataFrame(
    {"id": [7, 8], "날짜": [date(2024, 1, 5)] * 2, "text": ["너무 좋아", "밤길이 무서워"]}
)
FEBRUARY = pl.DataFrame(
    {"리뷰": ["진짜 열받네"], "날짜": ["2024-02-01"], "ID": ["009"], "별점": [1]}
)


@pytest.fixture
def directory(tmp_path):
    """Two months in different formats and layouts, and a month with a header and no rows."""
    write_table(JANUARY, tmp_path / "reviews/1.xlsx")
    write_table(FEBRUARY, tmp_path / "reviews/2.csv")
    write_table(JANUARY.clear(), tmp_path / "reviews/3.csv")
    return tmp_path / "reviews"


def test_classify_concatenates_a_directory(cli, tmp_path, trained_run, directory):
    output = tmp_path / "out.json"
    assert cli("classify", trained_run, "--input", directory, "--output", output).code == 0
    rows = json.loads(output.read_text(encoding="utf-8"))
    assert [(row["id"], row["file"], row["별점"]) for row in rows] == [
        (7, "1.xlsx", None),
        (8, "1.xlsx", None),
        ("009", "2.csv", "1"),
    ]
    predictions = Classifier.load(trained_run).predict([row["text"] for row in rows])
    assert [row["confidence"] for row in rows] == pytest.approx(
        [prediction.confidence for prediction in predictions], abs=1e-5
    )
    # A file that is named twice is read once.
    result = cli("classify", trained_run, "--input", directory / "2.csv", directory)
    assert [line.split("\t")[-1] for line in result.out.splitlines()] == [
        *FEBRUARY["리뷰"],
        *JANUARY["text"],
    ]


def test_summarise_groups_several_files(cli, trained_run, directory):
    command = ["summarise", trained_run, "--json"]
    result = cli(*command, *sorted(directory.iterdir()), "--over=날짜", "--every=month")
    periods = [(group["period"], group["rows"]) for group in json.loads(result.out)["groups"]]
    assert periods == [("2024-01-01", 2), ("2024-02-01", 1)]
    groups = json.loads(cli(*command, directory, "--by=file").out)["groups"]
    assert [(group["group"], group["rows"]) for group in groups] == [("1.xlsx", 2), ("2.csv", 1)]
    assert cli(*command, directory, "--by=별점").refused("1.xlsx", "no column '별점'")
    assert cli(*command, directory, directory / "none.csv").refused("none.csv", "no such file")


def test_outputs_in_the_input_directory_are_replaced_and_never_read(cli, trained_run, directory):
    classify_command = ["classify", trained_run, "--input", directory, "--output"]
    summarise_command = ["summarise", trained_run, directory, "--json", "--output"]
    report_flags = ["--report", directory / "shares.html"]
    assert cli("summarise", trained_run, directory, "--sample", directory / "sample.xlsx").code == 0
    for flags in ([], ["--overwrite"]):
        assert cli(*classify_command, directory / "out.csv", *flags).out.startswith("3 rows")
        result = cli(*summarise_command, directory / "shares.xlsx", *report_flags, *flags)
        assert json.loads(result.out)["groups"][0]["rows"] == 3
    assert cli(*summarise_command, directory / "shares.xlsx").refused("exists", "--overwrite")


def test_overwrite_spares_the_inputs_and_the_model(cli, tmp_path, trained_run, directory):
    (tmp_path / "link.csv").symlink_to(directory / "2.csv")
    for path, cause in {
        directory / "2.csv": "is the input",
        directory / "3.csv": "is the input",
        tmp_path / "link.csv": "is the input",
        trained_run / "model/config.json": "file of the model",
    }.items():
        content = path.read_bytes()
        for command in (
            ["classify", trained_run, "--input", directory, "--output"],
            ["summarise", trained_run, directory, "--output"],
            ["summarise", trained_run, directory, "--report"],
        ):
            assert cli(*command, path, "--overwrite").refused(cause)
        assert path.read_bytes() == content


@settings(max_examples=10)
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.sampled_from(["csv", "parquet"])), min_size=2, max_size=4
    )
)
def test_every_row_is_read_once_and_in_order(tmp_path_factory, files):
    directory = tmp_path_factory.mktemp("parts")
    paths, expected = [], []
    for index, (row_count, suffix) in enumerate(files):
        texts = [f"좋아 {index} {row}" for row in range(row_count)]
        paths.append(directory / f"{index}.{suffix}")
        write_table(pl.DataFrame({"text": texts}, {"text": pl.String}), paths[-1])
        expected += [(text, str(paths[-1])) for text in texts]
    with stream_tables(paths, ReadOptions()) as table:
        for chunks in (table, table.iter_original_chunks()):
            assert [row for chunk in chunks for row in chunk.rows()] == expected


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_header_without_rows_gives_a_header_without_rows(cli, tmp_path, trained_run, suffix):
    source, output = tmp_path / f"empty.{suffix}", tmp_path / "out.csv"
    write_table(JANUARY.clear(), source)
    result = cli("classify", trained_run, "--input", source)
    assert (result.code, result.out) == (0, "")
    assert cli("classify", trained_run, "--input", source, "--output", output).code == 0
    assert output.read_text("utf-8-sig") == "id,날짜,text,predicted,confidence,truncated\n"


def test_summarise_accepts_a_header_without_rows(cli, tmp_path, trained_run, directory):
    output = tmp_path / "shares.csv"
    command = ["summarise", trained_run, directory / "3.csv", "--by=id", "--over=날짜"]
    assert cli(*command, "--output", output, "--report", tmp_path / "shares.html").code == 0
    shares = pl.read_csv(output)
    assert shares.is_empty() and {"label", "share"} <= set(shares.columns)
    assert json.loads(cli(*command, "--json").out)["groups"] == []


def test_columns_write_a_submission(cli, tmp_path, trained_run):
    source, output = tmp_path / "test.csv", tmp_path / "submission.csv"
    source.write_text("id,document,predicted\n007,너무 좋아,x\n-1,무서워,x\n", encoding="utf-8")
    first, second = Classifier.load(trained_run).predict(["너무 좋아", "무서워"])
    command = ["classify", trained_run, "--input", source, "--output", output, "--overwrite"]
    assert cli(*command, "--columns", "id,predicted:label").code == 0
    expected = f"id,label\n007,{first.label}\n-1,{second.label}\n".encode()
    assert output.read_bytes() == expected

    assert cli(*command, "--columns=id,lable").refused("'lable'", "'document'", "'confidence'")
    assert cli(*command, "--columns=id,predicted:id").refused("two columns named 'id'")
    assert cli(*command, "--columns=id,").refused("empty name")
    assert cli(*command[:4], "--columns=id").refused("requires --output")
    assert output.read_bytes() == expected

    assert cli(*command, f"--columns=probability_{first.label}:score,id").code == 0
    assert pl.read_csv(output).row(0) == (pytest.approx(first.confidence, abs=1e-5), 7)


def test_model_may_follow_the_input(cli, trained_run, directory):
    expected = cli("classify", trained_run, "--input", directory, "--json").out
    assert len(expected.splitlines()) == 3
    assert cli("classify", "--input", directory, trained_run, "--json").out == expected


@pytest.mark.parametrize("first_context", [5, None, ["앞", "말"]], ids=str)
def test_context_columns_of_other_names_and_types_are_merged(tmp_path, first_context):
    write_table(pl.DataFrame({"앞말": [first_context], "text": ["좋아"]}), tmp_path / "1.parquet")
    write_table(pl.DataFrame({"context": ["왜 그래"], "text": ["싫어"]}), tmp_path / "2.csv")
    with stream_tables(tmp_path, ReadOptions(model_context_column="앞말")) as table:
        assert split_pair(table.read_texts(pl.concat(table))[1]) == ("왜 그래", "싫어")
        _, original_chunk = table.iter_original_chunks()
    assert original_chunk.rows(named=True) == [{"앞말": "왜 그래", "text": "싫어", "file": "2.csv"}]
