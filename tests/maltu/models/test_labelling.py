"""`classify` on large files and standard input, its flags, and explanations."""

import io
import json
import sys

import numpy as np
import polars as pl
import pytest

from maltu import Classifier, MaltuError
from maltu.labels import LabelSet
from maltu.models.explanation import MAX_PASSAGE_CHARACTERS, MAX_PASSAGE_WORDS
from maltu.models.labelling import classify
from maltu.tables import ReadOptions, limits, read_table, stream_table, write_table
from tests.helpers.runs import read_sample_emotions

# Longer than the truncation limit under the fixture `low_limit`.
LONG_TEXT = "너무 좋아 " * 100


@pytest.fixture(scope="module")
def classifier(trained_run):
    return Classifier.load(trained_run)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("maltu.tables.decoding.BLOCK_CHARACTERS", 100)
    monkeypatch.setattr("maltu.tables.formats._COLUMNAR_CHUNK_ROW_COUNT", 30)
    monkeypatch.setattr("maltu.models.labelling.ROWS_PER_CHUNK", 20)
    monkeypatch.setattr(limits, "MAX_DOCUMENT_CHARACTERS", 700)


def set_stdin(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content), encoding="utf-8"))


def read_frame(path):
    return read_table(path, ReadOptions()).frame


@pytest.mark.slow
@pytest.mark.parametrize(
    ("input_suffix", "output_suffix"),
    [("csv", "parquet"), ("parquet", "csv"), ("jsonl", "xlsx"), ("xlsx", "json"), ("tsv", "jsonl")],
)
def test_chunked_output_is_complete_and_ordered(
    cli, tmp_path, trained_run, classifier, small_chunks, low_limit, input_suffix, output_suffix
):
    texts = [*read_sample_emotions()["text"][:99], LONG_TEXT]
    source, output = tmp_path / f"in.{input_suffix}", tmp_path / f"out.{output_suffix}"
    write_table(pl.DataFrame({"id": [f"n{index}" for index in range(100)], "text": texts}), source)
    assert (
        "1 texts are over"
        in cli("classify", trained_run, "--input", source, "--output", output).err
    )
    actual, expected = read_frame(output), classifier.predict(texts)
    assert actual.columns == ["id", "text", "predicted", "confidence", "truncated"]
    assert actual["id", "text"].equals(read_frame(source))
    assert actual["predicted"].to_list() == [prediction.label for prediction in expected]
    confidences = [prediction.confidence for prediction in expected]
    assert actual["confidence"].cast(float).to_list() == pytest.approx(confidences, abs=1e-4)
    assert actual["truncated"].cast(str).to_list() == ["false"] * 99 + ["true"]
    assert sorted(tmp_path.iterdir()) == [source, output]


@pytest.mark.slow
def test_schema_and_quoting_are_inferred_from_all_chunks(tmp_path, small_chunks):
    records = [{"text": f"글 {index}", "n": index} for index in range(99)] + [
        {"text": 7, "n": 0.5, "late": "x"}
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    double_quoted_line = '"""a """"b"""" c"""\n'
    (tmp_path / "b.csv").write_text("text\n" + double_quoted_line * 200)
    (tmp_path / "c.csv").write_text("text\n" + double_quoted_line * 200 + '5" disk\n')
    for name, expected_first_row in {
        "a.jsonl": ("글 0", 0.0, None),
        "b.csv": ('a "b" c',),
        "c.csv": ('"a ""b"" c"',),
    }.items():
        with stream_table(tmp_path / name, ReadOptions()) as table:
            chunks = list(table)
        assert len(chunks) > 2 and repr(chunks[0].row(0)) == repr(expected_first_row)
        assert pl.concat(chunks).equals(read_frame(tmp_path / name))


@pytest.mark.slow
def test_errors_in_last_chunk_are_reported_before_loading_model(
    cli, tmp_path, trained_run, small_chunks, monkeypatch
):
    monkeypatch.setattr(Classifier, "load", lambda *_, **__: pytest.fail("the model was loaded"))

    def classify_with_last_row(last_row, output):
        (tmp_path / "in.csv").write_text("id,text\n" + "1,so good\n" * 300 + last_row)
        return cli(
            "classify", trained_run, "--input", tmp_path / "in.csv", "--output", tmp_path / output
        )

    assert classify_with_last_row("2,no, bad", "out.csv").refused("row 302", "double quotes")
    assert classify_with_last_row("2," + "a" * 701, "out.csv").refused("text 301", "limit")
    monkeypatch.setattr(limits, "XLSX_MAX_ROW_COUNT", 301)
    assert classify_with_last_row("2,bad", "out.xlsx").refused("out.xlsx", "a sheet holds")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_interrupt_keeps_existing_output(
    cli, tmp_path, trained_run, small_chunks, monkeypatch, suffix
):
    source, output, original_predict = (
        tmp_path / "in.csv",
        tmp_path / f"out.{suffix}",
        Classifier.predict_probabilities,
    )
    source.write_text("text\n" + "so good\n" * 50 + "stop\n")
    output.write_text("old")

    def predict_or_interrupt(self, texts, show_progress):
        if "stop" in texts:
            raise KeyboardInterrupt
        return original_predict(self, texts)

    monkeypatch.setattr(Classifier, "predict_probabilities", predict_or_interrupt)
    result = cli("classify", trained_run, "--input", source, "--output", output, "--overwrite")
    assert result.code == 130 and output.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [source, output]


def test_dataframe_input_is_classified_like_file(tmp_path, trained_run, classifier):
    rows = read_sample_emotions()[:9]
    expected = [item.label for item in classifier.predict(rows["text"])]
    assert [item.prediction.label for item in classify(trained_run, input=rows)] == expected
    classified_file = classify(trained_run, input=rows, output=tmp_path / "out.csv")
    assert read_frame(classified_file.path)["predicted"].to_list() == expected


@pytest.mark.slow
def test_standard_input_is_read_in_every_format(cli, tmp_path, trained_run, monkeypatch):
    texts = ["아, 좋다", "무서워"]
    parquet_buffer = io.BytesIO()
    pl.DataFrame({"text": texts}).write_parquet(parquet_buffer)
    for content, flags in [
        ("\r\n".join(texts).encode("cp949"), []),
        ('id,text\n1,"아, 좋다"\n2,무서워\n'.encode(), ["--input", "-"]),
        ("".join(json.dumps({"text": text}) + "\n" for text in texts).encode(), []),
        (parquet_buffer.getvalue(), []),
        (json.dumps(texts).encode(), ["--input_format", "json"]),
    ]:
        set_stdin(monkeypatch, content)
        lines = cli("classify", trained_run, "--json", *flags).out.splitlines()
        assert [json.loads(line)["text"] for line in lines] == texts
    set_stdin(monkeypatch, b"")
    assert cli("classify", trained_run).refused("standard input", "empty")
    (tmp_path / "a.csv").write_text("so good")
    with (tmp_path / "a.csv").open(encoding="utf-8") as stdin_file:
        monkeypatch.setattr(sys, "stdin", stdin_file)
        result = cli("classify", trained_run, "--output", tmp_path / "a.csv", "--overwrite")
    assert result.refused("is the input")


def test_min_confidence_leaves_uncertain_rows_unlabelled(cli, tmp_path, trained_run, classifier):
    rows = read_sample_emotions()[:40].with_columns(truncated=pl.lit("mine"))
    unfiltered = classifier.predict(rows["text"])
    min_confidence = float(np.median([prediction.confidence for prediction in unfiltered]))
    expected = [
        prediction.label if prediction.confidence > min_confidence else None
        for prediction in unfiltered
    ]
    actual = classifier.predict(rows["text"], min_confidence=min_confidence)
    assert [prediction.label for prediction in actual] == expected and expected.count(None) == 20
    assert [prediction.confidence for prediction in actual] == [
        prediction.confidence for prediction in unfiltered
    ]
    rows.write_csv(tmp_path / "in.csv")
    file_flags = ["--input", tmp_path / "in.csv", "--output", tmp_path / "out.parquet"]
    assert cli("classify", trained_run, *file_flags, "--min_confidence", 70).refused("from 0 to 1")
    cli("classify", trained_run, *file_flags, "--min_confidence", min_confidence)
    output_frame = read_frame(tmp_path / "out.parquet")
    assert (
        output_frame["predicted"].to_list() == expected
        and not output_frame["confidence"].has_nulls()
    )
    assert output_frame.columns[-4:] == ["truncated", "predicted", "confidence", "truncated_2"]
    with pytest.raises(MaltuError, match="from 0 to 1"):
        classifier.predict("글", min_confidence=float("nan"))


class KeywordCountScorer:
    """Each 좋다 adds 2 to the first logit, and each 싫다 adds 1 to the second."""

    characters_read = 0

    def compute_logits(self, texts, show_progress=False):
        self.characters_read += texts.str.len_chars().sum()
        counts = [[2 * text.count("좋다"), text.count("싫다")] for text in texts]
        return np.array(counts, np.float32), np.zeros(len(texts), bool)


def compute_sigmoid(value):
    return 1 / (1 + np.exp(-value))


def test_word_weight_is_probability_decrease_under_occlusion():
    classifier = Classifier(KeywordCountScorer(), LabelSet(["a", "b"]), 128)
    mixed, blank, single = classifier.explain(["영화 좋다\n싫다", None, "싫다"])
    expected = {
        "영화": 0,
        "좋다": compute_sigmoid(1) - compute_sigmoid(-1),
        "싫다": compute_sigmoid(1) - compute_sigmoid(2),
    }
    assert dict(mixed) == pytest.approx(expected, abs=1e-6) and list(dict(mixed)) == list(expected)
    assert blank == [] and single == [("싫다", pytest.approx(compute_sigmoid(1) - 0.5))]
    assert classifier.explain([]) == []
    # The first label is more probable, but only the second passes its threshold.
    [multi_label] = Classifier(
        KeywordCountScorer(), LabelSet(["a", "b"], [0.99, 0.6]), 128
    ).explain("좋다 싫다")
    assert dict(multi_label) == pytest.approx({"좋다": 0, "싫다": compute_sigmoid(1) - 0.5})


@pytest.mark.parametrize("filler", ["영화", "영화" * 50])
@pytest.mark.parametrize("keyword_index", [0, 2500, 5000])
def test_long_text_is_explained_by_its_top_passage(filler, keyword_index):
    words = [f"{filler}{number}" for number in range(5000)]
    scorer, text = (
        KeywordCountScorer(),
        " ".join([*words[:keyword_index], "좋다", *words[keyword_index:]]),
    )
    [explanation] = Classifier(scorer, LabelSet(["a", "b"]), 128).explain(text)
    assert len(explanation) == 5001 and [word for word, weight in explanation if weight] == ["좋다"]
    assert explanation[keyword_index][1] > 0.3
    assert (
        scorer.characters_read <= 2 * len(text) + (MAX_PASSAGE_WORDS + 1) * MAX_PASSAGE_CHARACTERS
    )


@pytest.mark.slow
def test_explanations_appear_in_every_output_format(
    cli, tmp_path, trained_run, classifier, low_limit
):
    text = read_sample_emotions()["text"][1]
    [expected] = classifier.explain(text)
    top_word = "{} ({:+.3f})".format(*max(expected, key=lambda pair: pair[1]))
    short_line, long_line = cli(
        "classify", trained_run, "--explain", text, LONG_TEXT
    ).out.splitlines()
    assert short_line.split("\t")[3].startswith(top_word)
    assert "(truncated)" in long_line and "(truncated)" not in short_line
    record = json.loads(cli("classify", trained_run, "--explain", "--json", text).out)
    assert [*map(tuple, record["explanation"])] == expected
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    file_flags = ["--input", tmp_path / "a.txt", "--output", tmp_path / "a.csv"]
    cli("classify", trained_run, "--explain", *file_flags)
    assert read_frame(tmp_path / "a.csv")["explanation"][0].startswith(top_word)
