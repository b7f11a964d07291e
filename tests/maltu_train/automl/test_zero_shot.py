"""`auto --labels` with few labelled rows or none, and the labelling sheet that it writes."""

import polars as pl
import pytest

import maltu_train
from maltu import Classifier, MaltuError
from maltu.tables import write_table
from tests.helpers.auto_runs import LABEL_NAMES, make_separable_rows
from tests.helpers.runs import read_metrics, read_saved_split

pytestmark = [pytest.mark.usefixtures("default_encoders"), pytest.mark.slow]

ROWS = make_separable_rows(150)


def run_auto(rows, output_directory, **settings):
    """Run `auto` without public labels, which mean nothing to a randomly initialised encoder."""
    return maltu_train.auto(rows, output_dir=output_directory, public_labels=False, **settings)


def read_sheet(result):
    return pl.read_excel(result.output_dir / "to_label.xlsx").cast({"label": pl.String})


def fill_sheet(result, labelled_count):
    """Return the run's labelling sheet with the true labels of its first `labelled_count` rows."""
    sheet = read_sheet(result).drop("label").join(ROWS, "text", maintain_order="left")
    label = pl.when(pl.int_range(pl.len()) < labelled_count).then("label")
    return sheet.select("text", label, "choices", "suggested", "doubt")


@pytest.fixture(scope="module")
def zero_shot_run(tmp_path_factory, default_encoders):
    texts = pl.concat([ROWS["text"], pl.Series(["=1+1 기쁨 기쁨"])]).to_frame()
    rows = texts.with_columns(rating=pl.int_range(pl.len()) % 5 + 1)
    return run_auto(rows, tmp_path_factory.mktemp("zero_shot") / "run", labels="기쁨, 분노,슬픔")


def test_label_names_alone_give_an_unscored_model(cli, zero_shot_run):
    assert "score is unknown" in str(zero_shot_run)
    assert "macro-F1" not in str(zero_shot_run)
    assert "score is unknown" in zero_shot_run.report.read_text(encoding="utf-8")
    assert "not calibrated" in (zero_shot_run.model_dir / "README.md").read_text(encoding="utf-8")
    assert maltu_train.evaluate(zero_shot_run.output_dir, ROWS).scores["accuracy"] > 0.8
    sheet = read_sheet(zero_shot_run)
    assert sheet.columns == ["text", "rating", "label", "choices", "suggested", "doubt"]
    assert len(sheet) == sheet["label"].null_count() == len(ROWS) + 1
    assert "=1+1 기쁨 기쁨" in sheet["text"]
    assert sheet["text"][:20].to_list() != ROWS["text"][:20].to_list()
    repeated = cli("auto", "--config", zero_shot_run.output_dir / "config.yaml")
    assert "already finished" in repeated.err
    assert repeated.out == f"{zero_shot_run}\n"


@pytest.mark.parametrize("labelled_count", [0, 12, 80])
def test_sheet_trains_on_its_labels_and_not_its_suggestions(
    zero_shot_run, tmp_path, labelled_count
):
    sheet = fill_sheet(zero_shot_run, labelled_count)
    write_table(sheet, tmp_path / "sheet.xlsx")
    result = run_auto(tmp_path / "sheet.xlsx", tmp_path / "run", folds=0)
    assert Classifier.load(result.model_dir).labels == LABEL_NAMES
    if labelled_count < 30:
        assert result.metrics["test"] == {}
        assert read_sheet(result)["label"].count() == labelled_count
    else:
        split_names = ("train", "validation", "test")
        splits = pl.concat(read_saved_split(result.output_dir, name) for name in split_names)
        assert set(splits["text"]) == set(sheet["text"][:labelled_count])


def test_descriptions_replace_numeric_names_and_a_test_file_is_scored(cli, tmp_path):
    texts_file, test_file = tmp_path / "texts.txt", tmp_path / "test.csv"
    ROWS["text"].to_frame().write_csv(texts_file, include_header=False)
    numbers = {name: str(index) for index, name in enumerate(LABEL_NAMES)}
    ROWS[:60].with_columns(pl.col("label").replace(numbers)).write_csv(test_file)
    arguments = ["auto", texts_file, "--public_labels=false", f"--output_dir={tmp_path}/run"]
    assert cli(*arguments, "--labels=0,1,2").refused("describe them")
    result = cli(*arguments, "--labels=0:기쁨,1:분노,2:슬픔", "--test", test_file)
    assert "Test: macro-F1" in result.out
    assert "unknown" not in result.out
    metrics = read_metrics(tmp_path / "run")
    assert metrics["test"]["accuracy"] > 0.7
    assert metrics["data"]["rows"]["unlabelled"] == len(ROWS) - 60


def test_label_without_rows_is_kept(tmp_path):
    rows = ROWS.with_columns(pl.col("label").replace("슬픔", None))
    result = run_auto(rows, tmp_path, labels=LABEL_NAMES, folds=0)
    assert Classifier.load(tmp_path).labels == LABEL_NAMES
    assert "No row is labelled 슬픔" in str(result)


def test_multi_label_sheet_with_unlabelled_rows_is_rejected(zero_shot_run, tmp_path):
    labels = pl.Series(["기쁨|슬픔", "기쁨", "슬픔", "분노|슬픔", "분노"] * 25)
    sheet = read_sheet(zero_shot_run)
    sheet = sheet.with_columns(label=labels.extend_constant(None, len(sheet) - len(labels)))
    for rows, label_names in [
        (sheet, None),
        (sheet["text", "label"], LABEL_NAMES),
        (sheet.drop("suggested", "doubt"), None),
    ]:
        with pytest.raises(MaltuError, match="would count as having none"):
            maltu_train.auto(rows, labels=label_names, output_dir=tmp_path)


def test_choices_column_declares_the_labels(zero_shot_run, tmp_path):
    sheet = fill_sheet(zero_shot_run, 12).with_columns(suggested=pl.lit("분노"))
    with pytest.raises(MaltuError, match=r"'기뿜'.*did you mean '기쁨'"):
        maltu_train.auto(sheet.with_columns(pl.col("label").replace("기쁨", "기뿜")))
    result = run_auto(sheet, tmp_path / "mapped", label_map={"분노": "나쁨", "슬픔": "나쁨"})
    assert Classifier.load(result.model_dir).labels == ["기쁨", "나쁨"]
    sheet = fill_sheet(zero_shot_run, 90)
    result = run_auto(sheet, tmp_path / "dropped", drop_labels=["슬픔"], folds=0)
    assert Classifier.load(result.model_dir).labels == LABEL_NAMES[:2]


def test_existing_labels_are_never_ignored(tmp_path):
    ROWS[:100].write_csv(tmp_path / "labelled.csv")
    ROWS[100:].select("text").write_csv(tmp_path / "texts.csv")
    result = run_auto(tmp_path, tmp_path / "run", labels=LABEL_NAMES, folds=0)
    assert sum(result.metrics["data"]["rows"].values()) == 100
    topics = ROWS.select(
        "text", 유형=pl.col("label").replace(LABEL_NAMES, ["배송", "환불", "문의"])
    )
    with pytest.raises(MaltuError, match="'유형' has the labels' names"):
        maltu_train.auto(topics, labels="배송,환불,문의")
    numeric_labels = ROWS.select("text", 판정=(pl.col("label") == "기쁨").cast(int))
    with pytest.raises(MaltuError, match="--label_column"):
        maltu_train.auto(numeric_labels, labels="0:부정,1:긍정")
    joined_labels = pl.when(pl.int_range(pl.len()) % 5 < 3).then(pl.col("label") + "|공포")
    multi_label_rows = ROWS.with_columns(label=joined_labels.otherwise("label"))
    with pytest.raises(MaltuError, match="--label_separator"):
        maltu_train.auto(multi_label_rows, labels=[*LABEL_NAMES, "공포"])


def test_sheet_keeps_groups_and_descriptions(tmp_path):
    rows = ROWS.select("text", author=pl.int_range(pl.len()) // 3)
    labels = {"a": "기쁨, 아주", "b": "분노"}
    first_sheet = read_sheet(run_auto(rows, tmp_path / "first", labels=labels, group_column=2))
    second_sheet = read_sheet(run_auto(first_sheet, tmp_path / "second", group_column=2))
    assert second_sheet.sort("text").equals(first_sheet.sort("text"))
    assert second_sheet["author"].n_unique() == 50


def test_column_of_scores_is_not_read_as_labels(tmp_path):
    rows = ROWS.select("text", score=pl.int_range(pl.len()) / 7)
    assert run_auto(rows, tmp_path, labels=LABEL_NAMES).metrics["test"] == {}


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"labels": "기쁨"}, "two or more"),
        ({"labels": "joy,Joy"}, "twice"),
        ({"labels": "기쁨:좋다, 아주 신이 나고 즐거운 글,분노"}, "commas only separate labels"),
        ({"labels": "기쁨,분노"}, "rows have '슬픔'"),
        ({"labels": "가,나", "folds": 3}, "--folds needs 30"),
        ({"labels": "가,나", "minutes": 0.01}, "more --minutes"),
    ],
)
def test_invalid_labels_start_no_run(tmp_path, settings, expected_message):
    with pytest.raises(MaltuError, match=expected_message):
        maltu_train.auto(ROWS, output_dir=tmp_path, **settings)
    assert not (tmp_path / "run.json").exists()
