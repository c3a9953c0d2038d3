"""The client for asyncio. Its calls are those of Client; cancelling one cancels its request."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterable
from typing import Any, TypeVar

import grpc
from typing_extensions import Self, Unpack

from lockstep_client import _wire
from lockstep_client._bulk import Backoff, Item, Job
from lockstep_client._errors import LockstepError, from_rpc
from lockstep_client._replies import Delta, ModelInfo, Reply, StreamBase, replies_of
from lockstep_client._requests import Options, Prompt, Request, Settings, build_call

T = TypeVar("T")


class AsyncStream(StreamBase):
    def __init__(self, peer: _wire.Peer, call: Any) -> None:
        self._peer, self._call = peer, call

    async def __aiter__(self) -> AsyncIterator[Delta]:
        parts = self._start(self._peer, self._call)
        try:
            async for part in parts:
                yield self._take(part)
        except grpc.RpcError as error:
            raise from_rpc(error, self._peer.target) from None
        finally:
            parts.cancel()


class AsyncClient:
    """It belongs to the event loop in which it is first used."""

    def __init__(
        self,
        target: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: _wire.Tls | None = None,
        timeout_seconds: float | None = None,
    ) -> None:
        self._arguments = (target, token, tls, timeout_seconds)
        self._connected: _wire.Peer | None = None

    @property
    def _peer(self) -> _wire.Peer:
        self._connected = self._connected or _wire.Peer(grpc.aio, *self._arguments)
        return self._connected

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._connected:
            await self._connected.channel.close()

    async def _answer(self, call: Awaitable[Any]) -> Any:
        try:
            return await call
        except grpc.RpcError as error:
            raise from_rpc(error, self._peer.target) from None

    async def _generate(self, call: Any) -> list[Reply]:
        return replies_of(await self._answer(self._peer.generate(call, **self._peer.options)))

    async def info(self) -> ModelInfo:
        return ModelInfo.from_message(await self._answer(self._peer.info()))

    async def samples(self, prompt: Prompt, n: int, **options: Unpack[Options]) -> list[Reply]:
        return await self._generate(build_call("Generate", prompt, options, n))

    async def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        return (await self.samples(prompt, 1, **options))[0]

    async def parse(self, kind: type[T], prompt: Prompt, **settings: Unpack[Settings]) -> T:
        return (await self.generate(prompt, schema=kind, **settings)).parse(kind)

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> AsyncStream:
        return AsyncStream(self._peer, build_call("GenerateStream", prompt, options))

    async def _run(self, job: Job, item: Item, places: asyncio.Semaphore) -> Reply | LockstepError:
        async with places:
            while item.result is None:
                try:
                    [item.result] = await self._generate(item.call)
                    job.note_success()
                except LockstepError as error:
                    if (seconds := job.pause_after(item.backoff, error)) is None:
                        return error
                    await asyncio.sleep(seconds)
        return item.result

    async def _start_job(self, job: Job) -> LockstepError | None:
        backoff = Backoff()
        while not job.has_started:
            try:
                info = await self.info()
            except LockstepError as error:
                if (seconds := job.pause_after(backoff, error)) is None:
                    return error
                await asyncio.sleep(seconds)
            else:
                job.start(info)
        return None

    async def bulk(
        self,
        requests: Iterable[Prompt | Request],
        *,
        concurrency: int = 32,
        retry_seconds: float = 120,
        output: _wire.File | None = None,
        **defaults: Unpack[Options],
    ) -> AsyncGenerator[Reply | LockstepError, None]:
        job = Job(defaults, concurrency, retry_seconds, output)
        places = asyncio.Semaphore(concurrency)
        held: deque[tuple[Item, asyncio.Task[Reply | LockstepError]]] = deque()
        entries = job.read(requests)
        try:
            while (entry := next(entries, None)) or held:
                if entry:
                    item = job.item(*entry, await self._start_job(job))
                    held.append((item, asyncio.create_task(self._run(job, item, places))))
                    await asyncio.sleep(0)  # The calls go on while the input is read.
                if not entry or len(held) >= job.max_held_count or held[0][1].done():
                    first, task = held.popleft()
                    yield job.record(first, await task)
            job.raise_input_error()
        finally:
            job.close()
            for _, task in held:
                task.cancel()
            await asyncio.gather(*(task for _, task in held), return_exceptions=True)
