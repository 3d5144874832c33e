"""Jobs over plain items. The libraries are imported here, before the clock starts."""

from streamable import stream

from etlrelay import Pipe, sink, source

MILLION = range(1_000_000)
ITEMS = range(100_000)


def increment(n):
    return n + 1


def double(n):
    return n * 2


def decrement(n):
    return n - 3


def square(n):
    return n * n


def wrap(n):
    return n % 1000


async def increment_async(n):
    return n + 1


def _total(chain):
    totals = []
    (chain | sink(lambda items: totals.append(sum(items)))).run()
    return totals[0]


def functions_etlrelay(*_):
    return _total(source(MILLION) | increment | double | decrement | square | wrap)


def functions_by_hand(*_):
    return sum(wrap(square(decrement(double(increment(n))))) for n in MILLION)


def functions_streamable(*_):
    return sum(stream(MILLION).map(increment).map(double).map(decrement).map(square).map(wrap))


def threads_etlrelay(*_):
    return _total(source(ITEMS) | Pipe(increment, concurrency=4, output_order="input"))


def threads_streamable(*_):
    return sum(stream(ITEMS).map(increment, concurrency=4))


def async_etlrelay(*_):
    return _total(source(ITEMS) | Pipe(increment_async, concurrency=64))


def async_streamable(*_):
    return sum(stream(ITEMS).map(increment_async, concurrency=64, as_completed=True))
