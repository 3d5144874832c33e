"""`ForEach` does the work that its function returns, or refuses it."""

import pytest

from etlrelay import Collect, ForEach, source


def plainly(work):
    return lambda item: work(item)


def from_a_coroutine(work):
    async def call(item):
        return work(item)

    return call


def generator(item):
    yield item


def test_a_coroutine_that_an_async_function_returns_is_awaited():
    saved = []
    (source([1, 2]) | ForEach(from_a_coroutine(from_a_coroutine(saved.append)))).run()
    assert saved == [1, 2]


def test_a_request_that_starts_when_it_is_awaited_is_sent():
    sent = []

    class Request:
        def __init__(self, item):
            self.item = item

        def __await__(self):
            return from_a_coroutine(sent.append)(self.item).__await__()

    (source([1, 2]) | ForEach(plainly(Request))).run()
    assert sent == [1, 2]


@pytest.mark.parametrize("wrap", [plainly, from_a_coroutine])
@pytest.mark.parametrize(
    ("work", "message"),
    [(generator, "returned a generator"), (lambda item: source([item]) | Collect(), "its run")],
)
def test_work_that_would_never_be_done_is_refused(wrap, work, message):
    with pytest.raises(TypeError, match=message):
        (source([1]) | ForEach(wrap(work))).run()
