"""A trained model for the tests of `summarise`."""

import pytest

from maltu_cli.main import main
from tests.helpers.auto_runs import make_separable_rows
from tests.helpers.runs import build_finetune_arguments


@pytest.fixture(scope="package")
def accurate_run(tmp_path_factory, tiny_bert):
    """A finished run on separable rows, so that its model is accurate."""
    directory = tmp_path_factory.mktemp("accurate")
    data_path = directory / "rows.csv"
    make_separable_rows(600).write_csv(data_path)
    main(build_finetune_arguments(tiny_bert, directory / "run", f"--data.train={data_path}"))
    return directory / "run"
