"""Right fields in extraction and right calls on BFCL, with the default settings and beside others.

Unconstrained decoding and llama-server get the very prompt tokens that the defaults do.
"""

import argparse
import concurrent.futures
import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import extraction, llama_server, services, smollm2
from benchmarks.accuracy import bfcl, schemas
from benchmarks.llama_cpp import LlamaCpp
from benchmarks.options import make_parser, positive
from benchmarks.serve.scoring import right_field_count
from benchmarks.verdicts import print_table, verdict

DEFAULTS, LITERAL, FREE, LLAMA = "Defaults", "`literal_schema`", "Unconstrained", "llama-server"
MAX_TOKEN_COUNT = {"extraction": 256, "calls": 128}
SLOT_COUNT, SLOT_TOKEN_COUNT = 8, 1536

Line = dict[str, Any]
Scores = dict[str, float]  # In percent, by who answered.


def generate(command: list[object], lines: list[Line]) -> list[Line]:
    text = "".join(f"{json.dumps(line)}\n" for line in lines)
    words = [*map(str, command), "--batch", "-"]
    result = subprocess.run(words, input=text, text=True, capture_output=True, check=False)
    replies = [json.loads(line) for line in result.stdout.splitlines()]
    errors = [reply["error"] for reply in replies if "error" in reply]
    if errors or len(replies) != len(lines):
        sys.exit(f"lockstep failed: {errors[:3]}\n{result.stderr}")
    return replies


def generate_each_way(command: list[object], lines: list[Line]) -> dict[str, list[Line]]:
    defaults = generate(command, lines)
    literal = generate(command, [line | {"literal_schema": True} for line in lines])
    free = [{key: reply[key] for key in ("prompt_token_ids", "max_tokens")} for reply in defaults]
    return {DEFAULTS: defaults, LITERAL: literal, FREE: generate(command, free)}


def ask_llama(peer: llama_server.LlamaServer, path: str, requests: list[Line]) -> list[Any]:
    with concurrent.futures.ThreadPoolExecutor(SLOT_COUNT) as pool:
        return list(pool.map(lambda each: peer.post(path, each | {"temperature": 0}), requests))


def objects_in(text: str) -> Iterator[Any]:
    """The JSON objects in free text, which may have prose or a code fence around them."""
    end = 0
    for brace in re.finditer("{", text):
        with contextlib.suppress(ValueError):
            if brace.start() >= end:
                value, end = json.JSONDecoder().raw_decode(text, brace.start())
                yield value


def measure_extraction(
    command: list[object], peer: llama_server.LlamaServer, is_closed: bool
) -> Scores:
    tasks = extraction.read_tasks()
    lines = []
    for task in tasks:
        schema = json.loads(task.schema)
        schema = (
            schemas.closed(schema) if is_closed else schemas.as_pydantic_writes(schema, task.id)
        )
        lines.append(
            {"prompt": task.prompt, "grammar": schema, "max_tokens": MAX_TOKEN_COUNT["extraction"]}
        )
    replies = generate_each_way(command, lines)
    texts = {name: [reply["text"] for reply in own] for name, own in replies.items()}
    texts[FREE] = [json.dumps(next(objects_in(text), None)) for text in texts[FREE]]
    requests = [
        {
            "prompt": reply["prompt_token_ids"],
            "json_schema": line["grammar"],
            "n_predict": line["max_tokens"],
        }
        for line, reply in zip(lines, replies[DEFAULTS], strict=True)
    ]
    texts[LLAMA] = [reply["content"] for reply in ask_llama(peer, "/completion", requests)]
    expected = [task.expected for task in tasks]
    field_count = sum(map(len, expected))
    return {
        name: 100 * sum(map(right_field_count, expected, own)) / field_count
        for name, own in texts.items()
    }


def calls_of(reply: Line) -> list[bfcl.Call]:
    """A call that the budget cut short counts as one with wrong arguments."""
    return [
        (
            call["name"],
            next(objects_in(call["arguments"]), None) if reply["finish_reason"] == "stop" else None,
        )
        for call in reply.get("tool_calls", [])
    ]


def calls_in(text: str) -> list[bfcl.Call]:
    """Those that a forgiving client could find in free text. A call that is only begun counts
    as one with wrong arguments, as it does under the constraint.
    """
    named = ((each.get("tool", each.get("tool_name")), each) for each in objects_in(text))
    calls = [(name, each.get("arguments")) for name, each in named if name]
    calls += [
        (each["name"], each["arguments"])
        for each in objects_in(text)
        if each.keys() == {"name", "arguments"}
    ]
    return calls or [("", None) for _ in re.findall(r'{\s*"tool', text)]


def lines_of(cases: list[bfcl.Case], choice: str) -> list[Line]:
    common = {"tool_choice": choice, "max_tokens": MAX_TOKEN_COUNT["calls"]}
    return [{"messages": case.messages, "tools": case.tools} | common for case in cases]


def share_right(cases: list[bfcl.Case], calls: list[list[bfcl.Call]]) -> float:
    return 100 * sum(map(bfcl.Case.is_right, cases, calls)) / len(cases)


def measure_calls(
    command: list[object], peer: llama_server.LlamaServer, cases: list[bfcl.Case], choice: str
) -> Scores:
    lines = lines_of(cases, choice)
    replies = generate_each_way(command, lines)
    calls = {name: list(map(calls_of, own)) for name, own in replies.items()}
    calls[FREE] = [calls_in(reply["text"]) for reply in replies[FREE]]
    # It leaves the tools out of the prompt where the model's template has no place for them.
    if cases[0].tools[0]["function"]["name"] in peer.post("/apply-template", lines[0])["prompt"]:
        calls[LLAMA] = []
        for reply in ask_llama(peer, "/v1/chat/completions", lines):
            choice_made = reply["choices"][0]
            functions = [call["function"] for call in choice_made["message"].get("tool_calls", [])]
            calls[LLAMA].append(calls_of({"tool_calls": functions, "finish_reason": "stop"}))
    return {name: share_right(cases, own) for name, own in calls.items()}


@contextlib.contextmanager
def start_engines(
    options: argparse.Namespace, model: Path
) -> Iterator[tuple[list[object], llama_server.LlamaServer]]:
    llama = LlamaCpp(options.cache)
    files = llama.build("llama-server"), llama.convert(model, "f16")
    # The prefix cache holds a workload's prompts, so each is computed once.
    flags = ["--model", model, "--device", "cpu", "--threads", options.threads]
    flags += ["--kv-tokens", 90_000, "--prefix-cache-tokens", 70_000]
    with (
        services.run(options.build, "grammar") as grammar,
        services.run(
            options.build, "compute", *flags, "--grammar-service", grammar.address
        ) as compute,
        llama_server.serve(
            *files,
            slot_count=SLOT_COUNT,
            slot_token_count=SLOT_TOKEN_COUNT,
            thread_count=options.threads,
            flags=["--jinja"],
        ) as peer,
    ):
        yield [options.build / "bin/lockstep", "generate", "--server", compute.address], peer


def main() -> int:
    parser = make_parser("accuracy", __doc__)
    parser.add_argument("--size", choices=smollm2.SIZES, default="360M", help="of SmolLM2")
    parser.add_argument("--model", type=Path, help="a folder of safetensors, in place of SmolLM2")
    parser.add_argument("--cases", type=positive, default=100, help="of each BFCL category")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--earlier",
        type=Path,
        metavar="LOCKSTEP",
        help="another build's program, to compare `irrelevance` with",
    )
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    model = options.model or smollm2.fetch(options.size)
    simple = bfcl.read_cases(options.cache, "simple_python", options.cases)
    irrelevant = bfcl.read_cases(options.cache, "irrelevance", options.cases)

    with start_engines(options, model) as engines:
        auto = measure_calls(*engines, simple, "auto")
        required = measure_calls(*engines, simple, "required")
        irrelevance = measure_calls(*engines, irrelevant, "auto")
        rows = {
            "Right fields, closed schemas": measure_extraction(*engines, is_closed=True),
            "Right fields, schemas as Pydantic writes them": measure_extraction(
                *engines, is_closed=False
            ),
            "`simple_python`, `auto`": auto,
            "`simple_python`, `required`": required,
            "`irrelevance`, `auto`": irrelevance,
        }
    names = [DEFAULTS, LITERAL, FREE, LLAMA]
    print_table(
        ["Percent right", *names],
        (
            [
                row,
                *(f"{scores[name]:.1f}" if name in scores else "Shows no tools" for name in names),
            ]
            for row, scores in rows.items()
        ),
    )
    verdicts = [
        verdict(f"{row}: within 2 points of the best", scores[DEFAULTS] >= max(scores.values()) - 2)
        for row, scores in rows.items()
    ]
    verdicts.append(
        verdict(
            "`auto` gets 80% of the right calls of `required`",
            auto[DEFAULTS] >= 0.8 * required[DEFAULTS],
        )
    )
    if options.earlier:
        replies = generate(
            [options.earlier, "generate", "--model", model], lines_of(irrelevant, "auto")
        )
        earlier = share_right(irrelevant, list(map(calls_of, replies)))
        text = f"`irrelevance` is at most 10 points under the other build's {earlier:.1f}"
        verdicts.append(verdict(text, irrelevance[DEFAULTS] >= earlier - 10))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
