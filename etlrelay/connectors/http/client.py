"""Getting one page: redirects, retries and the rate."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from etlrelay import RateLimit
from etlrelay.connectors.http.credentials import Credentials
from etlrelay.ext import Retry, Run

_MOST_REDIRECTS = 20
_REFUSALS = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
_DOUBLING = Retry(1 << 30)


class Unavailable(ConnectionError):
    """A failure that may pass. `seconds` is how long the service asked us to wait."""

    seconds: float | None = None


def backoff(attempt: int, error: Any) -> float:
    asked: float | None = error.seconds
    return (_DOUBLING.pause_after(attempt, error) or 0) if asked is None else asked


@dataclass(frozen=True, repr=False)
class Manners:
    headers: Mapping[str, str]
    auth: Any
    rate: RateLimit | None
    retry: Retry
    timeout: float | None


class Client:
    def __init__(self, run: Run, first: httpx.URL, manners: Manners) -> None:
        self._run, self._manners, self.credentials = run, manners, Credentials(first)
        self._auth = manners.auth or ((first.username, first.password) if first.userinfo else None)
        self._client = httpx.Client(timeout=manners.timeout, headers={"Accept": "application/json"})
        logging.getLogger("httpx").addFilter(self.credentials)

    def close(self) -> None:
        logging.getLogger("httpx").removeFilter(self.credentials)
        self._client.close()

    def get(self, url: httpx.URL) -> httpx.Response:
        def request() -> httpx.Response:
            return self._once(url)

        for _ in range(_MOST_REDIRECTS):
            response = self._manners.retry.call(self._run, request)
            if not response.has_redirect_location:
                return response
            url = url.join(response.headers["Location"])
        raise OSError(f"{self.credentials.shown(url)}: the redirects go in a circle")

    def _once(self, url: httpx.URL) -> httpx.Response:
        manners, credentials = self._manners, self.credentials
        while manners.rate is not None and (seconds := manners.rate.delay()):
            self._run.sleep(seconds)
        headers, auth = (manners.headers, self._auth) if credentials.are_for(url) else ({}, None)
        url = credentials.to_send(url).copy_with(userinfo=b"")
        failure: OSError
        # The library's errors are not chained, since they hold the whole request.
        try:
            response = self._client.get(url, headers=headers, auth=auth)
        except (httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
            failure = OSError(
                f"{credentials.shown(url)}: bad URL or header ({type(error).__name__})"
            )
        except httpx.RequestError as error:
            failure = Unavailable(
                f"{credentials.shown(url)}: the request failed ({type(error).__name__}). Run again "
                "later, or raise retries= or timeout=."
            )
        else:
            credentials.learn(url, response.request)
            if response.status_code in (200, 203, 204, 206) or response.has_redirect_location:
                return response
            failure = _refusal(credentials.shown(url), response)
        raise failure


def _refusal(name: str, response: httpx.Response) -> OSError:
    status, wait = response.status_code, response.headers.get("Retry-After")
    answer = f"{name}: the service answered {status} {httpx.codes.get_reason_phrase(status)}."
    if status not in (408, 429) and status < 500 and wait is None:
        fix = "Check headers= or auth=." if status in (401, 403) else "Check the URL and params=."
        return _REFUSALS.get(status, OSError)(f"{answer} {fix}")
    error = Unavailable(f"{answer} Run again later, or lower rate=, or raise retries=.")
    with suppress(ValueError, TypeError):
        error.seconds = max(0, _seconds(wait or ""))
    return error


def _seconds(retry_after: str) -> float:
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    moment = parsedate_to_datetime(retry_after)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
