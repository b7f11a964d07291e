"""Parsing and validating HTTP requests. No error response quotes a text from the request."""

import asyncio
import codecs
import re
from collections.abc import Collection
from typing import Any

from fastapi import HTTPException, Request
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from maltu.errors import MaltuError, Translatable
from maltu.models.classifier import Classifier
from maltu.serving.limits import BODY_TIMEOUT_SECONDS, MAX_EXPLAINED_TEXTS, ServerLimits
from maltu.serving.schema import PredictRequest

# By the type of a pydantic error.
VALIDATION_ERROR_CAUSES = {
    "missing": Translatable("Field required"),
    "model_type": Translatable("Input should be an object"),
    "list_type": Translatable("Input should be a valid array"),
    "string_type": Translatable("Input should be a valid string"),
    "bool_type": Translatable("Input should be a valid boolean"),
    "float_type": Translatable("Input should be a valid number"),
    "greater_than_equal": Translatable("Input should be from 0 to 1"),
    "less_than_equal": Translatable("Input should be from 0 to 1"),
}


def check_host(request: Request, allowed_hosts: Collection[str]) -> None:
    """Reject `request` with status 400 unless its Host header names one of `allowed_hosts`.

    This prevents DNS rebinding: a web page can resolve its own name to loopback, but the browser
    still sends that name.
    """
    hostname = re.sub(r":\d*$", "", request.headers.get("host", "")).strip("[]").lower()
    if hostname not in allowed_hosts:
        raise HTTPException(
            400, Translatable("the Host header names another server; see --allow_host")
        )


async def parse_predict_request(request: Request, limits: ServerLimits) -> PredictRequest:
    """Read the body of `request`, and validate it against the schema and `limits`.

    Raises:
        HTTPException: With a 4xx status that `schema.ERROR_DESCRIPTIONS` describes.
    """
    # This prevents CSRF: a page on another site may post a form here, but not with this type.
    media_type = request.headers.get("content-type", "").split(";")[0].strip().lower()
    if media_type != "application/json":
        raise HTTPException(415, Translatable("send the header Content-Type: application/json"))
    body = await _read_body(request, limits.max_body_bytes)
    try:
        payload = PredictRequest.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise _to_http_exception(error.errors(include_input=False)[0]) from None
    _check_text_limits(payload, limits)
    return payload


def check_contexts(payload: PredictRequest, classifier: Classifier) -> None:
    """Reject `payload` with status 422 unless its `contexts` suit its texts and `classifier`."""
    if payload.contexts is not None or classifier.context_column:
        try:
            classifier.normalise_inputs(payload.texts, payload.contexts)
        except MaltuError as error:
            raise HTTPException(422, error.args[0]) from None


def _check_text_limits(payload: PredictRequest, limits: ServerLimits) -> None:
    """Reject `payload` with status 413 if it has too many texts, or one that is too long."""
    max_texts = min(limits.max_texts, MAX_EXPLAINED_TEXTS) if payload.explain else limits.max_texts
    if len(payload.texts) > max_texts:
        if payload.explain:
            template = "{count:,} texts are over the limit of {limit:,} to explain"
        else:
            template = "{count:,} texts are over the limit of {limit:,}"
        raise HTTPException(413, Translatable(template, count=len(payload.texts), limit=max_texts))
    for field in ("texts", "contexts"):
        for index, text in enumerate(getattr(payload, field) or []):
            if text and len(text) > limits.max_characters:
                detail = Translatable(
                    "{field} has {count:,} characters, over the limit of {limit:,}",
                    field=f"{field}.{index}",
                    count=len(text),
                    limit=limits.max_characters,
                )
                raise HTTPException(413, detail)


async def _read_body(request: Request, max_bytes: int) -> bytes:
    """Read the body of `request`, stopping as soon as it exceeds `max_bytes` or times out."""
    size_error = HTTPException(
        413, Translatable("the body is over the limit of {limit:,} bytes", limit=max_bytes)
    )
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise size_error
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            # A chunked body has no Content-Length, so its size is checked while it arrives.
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise size_error
    except (TimeoutError, ClientDisconnect):
        detail = Translatable(
            "the body did not arrive within {seconds} seconds", seconds=BODY_TIMEOUT_SECONDS
        )
        raise HTTPException(408, detail, {"Connection": "close"}) from None
    return bytes(body)


def _to_http_exception(error: Any) -> HTTPException:
    """Convert one pydantic validation `error` to a response that quotes none of the input."""
    if error["type"] == "json_invalid":
        # This includes an unpaired surrogate, such as "\ud83d".
        return HTTPException(
            400, Translatable("the body is not JSON in UTF-8: {cause}", cause=error["ctx"]["error"])
        )
    if error["type"] == "extra_forbidden":
        # The unknown field name is not quoted, because it may itself be a text.
        return HTTPException(
            422,
            Translatable(
                "the only fields are {fields}", fields=", ".join(PredictRequest.model_fields)
            ),
        )
    location = ".".join(map(str, error["loc"])) or Translatable("the body")
    cause = VALIDATION_ERROR_CAUSES.get(error["type"], error["msg"])
    detail = Translatable(
        '{location}: {cause}; send {{"texts": ["..."]}}', location=location, cause=cause
    )
    return HTTPException(422, detail)
