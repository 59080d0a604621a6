"""The optional API key."""

import secrets
from typing import Annotated

from fastapi import HTTPException, Request, Security
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer

_header = APIKeyHeader(name="X-API-Key", scheme_name="ApiKey", auto_error=False)
_bearer = HTTPBearer(scheme_name="Bearer", auto_error=False)


async def offered_key(
    key: Annotated[str | None, Security(_header)],
    bearer: Annotated[HTTPAuthorizationCredentials | None, Security(_bearer)],
) -> str:
    """The key in a request's headers, or an empty string."""
    return key or (bearer.credentials if bearer else "")


OfferedKey = Annotated[str, Security(offered_key)]


async def require_key(request: Request, offered: OfferedKey) -> None:
    """A dependency, so it runs before any of the body is read."""
    expected = request.app.state.settings.api_key
    if expected and not secrets.compare_digest(offered.encode(), expected.encode()):
        raise HTTPException(
            401,
            "the API key is missing or wrong: send it as X-API-Key or as a bearer token",
            {"WWW-Authenticate": "Bearer"},
        )
