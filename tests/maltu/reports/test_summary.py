"""The terminal summary and the HTML report of a run's metrics."""

from maltu.reports.page import write_report
from maltu.reports.summary import format_run_summary
from tests.helpers.runs import read_metrics


def test_auto_metrics_are_reported_by_stage_without_training_steps(tmp_path, trained_run):
    run_metrics = read_metrics(trained_run)
    metrics = {key: run_metrics[key] for key in ("model", "validation", "test", "data")}
    stage_keys = ("name", "validation_macro_f1", "seconds", "kept", "note")
    stages = [("TF-IDF", 0.4321, 1200.4, True, ""), ("adapt", None, 0, False, "<no time>")]
    metrics["kind"] = "auto"
    metrics["stages"] = [dict(zip(stage_keys, stage, strict=True)) for stage in stages]

    lines = [line.split() for line in format_run_summary(metrics).splitlines()]
    assert ["TF-IDF", "0.432", "1,200", "yes"] in lines
    assert ["adapt", "0", "no", "<no", "time>"] in lines
    write_report(tmp_path / "report.html", metrics, [], "run")
    assert "&lt;no time&gt;" in (tmp_path / "report.html").read_text(encoding="utf-8")
