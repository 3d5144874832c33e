"""Between lists and async iterables."""

import asyncio


async def arrivals(items):
    for item in items:
        yield item


def gathered(items):
    async def gather():
        return [item async for item in items]

    return asyncio.run(gather())
