"""Errors in the shape that OpenAI's clients read."""

from typing import Any

from starlette.responses import JSONResponse

from chatui.errors import ChatuiError, ContextOverflow, EngineUnavailable, UsageError
from chatui.files.text import valid_unicode


class ApiError(ChatuiError):
    def __init__(
        self, status: int, cause: str, *, param: str | None = None, code: str | None = None
    ):
        super().__init__(cause)
        self.status = status
        self.param = param
        self.code = code


def as_api_error(error: ChatuiError) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ContextOverflow):
        # Clients such as LiteLLM know this error only by OpenAI's own words for it.
        cause = f"This model's maximum context length is exceeded. {error.cause}"
        return ApiError(400, cause, param="messages", code="context_length_exceeded")
    if isinstance(error, EngineUnavailable):
        return ApiError(503, error.cause, code="engine_unavailable")
    return ApiError(
        400 if isinstance(error, UsageError) else 500, f"{error.cause} {error.hint}".strip()
    )


def error_body(error: ApiError) -> dict[str, Any]:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(
        error.status, "invalid_request_error" if error.status < 500 else "server_error"
    )
    message = valid_unicode(error.cause)
    param = error.param and valid_unicode(error.param)
    return {"error": {"message": message, "type": kind, "param": param, "code": error.code}}


def error_response(error: ChatuiError) -> JSONResponse:
    error = as_api_error(error)
    headers = {"Retry-After": "1"} if error.status == 429 else None
    return JSONResponse(error_body(error), error.status, headers)
