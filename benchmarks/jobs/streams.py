"""Jobs over plain items. The libraries are imported here, before the clock starts."""

import asyncio

from streamable import stream

from etlrelay import Filter, Pipe, sink, source, step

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


def is_even(n):
    return n % 2 == 0


async def _arriving(numbers):
    for n in numbers:
        yield n


def _async_total(items):
    async def add_up():
        total = 0
        async for n in items:
            total += n
        return total

    return asyncio.run(add_up())


def async_for_etlrelay(*_):
    return _async_total(source(ITEMS) | Pipe(increment_async, concurrency=16))


def async_for_streamable(*_):
    return _async_total(stream(ITEMS).map(increment_async, concurrency=16, as_completed=True))


def astream_etlrelay(*_):
    return _async_total((step(increment) | Filter(is_even) | double).astream(_arriving(MILLION)))


def astream_streamable(*_):
    return _async_total(stream(_arriving(MILLION)).map(increment).filter(is_even).map(double))
