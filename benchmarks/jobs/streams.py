"""Jobs over plain items. The libraries are imported here, before the clock starts."""

import asyncio

from streamable import stream

from etlrelay import (
    Catch,
    Checkpoint,
    Collect,
    Filter,
    PerSegment,
    Pipe,
    Rejects,
    sink,
    source,
    step,
)
from etlrelay.ext import ResumableSource

MILLION = range(1_000_000)
ITEMS = range(100_000)
RUNS = range(10_000)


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


def tiny_etlrelay(*_):
    return sum(sum(source([1, 2, 3]) | increment | Filter(is_even) | double) for _ in RUNS)


def tiny_streamable(*_):
    return sum(sum(stream([1, 2, 3]).map(increment).filter(is_even).map(double)) for _ in RUNS)


def one_at_a_time_etlrelay(*_):
    return _async_total(Pipe(increment_async).astream(_arriving(ITEMS)))


def one_at_a_time_streamable(*_):
    return _async_total(stream(_arriving(ITEMS)).map(increment_async))


def many_at_a_time_etlrelay(*_):
    return _async_total(Pipe(increment_async, concurrency=200).astream(_arriving(ITEMS)))


def many_at_a_time_streamable(*_):
    items = stream(_arriving(ITEMS))
    return _async_total(items.map(increment_async, concurrency=200, as_completed=True))


def count_words(chat):
    return sum(len(message["content"].split()) for message in chat["messages"])


def _chats():
    messages = [{"role": "user", "content": f"Message {n} of a short talk"} for n in range(20)]
    return source([{"id": number, "messages": messages} for number in range(50_000)])


def chats_plain(*_):
    return _total(_chats() | count_words)


def chats_catch(*_):
    return _total(_chats() | Catch(count_words, replace=lambda chat, error: 0))


def chats_rejects(*_):
    return _total(_chats() | step(count_words, rejects=Rejects(Collect())))


def chats_pipe(*_):
    return _total(_chats() | Pipe(count_words))


def chats_retries(*_):
    return _total(_chats() | Pipe(count_words, retries=3))


class Numbers(ResumableSource):
    def read_from(self, position):
        return ((number, number + 1) for number in MILLION[position or 0 :])


def _segments_total(numbers, checkpoint):
    totals = []
    (numbers | PerSegment(sink(lambda items: totals.append(sum(items))))).run(checkpoint=checkpoint)
    return sum(totals)


def items_in_one_commit(*_):
    return _segments_total(Numbers(), None)


def items_in_segments(_, folder):
    return _segments_total(Numbers(), Checkpoint(folder, rows=10_000))
