"""Read errors keep their flags as message parts, so that another command can respell them."""

import pytest

from maltu.errors import MaltuError, render_message
from tests.helpers.table_files import read_file_rows


@pytest.mark.parametrize(
    ("flag_prefix", "original_flag", "rendered_flag"),
    [("--data.", "--data.text_column", "--texts"), ("--", "--text_column", "--text_column")],
)
def test_only_flags_of_fit_are_respelled(write_input, flag_prefix, original_flag, rendered_flag):
    path = write_input("a.csv", "text,문장,label\n가,나,a\n")
    with pytest.raises(MaltuError) as exception_info:
        read_file_rows(path, flag_prefix=flag_prefix)
    prefix = f"{path}: the columns 'text', '문장' could each be the text; choose with "
    advice = f", and the first text of a pair with {flag_prefix}context_column"
    assert str(exception_info.value) == prefix + original_flag + advice
    rendered = render_message(exception_info.value.message, {"data.text_column": "texts"})
    assert rendered == prefix + rendered_flag + ("" if flag_prefix == "--data." else advice)
