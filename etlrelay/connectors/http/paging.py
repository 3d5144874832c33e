"""From one page to the next, never stopping or looping in silence."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import count
from typing import Any, Literal, NamedTuple

import httpx

from etlrelay.connectors.http.client import Client
from etlrelay.connectors.http.credentials import edited

Path = str | Sequence[str]
Next = (
    Path | Callable[[Any, dict[str, Any]], str | Mapping[str, Any] | None] | Literal[False] | None
)

_MOST_EMPTY_PAGES = 1000
_says_more = re.compile(
    r"(odata)?next(page)?(cursor|token|url|uri|link|href|offset|key|marker)?|nextrecordsurl"
    r"|(has)?more(results|pages|items|records)?|hasnext(page)?|istruncated|continuation(token)?"
    r"|cursor|after|lastevaluatedkey"
).fullmatch
_says_done = re.compile(r"(is)?last(page)?|done|endofstream").fullmatch
_counts_rows = re.compile(
    r"(total|(total|odata)?count|total(results|items|records|size|elements|entries|rows)|numfound)"
).fullmatch
_counts_pages = re.compile(r"(total|num)pages|pagecount|pages|lastpage").fullmatch
_is_a_link = re.compile(r"https?://|\.{0,2}/|[\w./-]*\?").match
_links = re.compile(r'<([^>]*)>((?:"[^"]*"|[^"<])*)').findall
_relation = re.compile(r';\s*rel\s*=\s*("[^"]*"|[^;,]*)', re.I).search
_HOW_TO_PAGE = (
    "Pass as next= the key of the next URL, or a function of (body, params) that gives the next "
    "parameters. If one page is meant, pass next=False."
)


class Request(NamedTuple):
    """`params` are in `url` too, and here have the types that the user gave them."""

    url: httpx.URL
    params: dict[str, Any]

    @classmethod
    def of(cls, url: httpx.URL) -> "Request":
        lists = {name: url.params.get_list(name) for name in url.params}
        return cls(url, {name: each[0] if len(each) == 1 else each for name, each in lists.items()})

    def with_params(self, changes: Mapping[str, Any]) -> "Request":
        """None takes a parameter away."""
        given = {name: value for name, value in changes.items() if value is not None}
        url = (
            edited(self.url, changes, httpx.QueryParams(given).multi_items())
            if changes
            else self.url
        )
        return Request(url, {k: v for k, v in self.params.items() if k not in changes} | given)


@dataclass
class Page:
    number: int
    request: Request
    response: httpx.Response
    name: str
    at: tuple[str, ...]

    @cached_property
    def body(self) -> Any:
        if self.response.status_code == 204:
            return []
        try:
            return self.response.json()
        except ValueError:
            pass  # its error holds the body, which may repeat a credential
        kind = self.response.headers.get("Content-Type", "no Content-Type")
        raise ValueError(f"{self.name}: the answer ({kind}) is not whole JSON. Check the URL.")

    @cached_property
    def records(self) -> list[Any]:
        found = find(self.body, self.at)
        return found if isinstance(found, list) else [] if found is None else [found]


def as_path(keys: Path | None) -> tuple[str, ...]:
    return (keys,) if isinstance(keys, str) else tuple(keys or ())


def find(body: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        body = body.get(key) if isinstance(body, dict) else None
    return body


def pages(
    client: Client, request: Request, at: tuple[str, ...], next_: Next, first: int = 1
) -> Iterator[Page]:
    asked: dict[bytes, int] = {}
    empty, previous = 0, b""
    for number in count(first):
        url, name = request.url, f"{client.credentials.shown(request.url)}, page {number}"
        same = url.copy_with(query=None), sorted(url.params.multi_items())
        mark = blake2b(repr(same).encode(), digest_size=12).digest()
        if asked.setdefault(mark, number) != number:
            raise ValueError(
                f"{name} is page {asked[mark]} again, so it would never end. Check next=."
            )
        page = Page(number, request, client.get(url), name, at)
        if callable(next_) and page.records and page.response.content == previous:
            raise ValueError(
                f"{name} is the same as the page before it, so the service ignores what next= "
                "gave. Check the names of those parameters."
            )
        empty, previous = 0 if page.records else empty + 1, page.response.content
        if empty > _MOST_EMPTY_PAGES:
            raise ValueError(f"{name}: {empty:,} pages in turn were empty. Have next= give None.")
        yield page
        if (following := _after(page, next_)) is None:
            return
        request = following


def _after(page: Page, next_: Next) -> Request | None:
    if next_ is False:
        return None
    if not callable(next_):
        target = _by_key(page, next_) or _linked(page.response)
        if not target and (sign := _sign_of_more(page)):
            raise ValueError(f"{page.name}: by its {sign!r}, there is more. {_HOW_TO_PAGE}")
    elif isinstance(given := next_(page.body, dict(page.request.params)), Mapping):
        return page.request.with_params(given)
    elif isinstance(given, str | None):
        target = given
    else:
        kind = type(given).__name__
        raise TypeError(f"next= must give a URL, a dict of parameters or None, not a {kind}")
    return Request.of(page.response.url.join(target)) if target else None


def _by_key(page: Page, key: Path | None) -> str | None:
    target = find(page.body, as_path(key)) if key else None
    if not target or (isinstance(target, str) and _is_a_link(target)):
        return target or None
    raise ValueError(
        f"{page.name}: the value at next={key!r} is not a URL. To send it as a parameter, pass a "
        "function, such as lambda body, _: {'cursor': body['cursor']} if body['cursor'] else None."
    )


def _linked(response: httpx.Response) -> str | None:
    """`response.links` would cut a URL at a semicolon."""
    for url, options in _links(response.headers.get("Link", "")):
        if (found := _relation(options)) and "next" in re.findall(r"[^\s\"']+", found[1].lower()):
            return str(url)
    return None


def _sign_of_more(page: Page) -> str | None:
    """A header, or a key beside the records, that says so."""
    is_first, body = page.number == 1, page.body
    signs = list(_in_headers(page.response.headers)) if page.at or isinstance(body, list) else []
    if isinstance(body, dict) and (page.at or list in map(type, body.values())):
        signs += _beside(body, find(body, page.at))
    for key, value in signs:
        name = re.sub(r"^x-(ms-|wp-|pagination-)?|[^a-z]", "", key.lower())
        is_token = name == "offset" and isinstance(value, str) and not value.isdecimal()
        # A last page often has a cursor too, from which to go on another day.
        if (_says_more(name) or is_token) and value and (is_first or value is True):
            return key
        if page.at and _says_done(name) and value is False:
            return key
        least = len(page.records) if _counts_rows(name) else 1 if _counts_pages(name) else math.inf
        is_listed = page.at or isinstance(body, list)
        if is_first and is_listed and str(value).isdecimal() and int(value) > least:
            return key
    return None


def _in_headers(headers: httpx.Headers) -> Iterator[tuple[str, Any]]:
    for name, text in headers.items():
        if name == "content-range" and not text.startswith("bytes"):
            yield "total", text.rpartition("/")[2]
        else:
            yield name, {"true": True, "false": False, "null": None}.get(text.lower(), text)


def _beside(body: Any, records: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    if isinstance(body, dict) and depth:
        for key, value in body.items():
            if value is not records:
                yield key, value
                yield from _beside(value, records, depth - 1)
