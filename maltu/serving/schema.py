"""The request and response models. Their docstrings and descriptions are the OpenAPI document."""

from pydantic import BaseModel, ConfigDict, Field

from maltu.errors import Translatable
from maltu.serving.limits import BODY_TIMEOUT_SECONDS, ServerLimits

# By HTTP status.
ERROR_DESCRIPTIONS = {
    400: Translatable("The body is not JSON in UTF-8, or the Host header names another server"),
    408: Translatable(
        "The body did not arrive within {seconds} seconds", seconds=BODY_TIMEOUT_SECONDS
    ),
    413: Translatable("The body, the number of texts or one text is over its limit"),
    415: Translatable("The Content-Type is not application/json"),
    422: Translatable("The JSON does not match the request schema"),
    500: Translatable("The model failed on these texts"),
    503: Translatable("The queue is full; try again after Retry-After seconds"),
}


class PredictRequest(BaseModel):
    """The body of a request to /predict."""

    model_config = ConfigDict(extra="forbid", strict=True)

    texts: list[str] = Field(
        description="The texts to label", examples=[["너무 좋아", "무서워 죽겠어"]], fail_fast=True
    )
    contexts: list[str | None] | None = Field(
        None,
        description="Each text's context, if the model was trained with contexts; blank for none",
    )
    explain: bool = Field(False, description="Also compute word weights; false by default")
    min_confidence: float = Field(
        0.0, ge=0, le=1, description="Give no label below this confidence; 0 by default"
    )


class WordWeight(BaseModel):
    """One word of a text, with its attribution weight."""

    word: str = Field(description="A whitespace-delimited word")
    weight: float = Field(description="The decrease in the top label's probability without it")
    weighed: bool = Field(
        description="False outside the one passage of a long text that is explained"
    )


class TextPrediction(BaseModel):
    """The prediction for one text."""

    label: str | None = Field(description="Several are joined with |. Null if none is predicted")
    labels: list[str] = Field(description="The predicted labels, most probable first")
    confidence: float | None = Field(description="The probability of the top predicted label")
    confidences: dict[str, float] | None = Field(
        None, description="The probability of each predicted label. Only from a multi-label model"
    )
    probabilities: dict[str, float] = Field(description="By label. Empty for a blank text")
    truncated: bool = Field(description="Whether the model read only the start of the text")
    words: list[WordWeight] | None = Field(None, description="Only with explain")


class PredictResponse(BaseModel):
    """The body of a successful response from /predict."""

    predictions: list[TextPrediction] = Field(description="One for each text, in order")
    model_hash: str = Field(description="As in /health")


class HealthResponse(BaseModel):
    """The body of a response from /health."""

    status: str = Field(description="ok")
    model: str = Field(description="The model's name")
    model_hash: str = Field(description="A hash of the files that affect predictions")
    precision: str = Field(description="The lowest precision that the model's linear layers run in")
    labels: list[str] = Field(description="All of its labels")
    multi_label: bool = Field(description="Whether a text can have several labels")
    thresholds: dict[str, float] | None = Field(
        description="Each label's decision threshold, for a multi-label model"
    )
    max_length: int = Field(description="The maximum sequence length, in tokens")
    context_column: str | None = Field(
        description="The column of the contexts that it was trained with; null if it needs none"
    )
    queued: int = Field(description="The number of requests in the queue")
    limits: ServerLimits = Field(description="As the server was started")


class ErrorResponse(BaseModel):
    """The body of an error response."""

    detail: str = Field(description="The cause. It never quotes a text")
