"""The client for threads."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import grpc
from typing_extensions import Self, Unpack

from lockstep_client import _wire
from lockstep_client._bulk import Backoff, Item, Job
from lockstep_client._errors import LockstepError, from_rpc
from lockstep_client._replies import Delta, ModelInfo, Reply, StreamBase, replies_of
from lockstep_client._requests import Options, Prompt, Request, Settings, build_call

T = TypeVar("T")


@contextlib.contextmanager
def _translated(peer: _wire.Peer) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise from_rpc(error, peer.target) from None


class Stream(StreamBase):
    """An output as it is made. Leaving the loop over it cancels the request."""

    def __init__(self, peer: _wire.Peer, call: Any) -> None:
        self._peer, self._call = peer, call

    def __iter__(self) -> Iterator[Delta]:
        parts = self._start(self._peer, self._call)
        try:
            with _translated(self._peer):
                yield from map(self._take, parts)
        finally:
            parts.cancel()


class Client:
    """A connection to a compute service. Any number of threads may use it."""

    def __init__(
        self,
        target: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: _wire.Tls | None = None,
        timeout_seconds: float | None = None,
    ) -> None:
        self._peer = _wire.Peer(grpc, target, token, tls, timeout_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._peer.channel.close()

    def info(self) -> ModelInfo:
        with _translated(self._peer):
            return ModelInfo.from_message(self._peer.info())

    def samples(self, prompt: Prompt, n: int, **options: Unpack[Options]) -> list[Reply]:
        with _translated(self._peer):
            call = build_call("Generate", prompt, options, n)
            return replies_of(self._peer.generate(call, **self._peer.options))

    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        return self.samples(prompt, 1, **options)[0]

    def parse(self, kind: type[T], prompt: Prompt, **settings: Unpack[Settings]) -> T:
        """An instance of a Pydantic model. If the budget runs out, raises IncompleteError."""
        return self.generate(prompt, schema=kind, **settings).parse(kind)

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        return Stream(self._peer, build_call("GenerateStream", prompt, options))

    def _start_job(self, job: Job) -> LockstepError | None:
        """Tells the job about the server, unless it knows. Returns why that failed."""
        backoff = Backoff()
        while not job.has_started:
            try:
                info = self.info()
            except LockstepError as error:
                if (seconds := job.pause_after(backoff, error)) is None:
                    return error
                time.sleep(seconds)
            else:
                job.start(info)
        return None

    def bulk(
        self,
        requests: Iterable[Prompt | Request],
        *,
        concurrency: int = 32,
        retry_seconds: float = 120,
        output: _wire.File | None = None,
        **defaults: Unpack[Options],
    ) -> Generator[Reply | LockstepError, None, None]:
        """A reply or an error for each request, in order. The work goes on as they are read.

        While the server is full or away it retries, until nothing has succeeded for
        `retry_seconds`. With `output`, results go to that file, and the job resumes from it.
        """
        job = Job(defaults, concurrency, retry_seconds, output)
        workers = _Workers(self._peer, job, concurrency)
        held: deque[tuple[Item, Future[Reply | LockstepError]]] = deque()
        try:
            for index, request in job.read(requests):
                item = job.item(index, request, self._start_job(job))
                held.append((item, workers.start(item)))
                while held and (len(held) >= job.max_held_count or held[0][1].done()):
                    first, future = held.popleft()
                    yield job.record(first, future.result())
            for first, future in held:
                yield job.record(first, future.result())
            job.raise_input_error()
        finally:
            workers.stop()
            job.close()


class _Workers:
    def __init__(self, peer: _wire.Peer, job: Job, count: int) -> None:
        self._peer, self._job = peer, job
        self._pool = ThreadPoolExecutor(count)
        self._stopped = threading.Event()

    def start(self, item: Item) -> Future[Reply | LockstepError]:
        return self._pool.submit(self._run, item)

    def stop(self) -> None:
        self._stopped.set()
        self._pool.shutdown(cancel_futures=True)

    def _call(self, item: Item) -> Reply:
        call = self._peer.generate.future(item.call, **self._peer.options)
        with _translated(self._peer):
            while not self._stopped.is_set():
                with contextlib.suppress(grpc.FutureTimeoutError):
                    return replies_of(call.result(timeout=0.2))[0]
        call.cancel()
        raise LockstepError("the job was stopped")

    def _run(self, item: Item) -> Reply | LockstepError:
        while item.result is None:
            try:
                item.result = self._call(item)
                self._job.note_success()
            except LockstepError as error:
                seconds = self._job.pause_after(item.backoff, error)
                if seconds is None or self._stopped.wait(seconds):
                    item.result = error
        return item.result
