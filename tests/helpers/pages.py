"""Assertions on the HTML source of reports."""

import re

from maltu.reports.templates import get_template


def assert_only_script_is_language_selection(html):
    """Assert that `html` has `page.js` once, and no other script or event handler attribute."""
    script_element = f"<script>{get_template('page.js').render()}</script>"
    assert html.count(script_element) == 1
    assert not re.search(r"<script|<[^>]*\son\w+=", html.replace(script_element, ""))
