"""The FastAPI application: the `/predict`, `/health` and `/metrics` routes, and the HTML pages."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from maltu import __version__
from maltu.errors import Translatable
from maltu.models.classifier import Classifier
from maltu.serving.batching import PredictionRecords, RequestBatcher
from maltu.serving.limits import MAX_EXPLAINED_TEXTS, ServerLimits
from maltu.serving.localisation import send_translated_error
from maltu.serving.metrics import ServerMetrics
from maltu.serving.page_routes import add_page_routes
from maltu.serving.requests import check_contexts, check_host, parse_predict_request
from maltu.serving.schema import (
    ERROR_DESCRIPTIONS,
    ErrorResponse,
    HealthResponse,
    PredictRequest,
    PredictResponse,
)


def create_app(
    classifier: Classifier,
    model_name: str,
    model_hash: str,
    limits: ServerLimits,
    allowed_hosts: Collection[str] | None,
) -> FastAPI:
    """Create the application that serves `classifier`.

    Args:
        classifier: The model to serve.
        model_name: The name that `/health`, `/metrics` and the pages show.
        model_hash: The hash of the model's files, which responses include.
        limits: The limits on request size and queue length.
        allowed_hosts: The accepted names in the Host header, in lower case; None accepts any.
    """
    batcher = RequestBatcher(classifier, limits.max_queue)
    metrics = ServerMetrics(model_name, model_hash, classifier.labels, lambda: len(batcher.queue))
    thresholds = None
    if classifier.label_set.thresholds:
        thresholds = dict(zip(classifier.labels, classifier.label_set.thresholds, strict=True))

    @asynccontextmanager
    async def run_batcher(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(batcher.process_queue())
        yield
        task.cancel()

    async def check_request_host(request: Request) -> None:
        if allowed_hosts is not None:
            check_host(request, allowed_hosts)

    limit_summary = "; ".join(f"{name}, {value:,}" for name, value in vars(limits).items())
    app = FastAPI(
        title="Maltu",
        version=__version__,
        description=f"Limits: {limit_summary}; texts to explain, {MAX_EXPLAINED_TEXTS}.",
        lifespan=run_batcher,
        dependencies=[Depends(check_request_host)],
        # FastAPI's own pages load scripts from the internet, and would skip the Host check.
        openapi_url=None,
        exception_handlers={HTTPException: send_translated_error},
    )

    # The handlers' docstrings, and their `name`s, are part of the OpenAPI document.
    @app.post(
        "/predict",
        name="predict",
        response_model=PredictResponse,
        response_model_exclude_unset=True,
        responses={
            status: {"model": ErrorResponse, "description": description}
            for status, description in ERROR_DESCRIPTIONS.items()
        },
        # The handler reads the body itself to limit its size, so FastAPI cannot infer the schema.
        openapi_extra={
            "requestBody": {
                "required": True,
                "content": {"application/json": {"schema": PredictRequest.model_json_schema()}},
            }
        },
    )
    async def predict_labels(request: Request) -> Any:
        """Label texts."""
        with metrics.track_request():
            payload = await parse_predict_request(request, limits)
            check_contexts(payload, classifier)
            predictions = await _submit_and_wait(batcher, payload, request)
            metrics.record_predictions(predictions)
        return {"predictions": predictions, "model_hash": model_hash}

    @app.get("/health", name="health")
    async def get_health() -> HealthResponse:
        """Describe the model and the server. This responds even while the model is busy."""
        return HealthResponse(
            status="ok",
            model=model_name,
            model_hash=model_hash,
            precision=classifier.precision,
            labels=classifier.labels,
            multi_label=classifier.label_set.multi_label,
            thresholds=thresholds,
            max_length=classifier.max_length,
            context_column=classifier.context_column,
            queued=len(batcher.queue),
            limits=limits,
        )

    @app.get("/metrics", name="prometheus", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Report request counts and latencies, in Prometheus' text format."""
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    add_page_routes(app, classifier, model_name, limits)
    return app


async def _submit_and_wait(
    batcher: RequestBatcher, payload: PredictRequest, request: Request
) -> PredictionRecords:
    """Queue `payload`, and wait for its predictions or for the client of `request` to leave."""
    try:
        job = batcher.submit(
            payload.texts, payload.explain, payload.min_confidence, payload.contexts
        )
    except asyncio.QueueFull:
        detail = Translatable(
            "{count:,} requests are waiting already; try again", count=batcher.max_queue
        )
        raise HTTPException(503, detail, {"Retry-After": "1"}) from None
    # Once the body is read, the only ASGI message left is the client's disconnect.
    disconnect: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([job.future, disconnect], return_when=asyncio.FIRST_COMPLETED)
    finally:
        disconnect.cancel()
        batcher.cancel(job)
    if not job.future.done():
        # nginx's status for this, which only the log and the metrics show.
        raise HTTPException(499, "")
    predictions = job.future.result()
    if predictions is None:
        raise HTTPException(500, Translatable("the model failed on these texts"))
    return predictions
