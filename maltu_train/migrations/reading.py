"""Reads data as format versions 1 and 2 did, so that their runs resume on the same rows."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from maltu.files import read_json
from maltu.tables import ReadOptions
from maltu_train.migrations.splits import read_format_version

if TYPE_CHECKING:
    from datamodules.base import TextDataModule

LAST_LEGACY_READING_VERSION = 2
# The start of a KakaoTalk message in 0.4.0, which read an export without one as plain lines.
_LEGACY_CHAT_TIME = r"(?:오[전후] |[AP]M )?\d\d?:\d\d(?:\s[AP]M)?"
_LEGACY_CHAT_MESSAGE_PATTERN = (
    rf"\[.{{1,100}}?\] \[{_LEGACY_CHAT_TIME}\]"
    r"|(?:\d{4}[년./-] ?\d\d?[월./-] ?\d\d?[일.]?|[A-Za-z]{3,} \d\d?, \d{4})"
    rf"(?:,| at)? {_LEGACY_CHAT_TIME}, .{{1,100}}? :"
)
# In the directory of a study that 0.3.0 or 0.4.0 last planned: the data file of each of its splits.
LEGACY_READING_FILE_NAME = "old_reading.json"


def to_legacy_read_options(options: ReadOptions) -> ReadOptions:
    """Return `options` without the inferences that the reader has gained since 0.4.0."""
    return replace(
        options,
        use_metadata=False,
        strict_labels=False,
        detect_scales=False,
        numeric_label_order=False,
        detect_survey_headers=False,
        skip_placeholders=False,
        chat_line_pattern=_LEGACY_CHAT_MESSAGE_PATTERN,
    )


def uses_legacy_reading(run_directory: Path | None) -> bool:
    """Return whether the run in `run_directory` must read its data as 0.4.0 did.

    That is so if an earlier release started the run, one of its folds, or another trial of its
    sweep: all of these must have the same rows. The stages of such an `auto` run, and the runs of
    such a study, must have its order of labels too.
    """
    if run_directory is None:
        return False
    run_directory = run_directory.resolve()
    if run_directory.parent.name == "stages":
        run_directory = run_directory.parents[1]
    study_directory = _find_legacy_study(run_directory)
    if study_directory:
        # A study whose data has changed is read by the current rules.
        split_files = read_json(study_directory / "study.json").get("splits")
        return split_files == read_json(study_directory / LEGACY_READING_FILE_NAME)
    versions = filter(None, map(read_format_version, list_related_runs(run_directory)))
    return any(version <= LAST_LEGACY_READING_VERSION for version in versions)


def list_related_runs(run_directory: Path) -> list[Path]:
    """Return the run that `run_directory` is or is a fold of, its sweep's trials, and all folds."""
    run_directory = run_directory.resolve()
    if run_directory.parent.name == "folds" and run_directory.name.isdecimal():
        run_directory = run_directory.parents[1]
    runs = [run_directory]
    if (run_directory.parent / "sweep.json").is_file():
        runs += run_directory.parent.glob("trial-*")
    return [*runs, *(fold for run in runs for fold in run.glob("folds/*"))]


def _find_legacy_study(run_directory: Path) -> Path | None:
    """Return the study that holds `run_directory`, if an earlier release planned it."""
    # A study keeps each run in STUDY/cells/KEY/run.
    runs_directory = run_directory.parent.parent
    has_record = (runs_directory.parent / LEGACY_READING_FILE_NAME).is_file()
    return runs_directory.parent if runs_directory.name == "cells" and has_record else None


def migrate_leakage_check(data: "TextDataModule", run_directory: Path | None) -> None:
    """Make `data` keep insignificant Bloom filter matches, if 0.4.0 chose the run's held-out rows.

    That includes a new run in an earlier study, which must score the same rows as the other runs.
    """
    if run_directory is None:
        return
    if _find_legacy_study(run_directory.resolve()) or uses_legacy_reading(run_directory):
        data.drop_all_bloom_matches = False


def migrate_read_options(data: "TextDataModule", run_directory: Path | None) -> None:
    """Make `data` read its sources as 0.4.0 did, if the run in `run_directory` requires that."""
    if uses_legacy_reading(run_directory):
        data.read_options = to_legacy_read_options(data.read_options)
