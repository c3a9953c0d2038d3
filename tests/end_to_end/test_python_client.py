"""The Python package: its calls, its installation, and the examples."""

import asyncio
import datetime
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Literal

import pydantic
import pytest
from end_to_end.api import TIMEOUT_SECONDS, ComputeClient, chat, compute
from end_to_end.processes import Server, address_of, is_idle, refusing_socket, wait_until
from lockstep_client import (
    AsyncClient,
    Client,
    DeadlineError,
    ForcedEndError,
    IncompleteError,
    InvalidRequestError,
    Options,
    UnavailableError,
)

ROOT = Path(__file__).resolve().parents[2]
TEXT = "Grace Hopper is 72 years old."
ENDLESS = {"regex": "(a ){4000}"}
AGE = {"type": "object", "properties": {"age": {"enum": [18, 36, 72]}}, "required": ["age"]}
TOOL = {"type": "function", "function": {"name": "record_the_age_of_a_person", "parameters": AGE}}


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    age: Literal[18, 36, 72]


@pytest.fixture(scope="module")
def python(served):
    with Client(served.address) as client:
        yield client


def test_a_model_comes_back_as_an_instance_and_a_forced_ending_raises_with_its_value(python):
    assert "Grace" in python.parse(Person, TEXT).name
    assert set(python.parse(list[Literal[1, 2]], TEXT, logit_bias={77: 100})) <= {1, 2}
    with pytest.raises(ForcedEndError) as caught:
        python.parse(Person, TEXT, max_tokens=11, forced_end=True)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error.value), error.reply.finish_reason) == (Person, "forced_end")


def test_by_default_a_cut_reply_has_no_value_and_no_tool_call(python):
    with pytest.raises(IncompleteError, match="ran out of tokens") as caught:
        python.parse(Person, TEXT, max_tokens=6)
    assert (type(caught.value), caught.value.reply.finish_reason) == (IncompleteError, "length")
    reply = python.generate(TEXT, tools=[TOOL], tool_choice="required", max_tokens=16)
    assert (reply.finish_reason, reply.tool_calls) == ("length", [])


def test_no_forced_end_overrides_the_servers_default(build, byte_model):
    with (
        Server(build / "bin/lockstep", "serve", "--model", byte_model, "--forced-end") as server,
        Client(server.address) as client,
    ):
        options = {"raw": True, "regex": "a+b", "max_tokens": 6, "logit_bias": {68: -100}}
        assert client.generate("a", **options).finish_reason == "forced_end"
        assert client.generate("a", **options, no_forced_end=True).finish_reason == "length"


def test_optional_fields_are_filled_from_the_text(python):
    class Contact(pydantic.BaseModel):
        name: str | None = None
        email: str | None = None

    text = "Extract the contact: Maria Lopez, maria@example.com"
    contact = python.parse(Contact, text, max_tokens=60)
    assert contact.name == "Maria Lopez"
    # So small a model may add the surname to the address.
    assert contact.email in ("maria@example.com", "maria.lopez@example.com")


def test_a_time_without_a_zone_is_not_given_one(python):
    class Shop(pydantic.BaseModel):
        opens_at: datetime.time

    shop = python.parse(Shop, "The shop opens at 09:30.", max_tokens=40)
    assert shop.opens_at == datetime.time(9, 30)


def test_sampling_is_sent_only_when_it_is_given(python):
    def sent(**options):
        return json.loads(python.generate("a", max_tokens=1, **options).receipt)["request"]

    zeros = {"temperature": 0, "top_k": 0, "min_p": 0}
    assert not sent().keys() & zeros.keys()
    assert sent(**zeros).items() >= zeros.items()


def test_a_date_and_a_description_reach_the_chat(python):
    plain = python.generate(TEXT, schema=Person, max_tokens=1)
    assert json.loads(plain.receipt)["date"] <= python.info().date
    options = {"date": "2001-02-03", "schema_description": "Who the text is about."}
    reply = python.generate(TEXT, schema=Person, max_tokens=1, **options)
    assert json.loads(reply.receipt)["date"] == "2001-02-03"
    assert reply.prompt_token_count > plain.prompt_token_count


def test_a_schemas_options_apply_to_tools_alone(python):
    options = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 60}
    reply = python.generate(TEXT, tools=[TOOL], max_whitespace_bytes=0, lenient=True, **options)
    assert re.fullmatch(r'\{"age":(18|36|72)\}', reply.tool_calls[0].arguments_json)


def test_streams_samples_and_asyncio_agree_with_plain_grpc(python, served):
    options = {"regex": "[A-Z][a-z]{2,9}", "temperature": 1, "seed": 4, "logprobs": 1}
    same = chat(TEXT, constraint={"regex": options["regex"]}, temperature=1, seed=4, logprobs=1)
    expected = ComputeClient(served.channel).generate(same)

    async def run_async():
        async with AsyncClient(served.address) as client:
            stream = client.stream(TEXT, **options)
            assert "".join([delta.text async for delta in stream]) == expected.output.text
            assert (await client.info()) == python.info()
            assert isinstance(await client.parse(Person, TEXT), Person)
            return [stream.reply, await client.generate(TEXT, **options)]

    stream = python.stream([{"role": "user", "content": TEXT}], **options)
    assert "".join(delta.text for delta in stream) == expected.output.text
    first, second = python.samples(TEXT, 2, **options)
    for reply in [stream.reply, first, *asyncio.run(run_async())]:
        assert reply.digest == expected.summary.digest
        assert reply.logprobs == [step.logprob for step in expected.output.logprobs]
    assert python.generate(TEXT, sample_index=1, **options).digest == second.digest


def test_every_field_of_a_generation_is_an_option():
    handled = {"prompt", "constraint", "receipt", "n", "expected_token_ids"}
    assert (
        set(compute.Generation.DESCRIPTOR.fields_by_name) - set(Options.__annotations__) == handled
    )


def test_leaving_a_stream_or_a_timeout_frees_the_server(python, served):
    for _ in python.stream("a", **ENDLESS):
        break
    with Client(served.address, timeout_seconds=0.2) as hasty, pytest.raises(DeadlineError):
        hasty.generate("a", **ENDLESS)
    wait_until(lambda: is_idle(served.metrics()))
    assert served.metrics()['request_failure_total{code="CANCELLED"}'] >= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regex": "a", "choice": ["a"]}, "exactly one of"),
        ({"literal_schema": True}, "exactly one of"),
        ({"schema": dict[tuple[int, int], str]}, "a dictionary's keys are"),
        ({"choice": "yes"}, "a list of texts"),
        ({"max_token": 3}, "no option 'max_token'"),
        ({"max_tokens": "3"}, "cannot be sent"),
        ({"raw": True, "system": "a"}, "system: a raw prompt"),
        ({"schema": Client}, "cannot be sent"),
        ({"lark": "start: b"}, '"b" is not defined'),
    ],
)
def test_a_bad_request_names_its_fault(python, options, message):
    with pytest.raises(InvalidRequestError, match=message):
        python.generate("a", **options)


def test_a_missing_server_is_named():
    with refusing_socket() as held, pytest.raises(UnavailableError, match=address_of(held)):
        Client(address_of(held)).generate("a")


def run(*command, **options):
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=3 * TIMEOUT_SECONDS, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_into_an_empty_environment_and_runs_the_readmes_example(
    source, served, tmp_path
):
    # A repository of the files as they are now, committed or not.
    repository = tmp_path / "repository"
    for folder in ["proto", "clients/python"]:
        shutil.copytree(
            ROOT / folder,
            repository / folder,
            ignore=shutil.ignore_patterns("*.binpb", "__pycache__"),
        )
    shutil.copy(ROOT / ".gitignore", repository)
    for step in [
        ["init"],
        ["add", "."],
        ["-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "All"],
    ]:
        run("git", *step, cwd=repository)
    package = f"git+{repository.as_uri()}#subdirectory=clients/python"
    if source == "wheel":
        run(
            sys.executable,
            "-m",
            "pip",
            "wheel",
            "--no-deps",
            "-w",
            tmp_path,
            repository / "clients/python",
        )
        [package] = tmp_path.glob("*.whl")
        assert "lockstep_client/py.typed" in zipfile.ZipFile(package).namelist()
    run(sys.executable, "-m", "venv", tmp_path / "empty")
    run(tmp_path / "empty/bin/pip", "install", package)
    shutil.rmtree(repository)
    example = re.search("```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    printed = run(
        tmp_path / "empty/bin/python",
        "-I",
        "-c",
        example.replace("127.0.0.1:50051", served.address),
        cwd=tmp_path,
    )
    assert re.fullmatch(r"name='Ada.*' born=\d+\n", printed)


EXAMPLES = {
    "extract/extract.py": r'\{"customer":".*","quantity":\d+,"delivery":"(post|pickup)"\}\n',
    "classify.py": r"((positive|negative) [01]\.\d\d .*\n){3}",
    "sql.py": r"SELECT .* FROM (books|shops).*;\n\[.*\]\n",
    "tool_call.py": r"get_temperature\((Oslo|Lima|Cairo)\) = \d+\n[^{=]+ degrees[^{=]+",
    "grpcurl.sh": r'(?s).*"text": "\d{4}".*FINISH_REASON_STOP.*',
    "go/run.sh": r'(?s)\s*\{.*"animal".*"legs".*\}\s*',
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, served):
    if name == "grpcurl.sh" and not shutil.which("grpcurl"):
        pytest.skip("needs grpcurl, which scripts/test installs where there is micromamba")
    interpreter = [sys.executable] if name.endswith(".py") else []
    variables = os.environ | {"PYTHONPATH": str(ROOT / "clients/python/src"), "no_proxy": "*"}
    address = served.url if name == "tool_call.py" else served.address
    assert re.fullmatch(
        EXAMPLES[name], run(*interpreter, ROOT / "examples" / name, address, env=variables)
    )


def test_no_example_is_left_out():
    found = {
        path.relative_to(ROOT / "examples").as_posix()
        for kind in ("py", "sh")
        for path in (ROOT / "examples").rglob(f"*.{kind}")
    }
    assert found == set(EXAMPLES)
