"""Fetching a URL into a file, through proxies, busy servers and cut connections.

huggingface_hub is not used: it reports on its caller unless the user has opted out, and it starts
afresh after a kill.
"""

import logging
import os
import re
from pathlib import Path
from time import sleep
from typing import NoReturn

import httpx
from tqdm import tqdm

from frcnn.model.errors import explain

log = logging.getLogger(__name__)

PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0)
"""Seconds before each new try. A try that gets further than any before it starts them again."""
LONGEST_PAUSE = 60
"""The most of a server's `Retry-After` that is waited, in seconds."""
TIMEOUT = httpx.Timeout(60, connect=15)
PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")

_CUT_OFF = (httpx.ReadError, httpx.WriteError, httpx.ReadTimeout, httpx.RemoteProtocolError)


class TransferError(Exception):
    """A download failed. The message is one line that names the cause."""


def without_password(text: str) -> str:
    """The text, with the user and password taken out of any URL in it."""
    return re.sub(r"//[^/\s]*@", "//", text)


def transfer(url: str, path: Path, title: str) -> None:
    """Add to `path` what it lacks of the file at `url`."""
    with _client() as client, tqdm(desc=title, unit="B", unit_scale=True) as bar:
        failures, furthest, was_reached = 0, path.stat().st_size, False
        while True:
            try:
                return _try_once(client, url, path, bar)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                if path.stat().st_size > furthest:
                    failures, furthest = 0, path.stat().st_size
                if failures == len(PAUSES) or not _may_pass(error, was_reached):
                    raise TransferError(_cause(error)) from error
                pause = max(PAUSES[failures], _retry_after(error))
                log.warning("Trying again in %g s, after: %s", pause, _cause(error))
            sleep(pause)
            failures, was_reached = failures + 1, True


def _client() -> httpx.Client:
    """A client that takes its proxies and certificates from the environment."""
    try:
        # Ranges count the bytes as sent, so they must not be compressed.
        headers = {"Accept-Encoding": "identity"}
        return httpx.Client(headers=headers, follow_redirects=True, timeout=TIMEOUT)
    except (ValueError, ImportError, httpx.InvalidURL) as error:
        reason = without_password(explain(error))
        raise TransferError(
            f"the proxy setting in {_proxy_variables()} is bad: {reason}"
        ) from error


def _try_once(client: httpx.Client, url: str, path: Path, bar: "tqdm[NoReturn]") -> None:
    start = path.stat().st_size
    with client.stream("GET", url, headers={"Range": f"bytes={start}-"} if start else {}) as reply:
        if start and reply.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing is lacking.
        if reply.raise_for_status().status_code != httpx.codes.PARTIAL_CONTENT:
            start = 0  # The server sends the whole file.
        bar.reset(start + int(reply.headers.get("content-length", 0)))
        bar.update(start)
        with path.open("ab" if start else "wb") as file:
            for chunk in reply.iter_bytes():
                bar.update(file.write(chunk))


def _may_pass(error: Exception, was_reached: bool) -> bool:
    """Whether another try may succeed. A machine with no network is told so at once."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code in (408, 429)
    return isinstance(error, httpx.TransportError if was_reached else _CUT_OFF)


def _retry_after(error: Exception) -> int:
    if not isinstance(error, httpx.HTTPStatusError):
        return 0
    seconds = error.response.headers.get("retry-after", "")
    return min(int(seconds), LONGEST_PAUSE) if seconds.isdecimal() else 0


def _cause(error: Exception) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        cause = f"HTTP {error.response.status_code} {error.response.reason_phrase}"
    else:
        cause = without_password(explain(error))
    if isinstance(error, httpx.UnsupportedProtocol | httpx.InvalidURL):
        return f"{cause.rstrip('.')}; check HF_ENDPOINT"
    proxies = _proxy_variables(PROXY_VARIABLES[:-1])
    return f"{cause}; check the proxy in {proxies}" if proxies else cause


def _proxy_variables(names: tuple[str, ...] = PROXY_VARIABLES) -> str:
    """The names of those that are set, as the user spelled them."""
    return " or ".join(
        name for name, value in os.environ.items() if value and name.upper() in names
    )
