"""What of a request is secret, and so goes to no other host, message or checkpoint."""

import logging
import re
from collections.abc import Iterable
from urllib.parse import unquote_plus

import httpx

from etlrelay.ext import is_secret, without_secrets

_is_of_paging = re.compile(
    r"page|paging|pagin|next|cursor|continu|skip|sync|delta|start", re.I
).search
_is_a_key = re.compile(r"(.*-)?key|code|appid|sig|.*signature", re.I).fullmatch
_SHORTEST = 6  # a shorter value may turn up anywhere by chance


def is_credential(name: str) -> bool:
    """Of a query parameter. A `page_token` is none."""
    return bool((is_secret(name) or _is_a_key(name)) and not _is_of_paging(name))


def holds_credential(name: str, value: str) -> bool:
    """A short `code` or `key`, such as a country's, chooses records."""
    return is_credential(name) and (is_secret(name) or len(value) >= _SHORTEST)


def origin_of(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def edited(
    url: httpx.URL, drop: Iterable[str] = (), add: Iterable[tuple[str, str]] = ()
) -> httpx.URL:
    """The rest of the query keeps its spelling, which a signature may depend on."""
    dropped, pairs = set(drop), filter(None, url.query.decode().split("&"))
    kept = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in dropped]
    query = "&".join(filter(None, [*kept, str(httpx.QueryParams(tuple(add)))]))
    return url.copy_with(query=query.encode() or None)


class Credentials(logging.Filter):
    """Those of one service. As a filter, it cleans the URLs that httpx logs."""

    def __init__(self, first: httpx.URL) -> None:
        super().__init__()
        self._first = first
        self._params = [pair for pair in first.params.multi_items() if holds_credential(*pair)]
        self._values: set[str] = set()
        self._add([first.password, *(value for _, value in self._params)])

    def _add(self, values: Iterable[str]) -> None:
        self._values.update(value for value in values if len(value) >= _SHORTEST)

    def learn(self, asked: httpx.URL, sent: httpx.Request) -> None:
        """From a request as it was sent, with whatever `auth` added."""
        headers = sent.headers.items()
        self._add(value.split()[-1] for name, value in headers if value and is_credential(name))
        if sent.url != asked:
            self._add(set(sent.url.params.values()) - set(asked.params.values()))

    def are_for(self, url: httpx.URL) -> bool:
        first = self._first
        is_upgrade = origin_of(url) == ("https", first.host, None) and first.port is None
        return is_upgrade or origin_of(url) == origin_of(first)

    def are_in(self, text: str) -> bool:
        return any(value in text or value in unquote_plus(text) for value in self._values)

    def to_send(self, url: httpx.URL) -> httpx.URL:
        """With the user's secret parameters for their own service, and without for another."""
        params = url.params
        if self.are_for(url):
            lacking = [pair for pair in self._params if pair[0] not in params]
            return edited(url, add=lacking) if lacking else url
        leaks = [n for n, v in params.multi_items() if (n, v) in self._params or self.are_in(v)]
        if self.are_in(str(url := edited(url, drop=leaks).copy_with(userinfo=b""))):
            raise ValueError(
                f"the service links to another host, {url.host}, with a credential in the link's "
                "path. If that host is the service's own, start at it."
            )
        return url

    def to_save(self, url: httpx.URL) -> tuple[str, list[str]] | None:
        """`url` less the parameters that it shares with the first, and their names.

        None if it has another secret, which nothing could restore.
        """
        own, params = self._first.params, url.params
        shared = [name for name in params if params.get_list(name) == own.get_list(name)]
        rest = edited(url, drop=shared).copy_with(userinfo=b"")
        is_unsafe = any(map(is_credential, rest.params)) or self.are_in(str(rest))
        return None if is_unsafe else (str(rest), shared)

    def restored(self, saved: str, shared: list[str]) -> httpx.URL:
        own = self._first.params.multi_items()
        return edited(httpx.URL(saved), add=(pair for pair in own if pair[0] in shared))

    def shown(self, url: httpx.URL) -> str:
        text = without_secrets(str(url.copy_with(query=None, fragment=None, userinfo=b"")))
        return f"{url.scheme}://{url.netloc.decode()}/..." if self.are_in(text) else text

    def filter(self, record: logging.LogRecord) -> bool:
        if isinstance(args := record.args, tuple):
            record.args = tuple(self.shown(a) if isinstance(a, httpx.URL) else a for a in args)
        return True
