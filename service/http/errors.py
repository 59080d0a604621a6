"""Every failure as a response that names its cause."""

import logging
from http import HTTPStatus

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from frcnn.model.errors import (
    FrcnnError,
    ImageTooLargeError,
    UnsupportedImageError,
    describe_fields,
)
from frcnn.service.http.adapters import DEEPSTACK_PATH, DeepStackFailure
from frcnn.service.http.schemas import PROBLEM_JSON, Problem
from frcnn.service.scheduler import AbandonedError, UnavailableError

log = logging.getLogger(__name__)

CLIENT_CLOSED_REQUEST = 499


async def error_response(request: Request, error: Exception) -> JSONResponse:
    """RFC 9457 problem JSON, except where an existing client expects its own shape."""
    headers = None
    match error:
        case HTTPException():
            status, detail, headers = error.status_code, error.detail, error.headers
        case RequestValidationError():
            status, detail = 422, describe_fields(error.errors())
        case ImageTooLargeError():
            status, detail = 413, str(error)
        case UnsupportedImageError():
            status, detail = 415, str(error)
        case FrcnnError():
            status, detail = 422, str(error)
        case UnavailableError():
            status, detail, headers = 503, str(error), {"Retry-After": "1"}
        case AbandonedError() | ClientDisconnect():
            return JSONResponse(None, CLIENT_CLOSED_REQUEST)  # Only the log and metrics see it.
        case _:
            log.error("A request failed", exc_info=error, extra={"request_id": request.state.id})
            status, detail = 500, f"request {request.state.id} failed; the log has the cause"
    if request.scope["path"].endswith(DEEPSTACK_PATH):
        return JSONResponse(DeepStackFailure(error=detail).model_dump(), status, headers)
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return JSONResponse(problem.model_dump(), status, headers, PROBLEM_JSON)
