"""Errors with an HTTP status, and the shape in which OpenAI's clients read them."""

from typing import Any

from chatui.errors import ChatuiError, ContextOverflow, EngineUnavailable, UsageError
from chatui.files.text import valid_unicode

OVERFLOW = "context_length_exceeded"


class ApiError(ChatuiError):
    def __init__(
        self, status: int, cause: str, *, param: str | None = None, code: str | None = None
    ):
        super().__init__(valid_unicode(cause))
        self.status = status
        self.param = param and valid_unicode(param)
        self.code = code


def as_api_error(error: ChatuiError) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ContextOverflow):
        # Clients such as LiteLLM know this error only by OpenAI's own words for it.
        cause = f"This model's maximum context length is exceeded. {error.cause}"
        return ApiError(400, cause, param="messages", code=OVERFLOW)
    if isinstance(error, EngineUnavailable):
        return ApiError(503, error.cause, code="engine_unavailable")
    return ApiError(
        400 if isinstance(error, UsageError) else 500, f"{error.cause} {error.hint}".strip()
    )


def openai_error(error: ApiError) -> dict[str, Any]:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(
        error.status, "invalid_request_error" if error.status < 500 else "server_error"
    )
    return {
        "error": {"message": error.cause, "type": kind, "param": error.param, "code": error.code}
    }
