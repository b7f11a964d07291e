"""The demo page, the API page, their assets and `/openapi.json`, all rendered once."""

import json
from importlib.resources import files

import jinja2
from fastapi import FastAPI, Request, Response

from maltu.models.classifier import Classifier
from maltu.reports.translation import (
    LANGUAGE_NAMES,
    get_configured_language,
    translate_message,
    translate_text,
    use_language,
)
from maltu.serving.limits import MAX_EXPLAINED_TEXTS, ServerLimits
from maltu.serving.localisation import select_language
from maltu.serving.schema import ERROR_DESCRIPTIONS

PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Vary": "Accept-Language",
}
PAGE_TEMPLATES = {"/": "try.html", "/docs": "docs.html"}
ASSET_MEDIA_TYPES = {
    "try.js": "text/javascript",
    "docs.js": "text/javascript",
    "style.css": "text/css",
}


def add_page_routes(
    app: FastAPI, classifier: Classifier, model_name: str, limits: ServerLimits
) -> None:
    """Add the routes to `app`, which serves `classifier` as `model_name` within `limits`.

    A page's language is that of `?lang=`, or else of `MALTU_LANGUAGE`, or else the browser's.
    """

    def add_route(path: str, content_by_language: dict[str, str], media_type: str) -> None:
        async def send_content(request: Request, lang: str = "") -> Response:
            if lang not in LANGUAGE_NAMES:
                lang = get_configured_language() or select_language(request)
            return Response(content_by_language[lang], headers=PAGE_HEADERS, media_type=media_type)

        app.get(path, include_in_schema=False)(send_content)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("maltu.serving", "pages"), autoescape=True
    )
    context = {
        "model": model_name,
        "classifier": classifier,
        "api": app.openapi(),
        "limits": vars(limits) | {"max_explained_texts": MAX_EXPLAINED_TEXTS},
        "error_descriptions": ERROR_DESCRIPTIONS,
        "language_names": LANGUAGE_NAMES,
        "translate_text": translate_text,
        "translate_message": translate_message,
    }
    for path, template_name in PAGE_TEMPLATES.items():
        pages = {}
        for language in LANGUAGE_NAMES:
            with use_language(language):
                pages[language] = templates.get_template(template_name).render(
                    context, language=language
                )
        add_route(path, pages, "text/html")
    for file_name, media_type in ASSET_MEDIA_TYPES.items():
        content = (files("maltu.serving") / "pages" / file_name).read_text("utf-8")
        add_route(f"/{file_name}", dict.fromkeys(LANGUAGE_NAMES, content), media_type)
    openapi_document = json.dumps(app.openapi(), ensure_ascii=False)
    add_route("/openapi.json", dict.fromkeys(LANGUAGE_NAMES, openapi_document), "application/json")
