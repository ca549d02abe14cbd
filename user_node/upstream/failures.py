"""An upstream server's failures, with what a client needs to decide whether and when to try again."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from splitveil.errors import BadInput, Fault, SplitveilError
from splitveil.wire.transport import OverLimit
from user_node.upstream.address import KEY_VARIABLE

BAD_GATEWAY = 502
_LABEL = re.compile(r"[\w.\[\]-]{1,64}", re.ASCII)
_PASSED_ON = re.compile(r"retry-after(?:-ms)?|x-should-retry|(?:x-)?request-id|(?:x-|anthropic-)?ratelimit[a-z\d-]*")
_HEADER_VALUE = re.compile(r"[\w ,.:+=;-]{1,80}", re.ASCII)


class UpstreamError(SplitveilError):
    """`labels` are the `code`, `type` and `param` of the API's error, where the server gave them."""

    def __init__(self, message: str, status: int, labels: Mapping[str, str | int], headers: Mapping[str, str]) -> None:
        super().__init__(message)
        self.status, self.labels, self.headers = status, labels, headers


class _Rejected(UpstreamError, BadInput):
    pass


class _Busy(UpstreamError, OverLimit):
    pass


class _Failed(UpstreamError, Fault):
    pass


_CAUSES: dict[int, tuple[type[UpstreamError], str]] = {
    **dict.fromkeys((400, 413, 422), (_Rejected, ": it refuses this request")),
    **dict.fromkeys((401, 403), (_Failed, f": check the key in {KEY_VARIABLE}")),
    404: (_Rejected, ": check the model's name, and the URL, which usually ends in /v1"),
    407: (_Failed, ": check the user name and password in the proxy's URL"),
    429: (_Busy, ": it is busy, or a quota is spent"),
}


def passed_on(headers: Mapping[str, str]) -> dict[str, str]:
    """Picks the headers that tell a client of rate limits, retries and the request's id."""
    named = {name.title(): value for name, value in headers.items() if _PASSED_ON.fullmatch(name.lower())}
    return {name: value for name, value in named.items() if _HEADER_VALUE.fullmatch(value)}


def answered(name: str, status: int, body: str, headers: Mapping[str, str]) -> UpstreamError:
    """Makes the error for a status that is no success."""
    error = _error(f"{name} answered {status}", status, _labels(body), passed_on(headers))
    if not 400 <= status < 600 or status == 407:
        # A redirect or a proxy's challenge is meant for this node, and would come again.
        error.status, error.headers = BAD_GATEWAY, {"X-Should-Retry": "false"}
    return error


def reported(name: str, data: str | dict[str, Any]) -> UpstreamError:
    """Makes the error for one that is reported inside a reply.

    Some servers give as its code the status that it was too late to send.
    """
    labels = _labels(data)
    status = code if isinstance(code := labels.get("code"), int) and 400 <= code < 600 else BAD_GATEWAY
    return _error(f"{name} failed in the middle of its reply", status, labels, {})


def unfinished(name: str, reason: str) -> UpstreamError:
    """Makes the error for a finish reason that does not mean a finished reply."""
    labels = {"code": reason} if _LABEL.fullmatch(reason) else {}
    return _error(f"{name} did not finish its reply", BAD_GATEWAY, labels, {})


def _error(told: str, status: int, labels: Mapping[str, str | int], headers: Mapping[str, str]) -> UpstreamError:
    kind, cause = _CAUSES.get(status, (_Failed, ""))
    named = ", ".join(str(label) for label in (labels.get("code", labels.get("type")), labels.get("param")) if label)
    wait = f"; Retry-After: {headers['Retry-After']}" if "Retry-After" in headers else ""
    return kind(told + (f" ({named})" if named else "") + cause + wait, status, labels, headers)


def _labels(body: str | dict[str, Any]) -> dict[str, str | int]:
    """The server's own message may quote the prompt or the key, so it goes to the record alone."""
    error: Any = None
    with suppress(ValueError):
        error = from_json(body) if isinstance(body, str) else body
    if isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    given = {name: error.get(name) for name in ("code", "type", "param")} if isinstance(error, dict) else {}
    return {
        name: label for name, label in given.items() if isinstance(label, str | int) and _LABEL.fullmatch(str(label))
    }
