"""A grammar replica that hangs while its transport still answers pings."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from end_to_end.api import grammar_grpc


class SilentReplica(grammar_grpc.GrammarServiceServicer):
    """Passes on a real replica's first `result_count` messages of each stream, and then none."""

    def __init__(self, channel, result_count=0):
        self.stream_count = 0
        self._real = grammar_grpc.GrammarServiceStub(channel)
        self._result_count = result_count
        options = [("grpc.keepalive_permit_without_calls", 1), ("grpc.http2.max_ping_strikes", 0)]
        self._server = grpc.server(ThreadPoolExecutor(32), options=options)
        grammar_grpc.add_GrammarServiceServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()

    def RunSessions(self, requests, context):
        self.stream_count += 1
        ended = threading.Event()
        results = self._real.RunSessions(requests)
        if context.add_callback(ended.set):
            yield from itertools.islice(results, self._result_count)
            ended.wait()
        results.cancel()
