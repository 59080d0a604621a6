"""The optional API key."""

import secrets

from fastapi import HTTPException, Request, Security
from fastapi.security import APIKeyHeader, HTTPBearer

_header = APIKeyHeader(name="X-API-Key", scheme_name="ApiKey", auto_error=False)
_bearer = HTTPBearer(scheme_name="Bearer", auto_error=False)

KEY_SCHEMES = [Security(_header), Security(_bearer)]
"""As a router's dependencies, these describe the key in the OpenAPI document."""


async def offered_key(request: Request) -> str:
    """The key in a request's headers, or an empty string."""
    key, bearer = await _header(request), await _bearer(request)
    return key or (bearer.credentials if bearer else "")


def check_key(expected: str | None, offered: str) -> None:
    """Refuse a wrong key, if the service has one."""
    if expected and not secrets.compare_digest(offered.encode(), expected.encode()):
        raise HTTPException(
            401,
            "the API key is missing or wrong: send it as X-API-Key or as a bearer token",
            {"WWW-Authenticate": "Bearer"},
        )
