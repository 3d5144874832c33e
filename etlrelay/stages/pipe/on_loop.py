"""A `Pipe` under `astream`, where its input, its calls and its consumer share one loop."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any

from etlrelay.core.aio import TaskReader
from etlrelay.core.astream import Items
from etlrelay.core.errors import blame
from etlrelay.core.kinds import refuse_coroutine
from etlrelay.runtime.reader import End
from etlrelay.runtime.retry import Fatal
from etlrelay.stages.pipe.async_workers import Tasks
from etlrelay.stages.pipe.keys import ByKey
from etlrelay.stages.pipe.reports import STRAGGLER_SECONDS
from etlrelay.stages.pipe.work import Work


async def one_by_one(step: object, work: Work, tasks: Tasks, items: Items) -> Items:
    """In the consumer's own task, which saves three turns of the loop for each item."""
    position = 0
    async for item in items:
        try:
            result = await tasks.result(position, item, work.original(item))
            refuse_coroutine(result, work.policy.name)
        except (Exception, Fatal) as error:
            failure = error.error if isinstance(error, Fatal) else error
            break
        if result is not None:
            yield result
        position += 1
    else:
        return
    raise blame(failure, repr(step), position)


async def several_at_once(
    step: object, work: Work, tasks: Tasks, key_of: Callable[[Any], Hashable] | None, items: Items
) -> Items:
    reports, arrived, loop = work.reports, asyncio.Event(), asyncio.get_running_loop()
    tasks.loop, put, deadline = loop, reports.put, None

    def announce(report: Any) -> None:
        put(report)
        arrived.set()

    reports.put = announce
    submit = tasks.submit if key_of is None else ByKey(work, key_of, tasks.submit).submit
    reader = TaskReader(items, work.window, submit, lambda *end: announce(End(*end)))
    try:
        for event in reports.events(is_polled=True):
            if event is None:
                arrived.clear()
                if reports.failure is None:
                    await arrived.wait()
                    continue
                deadline = deadline or loop.time() + STRAGGLER_SECONDS
                try:
                    await asyncio.wait_for(arrived.wait(), deadline - loop.time())
                except TimeoutError:
                    reports.give_up_on_stragglers()
                continue
            if event.value is not None:
                yield refuse_coroutine(event.value, work.policy.name)
            if event.ends_item:
                reader.make_room()
            else:
                event.resume()
    finally:
        await tasks.wind_up()
        await reader.close()
    if (failure := reports.failure) is not None:
        raise blame(failure.error, repr(step), failure.position)
