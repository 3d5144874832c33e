"""`HttpSource`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import date, timedelta
from functools import partial
from io import BytesIO
from itertools import islice
from typing import Any

import httpx
import pyarrow as pa

from etlrelay import Batch, JsonReader, RateLimit
from etlrelay.connectors.http.client import Client, Manners, Unavailable, backoff
from etlrelay.connectors.http.credentials import Credentials, holds_credential
from etlrelay.connectors.http.paging import Next, Page, Path, Request, as_path, pages
from etlrelay.connectors.http.walks import Walks, digest, only
from etlrelay.ext import Cursor, Reading, ResumableSource, Retry, Run, Wanted, feeds_an_upsert


class HttpSource(ResumableSource[Batch]):
    """The records of a web service that answers GET with JSON, page after page.

    `at` and `types` are as for `JsonReader`. It follows `Link` headers, or else `next`: the key of
    the next URL, or a function of `(body, params)` that gives a URL, parameters or None.

    A checkpoint resumes at its page. With `cursor`, the field that grows, it reads what is new, and
    sends the value to start from as the parameter `since`. The rest are as for `SqlSource`.

    An empty page with a next one goes on, up to 1,000 in turn. A page that leads back to an earlier
    one is an error. `timeout` is in seconds.

    To resume, it reads its page again, and stops if the rows that it took there have moved; if rows
    change in place, pass `key`. A cursor moves only after the last page. Times with a zone are
    compared as moments, and `since` is sent in UTC. If a `key` comes again in a newer version, the
    pages may have shifted past another record, so they are read again.
    """

    def __init__(
        self,
        url: str,
        *,
        at: Path | None = None,
        next: Next = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        auth: Any = None,
        types: Any = None,
        cursor: str | None = None,
        since: str | None = None,
        key: str | Sequence[str] | None = None,
        lag: float | timedelta | None = None,
        reload_changed: bool = False,
        rate: float | RateLimit | None = None,
        retries: int = 5,
        timeout: float | None = 30,
    ) -> None:
        if cursor is None and (since is not None or lag is not None):
            raise ValueError("since= and lag= need cursor=, the field that grows with each change")
        if not (next in (None, False) or callable(next) or isinstance(next, str | tuple | list)):
            raise TypeError(
                "next= is a key, a tuple of keys, a function of (body, params) or False"
            )
        self._first = Request.of(_parsed(url)).with_params(params or {})
        self._reader, self._at, self._next = JsonReader(at=at, types=types), as_path(at), next
        self._cursor = (
            None if cursor is None else Cursor(cursor, key, lag, reload_changed=reload_changed)
        )
        self._since, self._key = since, as_path(key)
        limit = rate if rate is None or isinstance(rate, RateLimit) else RateLimit(rate)
        retry = Retry(retries, Unavailable, backoff)
        self._manners = Manners(dict(headers or {}), auth, limit, retry, timeout)

    def __repr__(self) -> str:
        return f"HttpSource({Credentials(self._first.url).shown(self._first.url)!r})"

    def origin(self) -> Any:
        params = self._first.url.params.multi_items()
        chosen = sorted(p for p in params if not holds_credential(*p) and p[0] != self._since)
        return [repr(self), list(self._at), self._cursor and self._cursor.name, digest(chosen)]

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Batch]:
        return self._fetch(run, wanted, None)

    def resume_in(self, run: Run, position: Any, wanted: Wanted, /) -> Iterable[tuple[Batch, Any]]:
        if self._cursor is None:
            return self._from_page(run, wanted, position)
        return self._cursor.follow(run, position, partial(self._fetch, run, wanted))

    def _connect(self, run: Run) -> "closing[Client]":
        return closing(Client(run, self._first.url, self._manners))

    def _tables(
        self, run: Run, wanted: Wanted, some: Iterable[Page]
    ) -> Iterator[tuple[Page, int, pa.Table]]:
        """Each with the number of its page's rows that came before it."""
        known, is_upserted, has_rows = pa.schema([]), feeds_an_upsert(run), False
        for page in some:
            start = 0
            if page.response.status_code != 204:
                stream, reading = BytesIO(page.response.content), Reading(page.name, known=known)
                for table in self._reader.read_tables(stream, reading):
                    if is_upserted:
                        records = page.records[start : start + len(table)]
                        earlier = [dict.fromkeys(known.names)] * has_rows
                        self._require_keys(page, table, [*earlier, *records], wanted)
                    yield page, start, table
                    has_rows |= bool(len(table))
                    start, known = start + len(table), table.schema

    def _require_keys(
        self, page: Page, table: pa.Table, records: list[Any], wanted: Wanted
    ) -> None:
        declared = self._reader.declared_types()
        names = set(table.column_names).intersection(wanted.columns or table.column_names)
        names.difference_update(declared if isinstance(declared, Mapping) else ())
        if lacking := next(filter(None, (names - record.keys() for record in records)), None):
            raise ValueError(
                f"{page.name}: only some records have {min(lacking)!r}, so the upsert would write "
                "null over its stored values. If null is meant, declare that column in types=."
            )

    def _fetch(self, run: Run, wanted: Wanted, since: Any) -> Iterator[Batch]:
        request = self._first
        if since is not None and self._since is not None:
            is_time = isinstance(since, date)
            text = since.isoformat().replace("+00:00", "Z") if is_time else str(since)
            request = request.with_params({self._since: text})
        walks = Walks(self._key, self._cursor.name) if self._key and self._cursor else None
        with self._connect(run) as client:
            for _ in walks.as_needed(repr(self)) if walks else [None]:
                some = pages(client, request, self._at, self._next)
                for page, start, table in self._tables(run, wanted, some):
                    if walks and not all(new := walks.are_new(page.records[start:][: len(table)])):
                        table = table.filter(new)
                    yield Batch(table)

    def _from_page(self, run: Run, wanted: Wanted, position: Any) -> Iterator[tuple[Batch, Any]]:
        """The saved page is read again, to show that its rows have not moved."""
        with self._connect(run) as client:
            request, first, number, taken = self._first, 1, 1, 0
            if position is not None:
                number, taken = position["page"], position["rows"]
                if position["url"] is not None:
                    url = client.credentials.restored(*position["url"])
                    typed = {name: request.params[name] for name in position["url"][1]}
                    params = Request.of(url).params | typed | position["numbers"]
                    request, first = Request(url, params), number
            following = islice(
                pages(client, request, self._at, self._next, first), number - first, None
            )
            for page, start, table in self._tables(run, wanted, self._unmoved(following, position)):
                skipped = max(0, taken - start) if page.number == number else 0
                if skipped < len(table) or not (taken or position):
                    after = partial(self._position, client.credentials, page, start + skipped)
                    yield Batch(table.slice(skipped)), after

    def _unmoved(self, some: Iterator[Page], position: Any) -> Iterator[Page]:
        page = next(some, None)
        if page is None or (position and self._edges(page, position["rows"]) != position["edges"]):
            raise ValueError(
                f"page {position['page']} no longer starts with the rows that the checkpoint read "
                "there, so going on could lose or repeat rows. If rows change in place, pass key= "
                "from the first run on. If they move, use cursor=, with a new checkpoint."
            )
        yield page
        yield from some

    def _edges(self, page: Page, rows: int) -> str:
        edges = page.records[:rows][:1] + page.records[rows - 1 : rows]
        return digest([only(self._key, each) for each in edges] if self._key else edges)

    def _position(self, credentials: Credentials, page: Page, before: int, rows: int) -> Any:
        """With no `url`, the way to the page is walked again."""
        url, params = credentials.to_save(page.request.url), page.request.params
        kept = params.keys() - url[1] if url else ()
        return {
            "page": page.number,
            "rows": before + rows,
            "edges": self._edges(page, before + rows),
            "url": url and list(url),
            "numbers": {
                n: params[n] for n in sorted(kept) if type(params[n]) in (int, float, bool)
            },
        }


def _parsed(url: str) -> httpx.URL:
    try:
        if (parsed := httpx.URL(url)).scheme in ("http", "https") and parsed.host:
            return parsed
    except httpx.InvalidURL:
        pass  # its message may quote a password
    raise ValueError("HttpSource needs a whole URL, such as https://example.com/orders")
