"""The time to compile a request's 100 tools, as the grammar service itself measures it."""

import json
from statistics import median

from benchmarks import services, smollm2
from benchmarks.extraction import read_tasks
from benchmarks.options import make_parser, positive
from benchmarks.verdicts import verdict

TOOL_COUNT = 100
TARGET_MILLISECONDS = 100


def make_tools(salt: int) -> str:
    """The extraction workload's schemas. No two are alike, in one request or across them."""
    tasks = read_tasks()
    tools = []
    for index in range(TOOL_COUNT):
        schema = json.loads(tasks[index % len(tasks)].schema)
        schema["properties"][f"note_{salt}_{index}"] = {"type": "string"}
        name = f"{tasks[index % len(tasks)].id}_{index}"
        tools.append({"type": "function", "function": {"name": name, "parameters": schema}})
    return json.dumps(tools)


def main() -> None:
    parser = make_parser("tools", __doc__)
    parser.add_argument("--rounds", type=positive, default=9, metavar="N")
    options = parser.parse_args()
    messages, stubs = services.protos("compute")
    # A template that leaves the tools out, since 100 of them pass this model's context.
    template = options.cache / "tags.jinja"
    options.cache.mkdir(parents=True, exist_ok=True)
    template.write_text("{# <tool_call> #}{{ messages[0].content }}")
    flags = ["--model", smollm2.fetch("135M"), "--chat-template", template]
    compiles, masks = [], []
    with (
        services.run(options.build, "grammar") as grammar,
        services.run(
            options.build, "compute", *flags, "--grammar-service", grammar.address
        ) as compute,
        compute.connect() as channel,
    ):
        for salt in range(options.rounds):
            chat = {"messages": [{"role": "user", "content": "Hi"}], "tools_json": make_tools(salt)}
            request = messages.GenerateRequest(
                generation={"prompt": {"chat": chat}, "max_tokens": 2}
            )
            before = grammar.metrics()
            stubs.ComputeServiceStub(channel).Generate(request)
            grown = {
                name: 1000 * (value - before[name]) for name, value in grammar.metrics().items()
            }
            compiles.append(grown["grammar_compile_seconds_sum"])
            masks.append(grown["grammar_mask_seconds_sum"])
    text = f"{TOOL_COUNT} tools compile in {median(compiles):.1f} ms (at most {max(compiles):.1f})"
    text += f", and their first masks take {median(masks):.1f} (at most {max(masks):.1f})"
    verdict(f"{text}; target under {TARGET_MILLISECONDS}", median(compiles) < TARGET_MILLISECONDS)


if __name__ == "__main__":
    main()
