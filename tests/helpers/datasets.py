"""Small datasets, and DataModules that are ready to use."""

import polars as pl

from datamodules.splits.deduplication import add_text_keys
from tests.helpers.runs import SAMPLE


def prepare_data(data, tokenizer=None):
    """Set up the DataModule `data` for training and, given a `tokenizer`, tokenise it."""
    data.setup("fit")
    if tokenizer:
        data.tokenise(tokenizer)
    return data


def make_keyed_frame(texts):
    """Return a frame of `texts` and their keys."""
    return add_text_keys(pl.DataFrame({"text": texts}, schema={"text": pl.String}))


def read_sample_lines(file_name):
    """Return the lines of the bundled sample `file_name`."""
    return (SAMPLE / file_name).read_text(encoding="utf-8").splitlines()


def write_csv(frame, path):
    """Write `frame` to `path`, and return `path`."""
    frame.write_csv(path)
    return path


class LocalCorpusFile:
    """A corpus file that needs no download."""

    def __init__(self, path):
        self.path = path

    def fetch(self):
        return self.path

    def is_cached(self):
        return True
