"""Starts the engines alike: the same weights, threads and prompt tokens, and empty caches."""

import argparse
import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import llama_server, services
from benchmarks.extraction import Task
from benchmarks.llama_cpp import LlamaCpp
from benchmarks.serve.clients import MAX_TOKEN_COUNT, Client, LlamaClient, LockstepClient, Request

LOCKSTEP, LLAMA = "Lockstep", "llama-server"

# Room for the longest prompt and its output.
SLOT_TOKEN_COUNT = 768

# Goes first, so that no measure holds page faults or the sending of the vocabulary.
WARM_UP = Task(
    id="warm-up",
    prompt="Is the sea salty?",
    schema='{"enum": ["Yes, it is.", "No, it is not."]}',
    expected={},
    has_free_text=False,
)


@dataclass(frozen=True)
class Variant:
    engine: str
    is_constrained: bool
    has_drafts: bool

    def __str__(self) -> str:
        constraint = "constrained" if self.is_constrained else "unconstrained"
        drafts = "drafts" if self.engine == LOCKSTEP else "n-gram drafts"
        return f"{self.engine}, {constraint}, {drafts if self.has_drafts else 'no drafts'}"


class Engines:
    def __init__(self, options: argparse.Namespace, model: Path, tasks: list[Task]) -> None:
        self._options = options
        self.model = model
        self._gguf = LlamaCpp(options.cache).quantize(model, options.mix) if options.mix else None
        self._warm_up, *self.requests = self._tokenize([WARM_UP, *tasks])
        longest_count = max(len(request.prompt_token_ids) for request in self.requests)
        assert longest_count + MAX_TOKEN_COUNT < SLOT_TOKEN_COUNT

    def _tokenize(self, tasks: list[Task]) -> list[Request]:
        messages, stubs = services.protos("compute")
        with self._serve([], client_count=1) as service, service.connect() as channel:
            tokenize = stubs.ComputeServiceStub(channel).Tokenize
            requests = []
            for task in tasks:
                shown = messages.TokenizeRequest(prompt=task.chat(), shown_json_schema=task.schema)
                requests.append(Request(task, list(tokenize(shown).token_ids)))
            return requests

    @contextlib.contextmanager
    def _serve(self, flags: list[object], client_count: int) -> Iterator[services.Service]:
        flags = [*flags, "--model", self._gguf or self.model, "--device", "cpu"]
        flags += ["--threads", self._options.threads, "--max-batch", max(client_count, 32)]
        flags += ["--kv-tokens", client_count * SLOT_TOKEN_COUNT]
        with services.run(self._options.build, "grammar") as grammar:
            flags += ["--grammar-service", grammar.address]
            with services.run(self._options.build, "compute", *flags) as compute:
                yield compute

    @contextlib.contextmanager
    def _start_lockstep(self, variant: Variant, client_count: int) -> Iterator[Client]:
        with (
            self._serve([] if variant.has_drafts else ["--no-drafts"], client_count) as service,
            service.connect() as channel,
        ):
            yield LockstepClient(service, channel, variant.is_constrained)

    @functools.cached_property
    def _llama_files(self) -> tuple[Path, Path]:
        peer = LlamaCpp(self._options.cache)
        return peer.build("llama-server"), self._gguf or peer.convert(self.model, "f16")

    @contextlib.contextmanager
    def _start_llama(self, variant: Variant, client_count: int) -> Iterator[Client]:
        flags = ["--flash-attn", "on", "--gpu-layers", "0", *self._options.llama_flags]
        if variant.has_drafts:
            match_count, draft_count = map(str, self._options.ngram)
            flags += ["--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", match_count]
            flags += ["--spec-ngram-simple-size-m", draft_count]
        with llama_server.serve(
            *self._llama_files,
            slot_count=client_count,
            slot_token_count=SLOT_TOKEN_COUNT,
            thread_count=self._options.threads,
            flags=flags,
        ) as server:
            yield LlamaClient(server, variant.is_constrained)

    @contextlib.contextmanager
    def start(self, variant: Variant, client_count: int) -> Iterator[Client]:
        """New processes. Send them no request twice, or a prefix cache would hide its prefill."""
        start = self._start_lockstep if variant.engine == LOCKSTEP else self._start_llama
        with start(variant, client_count) as client:
            client.stream(self._warm_up)
            yield client
