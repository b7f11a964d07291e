"""The Jinja environment for `pages/`, and the writer of self-contained bilingual HTML pages."""

import base64
import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from maltu.files import write_text
from maltu.outputs import replace_unprintable
from maltu.reports.tables import format_comparison, format_score_with_interval
from maltu.reports.translation import (
    LANGUAGE_NAMES,
    get_configured_language,
    get_default_language,
    translate_message,
    translate_text,
    use_language,
)

_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "−": "$-$",
    "→": r"$\to$",
}
# A hyphen that starts a number.
_MINUS_SIGN_PATTERN = r"(?<![^\s(])-(?=\d)"


def get_template(name: str) -> jinja2.Template:
    """Return the template with the file name `name` in `maltu/reports/pages`."""
    return _get_environment().get_template(name)


def write_page(
    path: Path, template_name: str, title: str, build_context: Callable[[], dict[str, Any]]
) -> None:
    """Write one HTML file that works offline and has a body in each language.

    The page opens in the language of `MALTU_LANGUAGE` if that is set, and else in the browser's.

    Args:
        path: The file to write.
        template_name: The template of the body.
        title: The document title.
        build_context: Returns the template's variables. It is called once per language, with that
            language active.
    """
    bodies = {}
    for language in LANGUAGE_NAMES:
        with use_language(language):
            bodies[language] = Markup(get_template(template_name).render(build_context()))
    script = "" if get_configured_language() else get_template("page.js").render()
    html = get_template("page.html").render(
        title=title,
        bodies=bodies,
        language_names=LANGUAGE_NAMES,
        default_language=get_default_language(),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, html)


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("maltu.reports", "pages"),
        autoescape=jinja2.select_autoescape(["html", "svg"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["translate_text"] = translate_text
    environment.filters |= {
        "escape_latex": _escape_latex,
        "escape_markdown": _escape_markdown,
        "format_comparison": format_comparison,
        "format_score": _format_score,
        "format_score_with_interval": format_score_with_interval,
        "replace_unprintable": replace_unprintable,
        "translate_message": translate_message,
    }
    return environment


def _format_score(score: float | None) -> str:
    return "" if score is None else f"{score:.3f}"


def _escape_markdown(text: str) -> str:
    """Collapse the whitespace in `text`, and escape each character that could start markup."""
    return re.sub(r"[\\`*_\[\]<>|&~$:@]", r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    """Escape `text` and wrap it in braces.

    Without braces, LaTeX would parse a row's leading `[` or `*` as part of the preceding row end.
    """
    escaped = replace_unprintable(text).translate(str.maketrans(_LATEX_ESCAPES))
    return "{" + re.sub(_MINUS_SIGN_PATTERN, "$-$", escaped) + "}"
