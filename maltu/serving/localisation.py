"""The language of a response, from the request's Accept-Language header."""

import re

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from maltu.reports.translation import LANGUAGE_NAMES, translate_message, use_language

# One entry of Accept-Language, such as `ko-KR;q=0.9`: its primary language and its weight.
_LANGUAGE_RANGE_PATTERN = re.compile(r"\s*([a-z]+)(?:-[\w-]*)?\s*(?:;\s*q=(\d(?:\.\d*)?))?\s*")


def select_language(request: Request) -> str:
    """Return the key of `LANGUAGE_NAMES` that `request` prefers, or else English."""
    weights: dict[str, float] = {}
    for entry in request.headers.get("accept-language", "").lower().split(","):
        match = _LANGUAGE_RANGE_PATTERN.fullmatch(entry)
        if match and match[1] in LANGUAGE_NAMES and float(match[2] or 1) > 0:
            weights.setdefault(match[1], float(match[2] or 1))
    return max(weights, key=weights.__getitem__, default="en")


async def send_translated_error(request: Request, error: HTTPException) -> JSONResponse:
    """Respond with `error`, in the language that `request` prefers."""
    with use_language(select_language(request)):
        detail = translate_message(error.detail)
    return JSONResponse({"detail": detail}, error.status_code, error.headers)
