"""A model on an OpenAI-compatible server. Each request has a deadline and a bounded number of retries."""

import json
import logging
import os
import re
import reprlib
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address
from time import monotonic, sleep
from typing import Any
from urllib.parse import urlsplit

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from afcurl.core.config.schema import Runtime
from afcurl.core.errors import AfcurlError, first_line

log = logging.getLogger(__name__)

KEY_VARIABLE = "AFCURL_API_KEY"  # not OpenAI's own, whose key would then reach every server
_LOOPBACK_NAMES = ("localhost", "localhost.localdomain", "localhost4", "localhost6", "ip6-localhost", "ip6-loopback")
_PASSING = (408, 500, 502, 503, 504)
_LONGEST_PAUSE = 30
_RATE_LIMIT_SECONDS = 300  # Hosted servers count by the minute, and several threads share the allowance.
_MOST_BYTES = 16_000_000


class Refused(AfcurlError):
    """The server understood the request and will not serve it."""


class Failed(AfcurlError):
    """The server is up, and each try of this request ended in an error of its own."""


class _PassingFault(Exception):
    def __init__(self, fault: str, retry_after: str = "", status: int = 0) -> None:
        super().__init__(fault)
        self.status = status
        self.asked_pause = float(retry_after) if retry_after.isdecimal() else 0


class _RateLimited(_PassingFault):
    """This is waited out, and uses none of `runtime.retries`."""


def is_address(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


class Endpoint:
    def __init__(self, name: str, runtime: Runtime) -> None:
        """`name` is ADDRESS#MODEL, or the address alone of a server with one model."""
        import httpx2  # here, as it slows every command's start

        address, _, model = name.partition("#")
        self.url, self._runtime, self._httpx = _base_url(address), runtime, httpx2
        self.requests_at_once = runtime.requests
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise AfcurlError(f"{KEY_VARIABLE} holds a space or another character that no key has. Set it again.")
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)  # so nothing is left to close
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(runtime.timeout_seconds, connect=min(10, runtime.timeout_seconds)),
            limits=limits,
            # A client that is given a transport ignores the proxy variables, and still reads SSL_CERT_FILE.
            transport=httpx2.HTTPTransport(limits=limits) if _is_loopback(self.url) else None,
        )
        self._was_limited = False
        self.model = model or self._only_model()

    def request(self, path: str, body: Mapping[str, Any] | None = None, aborts: Sequence[str | None] = ()) -> Any:
        """A reply whose finish_reason is in `aborts` is asked for again, as after an error."""
        tries = self._runtime.retries + 1
        retrying = Retrying(
            sleep, stop_after_attempt(tries), _pause, retry_if_exception_type(_PassingFault), reraise=True
        )
        try:
            return retrying(self._request_within_rate_limit, path, body, aborts)
        except _PassingFault as fault:
            raise (Failed if fault.status == 500 else AfcurlError)(
                f"{self.url} failed {'once' if tries == 1 else f'{tries} times'}, last with: {fault}\n"
                "Check that the server is running. The same command resumes."
            ) from None

    def rendered(self, body: Mapping[str, Any]) -> str | None:
        """The prompt that the server makes of a chat. Only llama.cpp's tells, and its address is outside /v1."""
        with suppress(AfcurlError, _PassingFault, KeyError, TypeError):
            return str(self._request_once("../apply-template", body)["prompt"])
        return None

    def _only_model(self) -> str:
        listing = self.request("models")
        try:
            served = [str(entry["id"]) for entry in listing["data"] or ()]
        except (KeyError, TypeError):
            raise self.unexpected(listing) from None
        if len(served) != 1:
            raise AfcurlError(f"Name a model, as in {self.url}#MODEL. It serves: {', '.join(served[:20]) or 'none'}.")
        return served[0]

    def _request_within_rate_limit(
        self, path: str, body: Mapping[str, Any] | None, aborts: Sequence[str | None]
    ) -> Any:
        waiting = Retrying(sleep, _has_waited_enough, _pause, retry_if_exception_type(_RateLimited), reraise=True)
        try:
            reply = waiting(self._request_once, path, body)
        except _RateLimited as fault:
            raise AfcurlError(
                f"{self.url} still limits requests after {_RATE_LIMIT_SECONDS} s: {fault}\n"
                "Lower runtime.requests, or wait. The same command resumes."
            ) from None
        with suppress(LookupError, TypeError):
            if (ending := reply["choices"][0]["finish_reason"]) in aborts:
                raise _PassingFault(f"an aborted reply (finish_reason {json.dumps(ending)})", status=500)
        return reply

    def _request_once(self, path: str, body: Mapping[str, Any] | None) -> Any:
        try:
            status, headers, text = self._send(path, body)
        except self._httpx.TimeoutException:
            seconds = self._runtime.timeout_seconds
            raise _PassingFault(f"no answer within runtime.timeout_seconds ({seconds:g})") from None
        except (self._httpx.RequestError, self._httpx.InvalidURL) as error:
            raise _PassingFault(self._without_key(first_line(error))) from None
        if status == 200:
            return self._parsed(text)
        fault = f"HTTP {status}: {' '.join(self._without_key(text).split())[:300]}"
        if status == 429 and "insufficient_quota" not in text:  # No wait brings back credit that is spent.
            if not self._was_limited:
                self._was_limited = True
                log.warning("%s limits the rate of requests, so they wait.", self.url)
            raise _RateLimited(fault, headers.get("retry-after", ""))
        if status in _PASSING:
            raise _PassingFault(fault, headers.get("retry-after", ""), status)
        raise (Refused if status in (400, 413, 422) else AfcurlError)(self._refusal(path, status, fault))

    def _send(self, path: str, body: Mapping[str, Any] | None) -> tuple[int, Mapping[str, str], str]:
        """The library's timeout is for each read, which a server that trickles would never reach."""
        deadline, content = monotonic() + self._runtime.timeout_seconds, bytearray()
        with self._http.stream("POST" if body else "GET", f"{self.url}/{path}", json=body) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if monotonic() > deadline:
                    raise self._httpx.ReadTimeout("")
                if len(content) > _MOST_BYTES:
                    raise AfcurlError(f"{self.url} sent over 16 MB for one request. Is it a model's server?")
        return response.status_code, response.headers, content.decode(errors="replace")

    def _parsed(self, text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise self.unexpected(text) from None

    def unexpected(self, reply: object) -> AfcurlError:
        shown = self._without_key(reply if isinstance(reply, str) else reprlib.repr(reply))
        return AfcurlError(f"{self.url} is not an OpenAI-compatible endpoint: it answered {shown!r:.120}.")

    def _refusal(self, path: str, status: int, fault: str) -> str:
        remedy = ""
        if status in (401, 403):
            remedy = f"\n{'Check' if self._key else 'Put'} the server's key in the variable {KEY_VARIABLE}."
        elif status == 404 or status < 400:  # a redirect is not followed, as the questions would go elsewhere
            remedy = "\nGive the address that ends in /v1, and a model that it serves after #."
        return f"{self.url}/{path} answered {fault}{remedy}"

    def _without_key(self, text: str) -> str:
        """Servers quote a wrong key in their errors."""
        return text.replace(self._key, "***") if self._key else text


def _pause(state: RetryCallState) -> float:
    """The pause doubles, and is longer if the server asks for that."""
    fault = state.outcome and state.outcome.exception()
    asked = fault.asked_pause if isinstance(fault, _PassingFault) else 0
    longest = _RATE_LIMIT_SECONDS if isinstance(fault, _RateLimited) else _LONGEST_PAUSE
    return max(min(asked, longest), wait_exponential(multiplier=0.5, max=_LONGEST_PAUSE)(state))


def _has_waited_enough(state: RetryCallState) -> bool:
    return state.idle_for >= _RATE_LIMIT_SECONDS


def _is_loopback(url: str) -> bool:
    host = (urlsplit(url).hostname or "").rstrip(".")
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # This expands short forms such as 127.1.
    try:
        address = ip_address(host)
    except ValueError:
        return host in _LOOPBACK_NAMES or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _base_url(address: str) -> str:
    if "@" in address or "?" in address:  # the address is written into the results
        raise AfcurlError(f"An endpoint's address cannot hold a password or a query. Put the key in {KEY_VARIABLE}.")
    try:
        parts = urlsplit(address)
        if not parts.hostname or parts.port == 0:
            raise ValueError("it names no server")
    except ValueError as error:
        raise AfcurlError(f"'{address}' is not an address such as http://127.0.0.1:8080/v1: {error}.") from error
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path or '/v1'}"
