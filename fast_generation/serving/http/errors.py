"""Refusals and failures, in the shape of OpenAI's error object."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

_log = logging.getLogger("fast_generation.server")


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Encodes JSON as ASCII, which can also quote a lone surrogate from a request."""
    return Response(json.dumps(content, separators=(",", ":")), status, headers, "application/json")


class ApiError(Exception):
    def __init__(
        self,
        message: str,
        param: str | None = None,
        *,
        status: int = 400,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.param, self.status, self.code, self.headers = param, status, code, headers

    @classmethod
    def of(cls, error: Exception) -> ApiError:
        """Converts any error. One that is not a refusal is the server's fault, and is logged."""
        if isinstance(error, ApiError):
            return error
        _log.error("a request failed", exc_info=error)
        if isinstance(error, MemoryError):
            message = "the server ran out of memory; try again, or ask for less"
            return cls(message, status=503, headers={"Retry-After": "1"})
        return cls("the server failed on this request; its log has the cause", status=500)

    def content(self) -> dict[str, Any]:
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        return {
            "error": {
                "message": str(self),
                "type": "server_error" if self.status >= 500 else kind,
                "param": self.param,
                "code": self.code,
            }
        }

    def response(self) -> Response:
        return json_response(self.content(), self.status, self.headers)
