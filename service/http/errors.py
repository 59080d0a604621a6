"""Every failure as a response that names its cause."""

import logging
import traceback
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
from frcnn.service.http.deepstack import DEEPSTACK_PREFIX, DeepStackFailure
from frcnn.service.http.schemas import PROBLEM_JSON, Problem
from frcnn.service.models import UnknownModelError
from frcnn.service.scheduler import UnavailableError

log = logging.getLogger(__name__)

CLIENT_CLOSED_REQUEST = 499
TRY_AGAIN = {"Retry-After": "1"}


async def error_response(request: Request, error: Exception) -> JSONResponse:
    """RFC 9457 problem JSON, except where an existing client expects its own shape."""
    _drop_locals(error)
    headers = None
    match error:
        case HTTPException():
            status, detail, headers = error.status_code, error.detail, error.headers
        case RequestValidationError():
            status, detail = 422, describe_fields(error.errors())
        case UnknownModelError():
            status, detail = 404, str(error)
        case ImageTooLargeError():
            status, detail = 413, str(error)
        case UnsupportedImageError():
            status, detail = 415, str(error)
        case FrcnnError():
            status, detail = 422, str(error)
        case UnavailableError():
            status, detail, headers = 503, str(error), TRY_AGAIN
        case MemoryError():
            status, detail, headers = 503, "the service is out of memory", TRY_AGAIN
        case ClientDisconnect():
            return JSONResponse(None, CLIENT_CLOSED_REQUEST)  # Only the log and metrics see it.
        case _:
            log.error("A request failed", exc_info=error, extra={"request_id": request.state.id})
            status, detail = 500, f"request {request.state.id} failed; the log has the cause"
    if DEEPSTACK_PREFIX in request.scope["path"]:
        return JSONResponse(DeepStackFailure(error=detail).model_dump(), status, headers)
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return JSONResponse(problem.model_dump(), status, headers, PROBLEM_JSON)


def _drop_locals(error: BaseException | None) -> None:
    """Tracebacks form cycles, which would keep a failed request's body and pixels for long."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
