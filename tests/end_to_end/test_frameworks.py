"""Runs the recipes of docs/frameworks.md, and each agent framework's loop of tool calls."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from end_to_end.api import TIMEOUT_SECONDS
from end_to_end.processes import Server, environment

PAGE = (Path(__file__).resolve().parents[2] / "docs/frameworks.md").read_text()
START, *BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
RECIPES = dict(zip(re.findall(r"^## (.*)", PAGE, re.MULTILINE), BLOCKS, strict=True))
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def run(server, code, tmp_path):
    """Returns the last line that the program prints."""
    variables = environment(
        OPENAI_BASE_URL=server.url,
        OPENAI_API_KEY="none",
        ANTHROPIC_BASE_URL=server.root_url,
        ANTHROPIC_API_KEY="none",
        DSPY_CACHEDIR=str(tmp_path),
        no_proxy="*",
        **NO_TELEMETRY,
    )
    command = [sys.executable, "-c", code]
    output = subprocess.check_output(
        command, env=variables, cwd=tmp_path, text=True, timeout=TIMEOUT_SECONDS
    )
    return output.splitlines()[-1]


@pytest.fixture(scope="module")
def server(build, smol):
    flags = ["--model", smol, "--served-model-name", "smol", "--http", 0, "--max-model-len", 2048]
    with Server(build / "bin/lockstep", "serve", *flags) as running:
        yield running


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_prints_the_answer(server, name, tmp_path):
    assert run(server, START + RECIPES[name], tmp_path) == "Paris"


# The scripted model calls its tool in every turn, so the tool stops the loop at its second call.
TOOL = """
import asyncio
import os
from typing import Literal

cities = []

def rain(city: Literal["Oslo"]) -> str:
    "Rain?"
    cities.append(city)
    if len(cities) == 2:
        print(*cities, flush=True)
        os._exit(0)
    return "Drizzle"
"""
PYDANTIC_AI = """
from pydantic_ai import Agent

async def drain(context, events):
    async for _ in events:
        pass

Agent("{}:m", tools=[rain]).run_sync("Rain?", event_stream_handler=drain)
"""
LANGCHAIN = """
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

model, turns = {}.bind_tools([rain]), [("user", "Rain?")]
for _ in range(2):
    first, *rest = model.stream(turns)
    reply = sum(rest, first)
    turns += [reply, tool(rain).invoke(reply.tool_calls[0])]
"""
LOOPS = {
    "Agents SDK": """
from agents import Agent, Runner, function_tool

async def main():
    agent = Agent(name="a", model="m", instructions="Be brief.", tools=[function_tool(rain)])
    async for _ in Runner.run_streamed(agent, "Rain?").stream_events():
        pass

asyncio.run(main())
""",
    "Pydantic AI over Responses": PYDANTIC_AI.format("openai"),
    "Pydantic AI over Messages": PYDANTIC_AI.format("anthropic"),
    "LangChain over Responses": LANGCHAIN.format('ChatOpenAI(model="m", use_responses_api=True)'),
    "LangChain over Messages": LANGCHAIN.format('ChatAnthropic(model="m")'),
}


@pytest.mark.parametrize("name", LOOPS)
def test_an_agent_streams_a_call_and_sends_its_result_back(thinker, name, tmp_path):
    assert run(thinker, TOOL + LOOPS[name], tmp_path) == "Oslo Oslo"


def test_frameworks_know_an_overlong_prompt(thinker, tmp_path):
    code = """
import litellm
from langchain_core.exceptions import ContextOverflowError
from langchain_openai import ChatOpenAI

for provider in ("openai", "anthropic"):
    try:
        litellm.completion(f"{provider}/m", [{"role": "user", "content": "1" * 3000}])
    except litellm.ContextWindowExceededError:
        cities.append(provider)
try:
    ChatOpenAI(model="m").invoke("1" * 3000)
except ContextOverflowError:
    cities.append("langchain")
print(*cities)
"""
    assert run(thinker, TOOL + code, tmp_path) == "openai anthropic langchain"
