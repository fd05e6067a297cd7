"""Reads server-sent events as the remote backend does."""

import asyncio

import httpx2

from chatui.backends.remote.chunks import event_data


def read_events(data, size):
    """The bytes arrive in pieces of that size."""

    async def pieces():
        for at in range(0, len(data), size):
            yield data[at : at + size]

    async def read():
        response = httpx2.Response(200, content=pieces(), request=httpx2.Request("POST", "/"))
        return [event async for event in event_data(response)]

    return asyncio.run(read())
