"""`HttpSource`: paging, retries, credentials and resuming."""

import logging
import traceback
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import count

import httpx
import pytest

from etlrelay import Checkpoint, ForEach, HttpSource, SqlSink, Summary, ToRows
from etlrelay.ext import Run
from tests.helpers import rows_of
from tests.web import paged, serving

ROWS = [{"id": n, "code": f"00{n}"} for n in range(1, 8)]
SECRET = "s3cr3t/value"


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda answer: stack.enter_context(serving(answer))


@pytest.fixture
def sleeps(monkeypatch):
    monkeypatch.setattr(Run, "sleep", lambda _, seconds: slept.append(seconds))
    return (slept := [])


def by_link(request):
    page = int(request.params.get("page", 0))
    rows = [ROWS[:3], [], ROWS[3:]][page]
    return 200, {"Link": f'</x?page={page + 1}>; rel="next"'} if page < 2 else {}, rows


def by_number(request):
    start = int(request.params["page"]) * 3
    return {"data": ROWS[start : start + 3]}


def next_number(body, params):
    return {"page": params["page"] + 1} if body["data"] else None


WAYS = [
    (by_link, {}),
    (paged(ROWS, 3), {"at": "data", "next": "next"}),
    (paged(ROWS, 3), {"at": "data", "next": lambda body, _: body["next"]}),
    (by_number, {"at": "data", "params": {"page": 0}, "next": next_number}),
    (paged(ROWS, 3, "&access_token=minted-for-this-link"), {"at": "data", "next": "next"}),
]


def load(source, folder, fail_at=None):
    """The rows of the segments that committed."""
    rows = []

    def take(row):
        if len(rows) == fail_at:
            raise KeyboardInterrupt
        rows.append(row)

    try:
        (source | ToRows() | ForEach(take)).run(checkpoint=Checkpoint(folder, rows=1))
    except KeyboardInterrupt:
        assert fail_at is not None
    return rows


def saved_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(("answer", "options"), WAYS)
def test_every_way_of_paging_gives_each_row_once_and_resumes(serve, tmp_path, answer, options):
    source = HttpSource(serve(answer).url, **options)
    assert rows_of(source) == ROWS
    assert [row for n in (1, 2, 2, None, None) for row in load(source, tmp_path, n)] == ROWS
    assert b"minted" not in saved_in(tmp_path)


def test_it_resumes_at_its_page_and_reads_what_was_added(serve, tmp_path):
    service = serve(paged(rows := ROWS[:5], 3))
    source = HttpSource(service.url, at="data", next="next")
    assert load(source, tmp_path) == rows
    rows += ROWS[5:]
    service.requests.clear()
    assert load(source, tmp_path) == ROWS[5:]
    assert [request.params["from"] for request in service.requests] == ["3", "6"]


def test_rows_that_moved_between_runs_are_an_error_and_changed_ones_need_a_key(serve, tmp_path):
    url = serve(paged(rows := [dict(row) for row in ROWS], 3)).url
    plain, keyed = (HttpSource(url, at="data", next="next", key=key) for key in (None, "id"))
    load(plain, tmp_path / "a", 4), load(keyed, tmp_path / "b", 4)
    rows[3]["code"] = "changed"
    with pytest.raises(ValueError, match="no longer starts with"):
        load(plain, tmp_path / "a")
    assert load(keyed, tmp_path / "b") == ROWS[4:]
    rows.insert(0, {"id": 0})
    with pytest.raises(ValueError, match="no longer starts with"):
        load(keyed, tmp_path / "b")


@pytest.mark.parametrize(
    "more",
    [
        {"next_cursor": "abc"},
        {"has_more": True},
        {"@odata.nextLink": "/x"},
        {"meta": {"pagination": {"total_pages": 2}}},
        {"pageInfo": {"hasNextPage": True}},
        {"total": 8},
        {"total": "8"},
        {"totalElements": 8},
        {"isLast": False},
        {"offset": "itr1/rec2"},
    ],
    ids=str,
)
def test_a_body_that_has_more_is_an_error_unless_one_page_is_meant(serve, more):
    url = serve(lambda _: {"data": ROWS} | more).url
    for next_ in None, "mistyped":
        with pytest.raises(ValueError, match="there is more.*next=False"):
            rows_of(HttpSource(url, at="data", next=next_))
    assert rows_of(HttpSource(url, at="data", next=False)) == ROWS


def test_a_body_that_has_no_more_is_read(serve):
    last = {"data": [{"next": "a", "total": 9}], "next": None, "has_more": False, "total": 1}
    assert rows_of(HttpSource(serve(lambda _: last).url, at="data")) == last["data"]


@pytest.mark.parametrize(
    ("body", "next_", "message"),
    [
        ({"data": ROWS, "next": "?b=1&a=2"}, "next", "page 3 is page 2 again"),
        ({"data": ROWS, "next": "abc123"}, "next", "is not a URL"),
        ({"data": ROWS}, next_number, "ignores what next= gave"),
        (b"<html>", None, "not whole JSON"),
        ({"rows": ROWS}, None, "rows"),
    ],
)
def test_paging_that_goes_wrong_is_an_error(serve, body, next_, message):
    with pytest.raises(ValueError, match=message):
        rows_of(HttpSource(serve(lambda _: body).url, at="data", next=next_, params={"page": 0}))


def test_values_follow_the_json_reader_across_pages(serve):
    pages = [b'[{"n": 1, "big": 12345678901234567890.25}]', b'[{"n": 1.5, "new": "x"}]']
    link = {"Link": '<?p=1>; rel="next"'}
    url = serve(lambda r: (200, {} if r.params else link, pages[len(r.params)])).url
    first, second = rows_of(HttpSource(url))
    assert (str(first["big"]), second["n"], second["new"]) == ("12345678901234567890.25", 1.5, "x")


def test_what_may_pass_is_tried_again_as_late_as_the_service_asks(serve, sleeps):
    soon = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    cut = 200, {"Content-Length": 99}, b"[{}"
    answers = iter([(429, {"Retry-After": 7}, {}), (503, {"Retry-After": soon}, {}), cut, ROWS])
    job = HttpSource(serve(lambda _: next(answers)).url) | ToRows() | ForEach((rows := []).append)
    job.run(summary=(summary := Summary()))
    assert (rows, summary.retries, sleeps[0], round(sleeps[1] / 3600)) == (ROWS, 3, 7, 1)


@pytest.mark.parametrize(
    ("status", "error", "tries"), [(500, ConnectionError, 3), (401, PermissionError, 1)]
)
def test_a_failure_shows_no_credential(serve, sleeps, caplog, status, error, tries):
    caplog.set_level(logging.INFO)
    service = serve(lambda request: (status, {}, request.params))
    url = service.url.replace("//", "//me:s3cr3t-word@")
    source = HttpSource(url, params={"k": SECRET}, headers={"X-Key": SECRET}, retries=2)
    with pytest.raises(error, match=str(status)) as caught:
        rows_of(source)
    assert len(service.requests) == tries
    assert service.requests[0].headers["Authorization"].startswith("Basic ")
    assert "s3cr3t" not in "".join([*traceback.format_exception(caught.value), caplog.text])


@pytest.mark.parametrize("way", ["link", "redirect"])
def test_credentials_stay_with_their_host(serve, way):
    other = serve(lambda _: ROWS)
    there = str(httpx.URL(other.url, params={"api_key": SECRET, "echo": "Tok3n-value", "page": 2}))
    answers = {
        "link": (200, {"Link": f"<{there}>; rel=next"}, []),
        "redirect": (302, {"Location": there}, []),
    }
    options = {
        "params": {"api_key": SECRET},
        "headers": {"X-Auth": "Tok3n-value"},
        "auth": ("a", "b"),
    }
    assert rows_of(HttpSource(serve(lambda _: answers[way]).url, **options)) == ROWS
    [request] = other.requests
    assert request.params == {"page": "2"}
    assert not {"X-Auth", "Authorization"} & set(request.headers)


@pytest.mark.parametrize("echo", ["", "&api_key=s3cr3t%2Fvalue", "&back=s3cr3t%2Fvalue"])
def test_a_key_in_the_query_is_always_sent_and_never_saved(serve, tmp_path, echo):
    service = serve(paged(ROWS, 3, echo))
    source = HttpSource(service.url, at="data", next="next", params={"api_key": SECRET})
    assert load(source, tmp_path, 4) + load(source, tmp_path) == ROWS
    assert {request.params["api_key"] for request in service.requests} == {SECRET}
    assert b"s3cr3t" not in saved_in(tmp_path)


def test_auth_may_refresh_its_token(serve):
    class Refreshing(httpx.Auth):
        def auth_flow(self, request):
            for token in count():
                request.headers["Authorization"] = f"Bearer {token}"
                if (yield request).status_code != 401:
                    return

    url = serve(lambda r: ROWS if r.headers["Authorization"] == "Bearer 1" else (401, {}, {})).url
    assert rows_of(HttpSource(url, auth=Refreshing())) == ROWS


def test_a_cursor_moves_only_after_the_last_page_of_newest_first(serve, tmp_path):
    rows, broken = [{"id": n, "v": n // 2} for n in range(5)], set()

    def answer(request):
        if request.params.get("from") in broken:
            return 404, {}, {}
        since = int(request.params.get("since", 0))
        return paged([r for r in reversed(rows) if r["v"] >= since], 2, f"&since={since}")(request)

    service = serve(answer)
    source = HttpSource(service.url, at="data", next="next", cursor="v", since="since", key="id")
    assert sorted(row["id"] for row in load(source, tmp_path)) == [0, 1, 2, 3, 4]
    rows += [{"id": n, "v": n // 2} for n in range(5, 9)]
    broken.add("4")
    with pytest.raises(FileNotFoundError):
        load(source, tmp_path)
    broken.clear()
    assert sorted(row["id"] for row in load(source, tmp_path)) == [5, 6, 7, 8]
    assert service.requests[-1].params["since"] == "2"


def test_a_row_that_is_pushed_onto_the_next_page_comes_once(serve):
    pages = {None: {"data": ROWS[:4], "next": "?p=2"}, "2": {"data": ROWS[3:]}}
    url = serve(lambda request: pages[request.params.get("p")]).url
    assert rows_of(HttpSource(url, at="data", next="next", cursor="id", key="id")) == ROWS


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("order", [1, -1])
def test_an_absent_key_erases_no_stored_value_unless_it_is_declared(serve, tmp_path, size, order):
    url = serve(paged([{"id": 1}, {"id": 2, "v": 5}][::order], size)).url
    sink = SqlSink(f"sqlite:///{tmp_path}/a.db", "t", "upsert", key="id")
    with pytest.raises(ValueError, match="only some records have 'v'"):
        (HttpSource(url, at="data", next="next") | sink).run()
    (HttpSource(url, at="data", next="next", types={"v": int}) | sink).run()


def test_a_checkpoint_is_for_one_query(serve, tmp_path):
    url = serve(lambda _: ROWS).url
    load(HttpSource(url, params={"status": "open", "token": "old"}), tmp_path)
    assert load(HttpSource(url, params={"status": "open", "token": "new"}), tmp_path) == []
    with pytest.raises(ValueError, match="source"):
        load(HttpSource(url, params={"status": "closed"}), tmp_path)


@pytest.mark.parametrize(
    ("name", "more", "done"),
    [
        ("X-Total-Count", 8, 7),
        ("X-WP-TotalPages", 2, 1),
        ("X-Next-Page", 2, ""),
        ("X-Has-More", "true", "false"),
        ("Content-Range", "0-6/8", "0-6/7"),
    ],
)
def test_a_header_that_tells_of_more_is_an_error(serve, name, more, done):
    url = serve(lambda request: (200, {name: request.params.get("say", "")}, ROWS)).url
    assert rows_of(HttpSource(url, params={"say": done})) == ROWS
    with pytest.raises(ValueError, match="there is more"):
        rows_of(HttpSource(url, params={"say": more}))


@pytest.mark.parametrize("options", ['rel="next"', 'title="a=b, <c>"; REL=next'])
def test_a_link_is_followed_whole(serve, options):
    link = {"Link": f'</>; rel="first", <?after=3;a,b>; {options}'}
    pages = {None: (200, link, ROWS[:3]), "3;a,b": ROWS[3:]}
    assert rows_of(HttpSource(serve(lambda r: pages.get(r.params.get("after"), [])).url)) == ROWS


@pytest.mark.parametrize(
    ("old", "new", "lag", "since"),
    [
        ("10:00:00Z", "10:00:00.5Z", None, "10:00:00Z"),
        ("02:30:00+02:00", "02:10:00+01:00", None, "00:30:00Z"),
        ("10:00:00+05:00", "09:59:30+05:00", timedelta(minutes=1), "04:59:00Z"),
    ],
)
def test_times_with_a_zone_are_followed_as_moments(serve, tmp_path, old, new, lag, since):
    first, second = ({"id": n, "at": f"2024-10-27T{time}"} for n, time in enumerate([old, new]))
    rows = [first]
    service = serve(lambda _: rows)
    source = HttpSource(service.url, cursor="at", since="since", key="id", lag=lag)
    assert load(source, tmp_path) == [first]
    rows.append(second)
    assert load(source, tmp_path) == [second]
    assert service.requests[-1].params == {"since": f"2024-10-27T{since}"}
    assert load(source, tmp_path) == []


@pytest.mark.parametrize(
    "times",
    [
        ["12/31/2023"],
        ["31.12.2023 10:00"],
        ["Wed, 03 Jan 2024 10:00:00 GMT"],
        ["2024-01-01T10:00:00", "2024-01-01T10:00:00Z"],
    ],
    ids=str,
)
def test_times_that_do_not_sort_are_no_cursor(serve, tmp_path, times):
    url = serve(lambda _: [{"at": time} for time in times]).url
    with pytest.raises(ValueError, match="do not sort|no order"):
        load(HttpSource(url, cursor="at"), tmp_path)


@pytest.mark.parametrize("changes", [1, 99])
def test_a_row_that_is_pulled_onto_a_page_that_was_read_is_found(serve, tmp_path, changes):
    rows, clock = [{"id": n, "v": n} for n in range(9)], iter(range(9, 9 + changes))

    def answer(request):
        if request.params.get("from") == "3" and (now := next(clock, None)):
            rows.append(rows.pop(0) | {"v": now})
        return paged(rows, 3)(request)

    source = HttpSource(serve(answer).url, at="data", next="next", cursor="v", key="id")
    loaded = load(source, tmp_path)
    assert {row["id"] for row in loaded} == set(range(9))
    assert len({row["v"] for row in loaded}) == len(loaded)


def test_a_short_code_chooses_records_and_is_no_credential(serve, tmp_path):
    url = serve(lambda _: ROWS).url
    load(HttpSource(url, params={"code": "DE"}, cursor="id"), tmp_path)
    with pytest.raises(ValueError, match="source"):
        load(HttpSource(url, params={"code": "FR"}, cursor="id"), tmp_path)


def test_a_key_from_a_header_is_not_saved_when_a_link_repeats_it(serve, tmp_path):
    url = serve(paged(ROWS, 3, "&k=s3cr3t%2Fvalue")).url
    source = HttpSource(url, at="data", next="next", headers={"X-Shop-Key": SECRET})
    assert load(source, tmp_path) == ROWS
    assert b"s3cr3t" not in saved_in(tmp_path)


def test_the_fields_of_a_lone_record_tell_of_no_more(serve):
    order = {"total": 50, "done": False}
    assert rows_of(HttpSource(serve(lambda _: {"order": order}).url, at="order")) == [order]
