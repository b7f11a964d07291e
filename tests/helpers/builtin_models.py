"""Stand-ins for the shipped heads: their script's output on invented rows and a tiny encoder."""

import numpy as np

from datamodules.corpora.catalogue import KOTE_LABELS
from scripts import build_builtin_models
from tests.helpers.auto_runs import FILLER_SYLLABLES

KEYWORDS = {"기쁨": "좋아", "화남/분노": "싫어", "슬픔": "눈물", "깨달음": "생각"}


def write_kote_files(data_directory, row_count=240):
    """Write invented rows in KOTE's layout under `data_directory`; return `(text, label)` pairs."""
    generator = np.random.default_rng(0)
    rows = [
        (" ".join([keyword, *generator.choice(FILLER_SYLLABLES, 5), keyword]), label)
        for label, keyword in list(KEYWORDS.items()) * (row_count // len(KEYWORDS))
    ]
    lines = [
        f"{index}\t{text}\t{KOTE_LABELS.index(label)},{KOTE_LABELS.index('짜증')}\n"
        for index, (text, label) in enumerate(rows)
    ]
    directory = data_directory / "kote"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "val.tsv").write_text("".join(lines[: row_count // 2]), encoding="utf-8")
    (directory / "test.tsv").write_text("".join(lines[row_count // 2 :]), encoding="utf-8")
    (directory / "labels.txt").write_text("\n".join(KOTE_LABELS), encoding="utf-8")
    return rows


def build_head(head, encoder, data_directory, output_directory, *flags):
    """Run the script for `head` on the files that `write_kote_files` wrote to `data_directory`."""
    paths = [f"--data_dir={data_directory}", f"--output_dir={output_directory}"]
    build_builtin_models.main([head, f"--encoder={encoder}", *paths, *flags])
