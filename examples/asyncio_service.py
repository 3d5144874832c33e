"""An asyncio server that runs a pipeline for each connection, on its own event loop."""

import asyncio

from etlrelay import Buffer, Pipe, source


async def price_of(product):
    await asyncio.sleep(0.01)  # where a call through an async client would be
    return f"{product}={len(product)}.00"


quote = bytes.decode | Pipe(str.strip) | Pipe(price_of, concurrency=16, output_order="input")


async def serve(reader, writer):
    # `async with` cleans up at once if the client goes away or the task is cancelled.
    async with (source(reader) | quote | Buffer(100, seconds=0.05)).open() as replies:
        async for lines in replies:
            writer.write("".join(f"{line}\n" for line in lines).encode())
            await writer.drain()
    writer.close()


async def ask(port, products):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write("\n".join(products).encode())
    writer.write_eof()
    answer = await reader.read()
    writer.close()
    return answer.decode().split()


async def main():
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        print(await asyncio.gather(ask(port, ["tea", "coffee"]), ask(port, ["milk"])))


asyncio.run(main())
