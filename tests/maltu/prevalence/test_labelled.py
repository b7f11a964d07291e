"""`summarise` with a labelled sample, with unreadable rows, and with each kind of error record."""

import json
import shutil

import numpy as np
import openpyxl
import polars as pl
import pytest
from safetensors.numpy import load_file

import maltu
from maltu.metrics.confusions import CONFUSION_FILE_NAME, fit_soft_confusion
from maltu.models.confusion_record import load_model_confusion
from maltu.prevalence.estimates import Method
from maltu.text import compute_text_keys
from maltu.training_text_filter import TrainingTextFilter
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.tfidf import TfidfEstimator
from tests.helpers.auto_runs import LABEL_NAMES, make_separable_rows
from tests.helpers.releases import extract_release


def save_tfidf_model(directory, multi_label):
    """Save a model without a record of its errors in `directory`, and return that path."""
    rows = make_separable_rows(90).with_columns(labels=pl.concat_list("label"))
    estimator = TfidfEstimator()
    estimator.fit(LabelledTexts.from_frame(rows, list(LABEL_NAMES), multi_label, "rows"))
    estimator.save(directory)
    return directory


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tfidf_model(tmp_path_factory.mktemp("tfidf") / "model", multi_label=False)


@pytest.fixture(scope="module")
def reviews():
    """The same texts under two products. Whatever they say, all those of B are angry."""
    rows = make_separable_rows(300, seed=1).select(내용="text", label="label")
    products = [rows.with_columns(제품=pl.lit("A")), rows.with_columns(label=pl.lit("분노"))]
    return pl.concat(products, how="diagonal").fill_null("B").with_row_index("번호")


def get_anger(summary, group):
    return summary.totals.filter(group=group, label="분노")["share", "low", "high"].row(0)


def test_filled_sample_sheet_anchors_each_group(cli, tmp_path, model, reviews):
    data_path, sheet_path = tmp_path / "reviews.csv", tmp_path / "sample.xlsx"
    reviews.rename({"label": "비고"}).write_csv(data_path)
    command = ["summarise", model, data_path, "--by", "제품", "--json"]
    unanchored = json.loads(cli(*command, "--sample", sheet_path, "--sample_size", 60).out)
    assert unanchored["groups"][1]["shares"]["분노"]["value"] < 0.5
    assert unanchored["groups"][1]["shares"]["분노"]["low"] is None
    assert cli(*command, "--sample", sheet_path, "--overwrite").refused("already exists")
    assert cli(*command, "--labelled", sheet_path).refused("no row has a label", "true_label")

    workbook = openpyxl.load_workbook(sheet_path)
    header, *rows = workbook.active.iter_rows()
    assert [cell.value for cell in header] == ["번호", "내용", "true_label", "비고", "제품"]
    assert [row[4].value for row in rows] == ["A", "B"] * 60
    assert "분노" in workbook.active.data_validations.dataValidation[0].formula1
    row_numbers = [int(row[0].value) for row in rows]
    assert reviews["내용"].gather(row_numbers).to_list() == [row[1].value for row in rows]
    # The person stops early.
    for row in rows[:100]:
        row[2].value = row[3].value
    workbook.save(sheet_path)

    anchored = json.loads(cli(*command, "--labelled", sheet_path).out)
    assert (anchored["labelled_rows"], anchored["corrected"]) == (100, True)
    for entry in anchored["groups"]:
        actual = (reviews.filter(제품=entry["group"])["label"] == "분노").mean()
        anger = entry["shares"]["분노"]
        assert anger["low"] <= actual <= anger["high"] < anger["low"] + 0.3
    assert cli(*command, "--labelled", sheet_path, "--output", sheet_path, "--overwrite").refused(
        "is the input"
    )


def test_thin_periods_follow_their_anchored_group(model, reviews):
    dates = pl.format("2024-01-{}", pl.col("번호") % 20 + 10)
    rows = reviews.with_columns(날짜=dates)
    labelled = rows.filter(제품="B").sample(60, seed=0)
    summary = maltu.summarise(model, rows, by="제품", over="날짜", every="day", labelled=labelled)
    periods = summary.shares.filter(group="B", label="분노")
    assert periods["share"].mean() > 0.85
    assert periods["low"].is_null().all()
    assert get_anger(summary, "B")[1] > 0.85
    assert get_anger(summary, "A")[1] is None


@pytest.mark.parametrize("multi_label", [False, True])
def test_rows_labelled_as_other_are_in_no_share(tmp_path, multi_label):
    model = save_tfidf_model(tmp_path / "model", multi_label)
    row_index = pl.int_range(pl.len())
    rows = make_separable_rows(300, seed=5).with_columns(
        label=pl.when(row_index % 5 < 2).then("label").otherwise(pl.lit("기타")),
        day=pl.format("2024-01-{}", row_index % 19 + 10),
    )
    summary = maltu.summarise(
        model, rows, over="day", every="day", labelled=rows[:150], sample=tmp_path / "sample.xlsx"
    )
    for label, share, low, high in summary.overall["label", "share", "low", "high"].rows():
        assert low <= (rows["label"] == label).mean() <= high
        assert share < 0.25
    assert summary.overall["share"].sum() == pytest.approx(0.4, abs=0.03)
    assert summary.shares["share"].sum() / 19 == pytest.approx(0.4, abs=0.1)
    assert "none of the model's labels: 90" in str(summary)
    sheet = openpyxl.load_workbook(tmp_path / "sample.xlsx").active
    assert "기타" in sheet.data_validations.dataValidation[0].formula1


def test_labelled_rows_decide_the_order_of_findings(model, reviews):
    # The model sees no difference. By the labels, B has more 분노, and C has far more 슬픔.
    rows = reviews.filter(제품="A").with_row_index("index")
    groups = [
        rows.with_columns(
            제품=pl.lit(group),
            label=pl.when(pl.col("index") % 10 < tenths).then(pl.lit(label)).otherwise("label"),
        )
        for group, label, tenths in [("A", "", 0), ("B", "분노", 4), ("C", "슬픔", 10)]
    ]
    rows = pl.concat(groups)
    first = maltu.summarise(model, rows, by="제품", labelled=rows).findings[0]
    assert (first.group, first.label) == ("C", "슬픔")


def test_blank_cells_of_a_multi_label_sample_can_mean_no_label(tmp_path):
    model = save_tfidf_model(tmp_path / "model", multi_label=True)
    rows = make_separable_rows(200, seed=2)
    rows = rows.with_columns(label=pl.when(label="분노").then("label"))
    with pytest.raises(maltu.MaltuError, match="--blank_labels skip"):
        maltu.summarise(model, rows, labelled=rows[:100])
    summary = maltu.summarise(model, rows, labelled=rows[:100], blank_labels="keep")
    assert summary.labelled_rows == 100
    for label, low, high in summary.overall["label", "low", "high"].rows():
        assert low <= rows["label"].eq_missing(label).mean() <= high < low + 0.3


def test_invalid_labelled_rows_are_rejected_before_the_model_loads(model, reviews, monkeypatch):
    monkeypatch.setattr("maltu.Classifier.load", None)
    sample = reviews.sample(40, seed=0)
    is_third_row = pl.int_range(pl.len()) == 2
    foreign = sample.with_columns(
        내용=pl.when(is_third_row).then(pl.lit("딴 글")).otherwise("내용")
    )
    with pytest.raises(maltu.MaltuError, match=r"1 of 40 .* such as row 3, '딴 글'"):
        maltu.summarise(model, reviews, labelled=foreign)
    unknown = sample.with_columns(
        label=pl.when(is_third_row).then(pl.lit("당황")).otherwise("label")
    )
    with pytest.raises(maltu.MaltuError, match=r"'당황'.*write 기타"):
        maltu.summarise(model, reviews, labelled=unknown)
    with pytest.raises(maltu.MaltuError, match="--sample_size"):
        maltu.summarise(model, reviews, sample_size=0)


def test_rows_that_the_model_was_trained_on_count_without_its_predictions(tmp_path, model):
    rows = make_separable_rows(300, seed=3)
    trained_model = shutil.copytree(model, tmp_path / "model")
    keys = np.sort(compute_text_keys(rows["text"][:60]))
    TrainingTextFilter(keys).to_bloom_filters().save(trained_model)
    # A row that is listed twice counts once.
    labelled = pl.concat([rows[:60], rows[:10]])
    overall = maltu.summarise(trained_model, rows, labelled=labelled).overall
    expected = [(rows["label"][:60] == label).mean() for label in overall["label"]]
    assert overall["share"].to_list() == pytest.approx(expected, abs=1e-4)
    assisted = maltu.summarise(model, rows, labelled=labelled).overall
    assert (assisted["high"] - assisted["low"] < overall["high"] - overall["low"]).all()


def test_unreadable_rows_are_set_aside_and_counted(model):
    rows = make_separable_rows(100, seed=4)
    unreadable = pl.DataFrame({"text": ["Great phone", "SM-G991N", "."] * 50, "label": "분노"})
    mixed = pl.concat([rows, unreadable])
    summary = maltu.summarise(model, mixed)
    assert summary.overall.equals(maltu.summarise(model, rows).overall)
    assert summary.unreadable_rows == 150
    assert "Great phone" in str(summary)
    assert maltu.summarise(model, mixed, labelled=mixed).labelled_rows == len(rows)
    assert maltu.summarise(model, mixed, skip_unreadable=False).overall["rows"][0] == len(mixed)
    with pytest.raises(maltu.MaltuError, match="--skip_unreadable false"):
        maltu.summarise(model, unreadable)


@pytest.mark.slow
def test_correction_applies_to_copies_exports_and_older_runs(cli, tmp_path, accurate_run):
    rows = make_separable_rows(400, seed=1)

    def summarise_overall(model):
        summary = maltu.summarise(model, rows)
        return summary.held_out_rows, summary.overall["share"].to_list()

    held_out_count, shares = summarise_overall(accurate_run)
    assert held_out_count
    copied_model = shutil.copytree(accurate_run / "model", tmp_path / "copy")
    assert summarise_overall(copied_model) == (held_out_count, shares)

    # An older run has no confusion file, so the confusion comes from its saved predictions.
    older_run = shutil.copytree(
        accurate_run, tmp_path / "run", ignore=shutil.ignore_patterns(CONFUSION_FILE_NAME)
    )
    assert summarise_overall(older_run) == (held_out_count, shares)
    cli("export", older_run, "--output_dir", tmp_path / "export")
    exported = summarise_overall(tmp_path / "export")
    assert exported == (held_out_count, pytest.approx(shares, abs=1e-3))

    # Outside its run, that model has nothing to correct with.
    standalone_model = shutil.copytree(older_run / "model", tmp_path / "standalone")
    classifier = maltu.Classifier.load(standalone_model)
    decisions = [prediction.label for prediction in classifier.predict(rows["text"])]
    counted_shares = [round(decisions.count(label) / len(rows), 4) for label in classifier.labels]
    assert summarise_overall(standalone_model) == (0, counted_shares)
    assert "plain counts" in str(maltu.summarise(standalone_model, rows[:5]))
    # A confusion from three rows is ignored.
    fit_soft_confusion(np.arange(3), np.eye(3), rows["text"][:3]).save(standalone_model)
    assert summarise_overall(standalone_model)[0] == 0


@pytest.mark.slow
def test_record_without_lengths_still_corrects_but_gives_no_interval(tmp_path):
    extract_release("0.4.0", tmp_path)
    run_model = tmp_path / "auto-finished" / "model"
    assert load_model_confusion(run_model).has_lengths

    standalone_model = shutil.copytree(run_model, tmp_path / "standalone")
    saved = load_file(standalone_model / CONFUSION_FILE_NAME)
    confusion = load_model_confusion(standalone_model)
    assert saved["centre"] @ confusion.inverse + confusion.offsets == pytest.approx(saved["usual"])
    # The mean evidence of a label's rows gives that label the highest share.
    label_scores = saved["slopes"] @ confusion.inverse + confusion.offsets
    assert label_scores.argmax(axis=1).tolist() == list(range(len(label_scores)))

    summary = maltu.summarise(standalone_model, make_separable_rows(50))
    assert summary.method is Method.ADJUSTED_WITHOUT_LENGTHS
    assert summary.overall["low"].is_null().all()
    assert summary.overall["share"].sum() == pytest.approx(1, abs=1e-3)
