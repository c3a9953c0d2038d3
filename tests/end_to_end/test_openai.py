"""OpenAI's own Python package, unchanged, against `lockstep serve`."""

import json
import re
from typing import Literal

import openai
import pydantic
import pytest
from end_to_end.api import PERSON, ComputeClient, chat, raw
from end_to_end.processes import Server, is_idle, openai_client, wait_until

MODEL = "org/smol"
QUESTION = "Grace Hopper is 72 years old."


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    age: Literal[18, 36, 72]


@pytest.fixture(scope="module")
def sdk(served):
    return openai_client(served)


@pytest.fixture(scope="module")
def ask(sdk):
    def create(content=QUESTION, **fields):
        fields = {"model": MODEL, "messages": [{"role": "user", "content": content}]} | fields
        return sdk.chat.completions.create(**fields)

    return create


def test_a_chat_has_the_digest_that_it_has_over_grpc(ask, served):
    settings = {"temperature": 0.8, "top_p": 0.9, "seed": 5, "presence_penalty": 0.5}
    schema = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
    reply = ask(
        response_format=schema, max_completion_tokens=40, user="u", metadata={"k": "v"}, **settings
    )
    same = chat(QUESTION, constraint={"json_schema": json.dumps(PERSON)}, max_tokens=40, **settings)
    expected = ComputeClient(served.channel).generate(same)
    [choice] = reply.choices
    assert (choice.message.content, choice.digest) == (
        expected.output.text,
        expected.summary.digest,
    )
    assert (reply.model, reply.system_fingerprint) == (MODEL, expected.summary.fingerprint)
    counts = expected.summary.usage.prompt_token_count, len(expected.output.token_ids)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == counts
    served.wait_for_log(reply.id.removeprefix("chatcmpl-"))


def test_a_stream_joins_to_the_whole_reply(ask):
    fields = {
        "n": 2,
        "temperature": 1,
        "seed": -1,
        "max_tokens": 12,
        "logprobs": True,
        "top_logprobs": 2,
    }
    whole = ask("Write 日本語 and 🚢.", **fields)
    *chunks, last = ask(
        "Write 日本語 and 🚢.", stream=True, stream_options={"include_usage": True}, **fields
    )
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert own[0].delta.role == "assistant"
        assert "".join(each.delta.content or "" for each in own) == choice.message.content
        assert [
            step for each in own[1:] for step in each.logprobs.content
        ] == choice.logprobs.content
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + [
            choice.finish_reason
        ]
        assert own[-1].digest == choice.digest
        spelled = b"".join(bytes(step.bytes) for step in choice.logprobs.content)
        assert spelled.decode(errors="replace") == choice.message.content
        assert {len(step.top_logprobs) for step in choice.logprobs.content} == {2}
    assert whole.choices[0].digest != whole.choices[1].digest


def test_the_sdks_helper_joins_choices_that_begin_in_any_order(sdk):
    fields = {"model": MODEL, "messages": [{"role": "user", "content": QUESTION}], "n": 8}
    fields |= {"temperature": 2, "seed": 1, "logprobs": True}
    with sdk.chat.completions.stream(
        **fields, extra_body={"structured_outputs": {"regex": "[a-z]{5}"}}
    ) as stream:
        chunks = [event.chunk.choices[0] for event in stream if event.type == "chunk"]
        choices = stream.get_final_completion().choices
    assert [(each.index, each.logprobs) for each in chunks[:8]] == [(i, None) for i in range(8)]
    for choice in choices:
        assert "".join(step.token for step in choice.logprobs.content) == choice.message.content


def test_prompts_that_could_never_be_served_together_are_a_bad_request(sdk):
    large = {"extra_body": {"structured_outputs": {"regex": "a" * 200_000}}}
    for fields, message in [({"n": 16}, "at most 1056 can run"), (large, "send fewer at once")]:
        with pytest.raises(openai.BadRequestError, match=message):
            sdk.completions.create(model=MODEL, prompt=["a"] * 128, **fields)


def test_parse_gives_an_instance_and_a_forced_ending_is_length(sdk):
    fields = {
        "model": MODEL,
        "messages": [{"role": "user", "content": QUESTION}],
        "response_format": Person,
    }
    assert "Grace" in sdk.chat.completions.parse(**fields).choices[0].message.parsed.name
    with sdk.chat.completions.stream(**fields) as stream:
        assert "Grace" in stream.get_final_completion().choices[0].message.parsed.name
    with pytest.raises(openai.LengthFinishReasonError) as caught:
        sdk.chat.completions.parse(**fields, max_tokens=11, extra_body={"forced_end": True})
    [choice] = caught.value.completion.choices
    Person.model_validate_json(choice.message.content)
    assert choice.forced_token_count > 0


@pytest.mark.parametrize(
    ("structure", "pattern"),
    [
        ({"regex": "[0-9]{3}"}, "[0-9]{3}"),
        ({"choice": ["red", "green"], "regex": None}, "red|green"),
        ({"grammar": '# a comment\nroot ::= "a" [0-9]'}, "a[0-9]"),
        ({"grammar": 'start: "::=" /[0-9]/'}, "::=[0-9]"),
        ({"json": {"enum": [7]}}, r"\s*7[.0e+]*\s*"),
        ({"json": '{"enum": ["x"]}'}, r'\s*"x"\s*'),
    ],
)
def test_structured_outputs_takes_each_kind(ask, structure, pattern):
    reply = ask(max_tokens=12, extra_body={"structured_outputs": structure, "forced_end": True})
    assert re.fullmatch(pattern, reply.choices[0].message.content)


def test_json_object_gives_an_object(ask):
    reply = ask(
        response_format={"type": "json_object"}, max_tokens=20, extra_body={"forced_end": True}
    )
    assert isinstance(json.loads(reply.choices[0].message.content), dict)


def test_text_parts_and_a_developer_message_are_a_plain_chat(ask):
    def digest(role, content):
        messages = [{"role": role, "content": "Be brief."}, {"role": "user", "content": content}]
        return ask(messages=messages, max_tokens=1).choices[0].digest

    parts = [{"type": "text", "text": "Hello "}, {"type": "text", "text": "there"}]
    assert digest("developer", parts) == digest("system", "Hello there")


def test_completions_take_texts_and_tokens_and_echo_with_logprobs(sdk, served):
    grpc_client = ComputeClient(served.channel)
    texts = ["The capital of France is", "One, two,"]
    ids = [grpc_client.tokenize(prompt={"text": text}) for text in texts]
    plain = sdk.completions.create(model=MODEL, prompt=texts)
    assert [choice.digest for choice in plain.choices] == [
        grpc_client.generate(raw(text, max_tokens=16)).summary.digest for text in texts
    ]
    chunks = sdk.completions.create(model=MODEL, prompt=ids[0], stream=True, echo=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == texts[0] + plain.choices[0].text

    scored = sdk.completions.create(model=MODEL, prompt=ids, echo=True, logprobs=1, max_tokens=0)
    assert scored.usage.prompt_tokens == len(ids[0] + ids[1])
    for text, choice in zip(texts, scored.choices, strict=True):
        steps = grpc_client.generate(
            raw(text, prompt_logprobs=0, max_tokens=0)
        ).summary.prompt_logprobs
        assert choice.logprobs.token_logprobs == [None, *(step.logprob for step in steps)]
        assert choice.text == "".join(choice.logprobs.tokens) == text
        assert text[choice.logprobs.text_offset[-1] :] == choice.logprobs.tokens[-1]


def test_models_lists_the_served_name(sdk):
    assert [model.id for model in sdk.models.list()] == [sdk.models.retrieve(MODEL).id] == [MODEL]
    with pytest.raises(openai.NotFoundError):
        sdk.models.retrieve("other")


IMAGE = [{"type": "image_url", "image_url": {"url": "data:,"}}]


@pytest.mark.parametrize(
    ("fields", "parameter", "message"),
    [
        ({"model": "gpt-4"}, "model", f'"{MODEL}" is'),
        ({"audio": {"voice": "a"}}, "audio", "not supported"),
        ({"functions": [{"name": "f"}]}, "functions", "retired"),
        ({"extra_body": {"structured_outputs": {"xml": "a"}}}, "structured_outputs", "xml"),
        ({"content": IMAGE}, "messages", '"image_url" is not supported'),
        ({"messages": []}, "messages", "a list of messages"),
        ({"temperature": "hot"}, "temperature", "a number"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"reasoning_effort": "vast"}, "reasoning_effort", "high, xhigh or max"),
        ({"response_format": {"type": "xml"}}, "response_format", "json_schema"),
        (
            {"response_format": {"type": "json_object", "json_schema": {}}},
            "response_format",
            "schema is not",
        ),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "max_completion_tokens", "differs"),
        ({"temperature": -1}, None, "temperature is -1"),
        ({"content": "1" * 3000, "stream": True}, None, "the context holds 2048"),
        ({"extra_body": {"structured_outputs": {"regex": "("}}, "stream": True}, None, "column"),
    ],
)
def test_a_bad_request_raises_the_usual_exception(ask, fields, parameter, message):
    with pytest.raises(
        openai.NotFoundError if "model" in fields else openai.BadRequestError
    ) as caught:
        ask(**fields)
    assert (caught.value.param, caught.value.type) == (parameter, "invalid_request_error")
    assert message in caught.value.body["message"]


def test_a_token_a_full_queue_a_closed_connection_and_a_lost_grammar_service(
    start_grammar, start_tiny, byte_model, tmp_path
):
    (tmp_path / "tokens").write_text("secret\n")
    flags = ["--http", 0, "--token-file", tmp_path / "tokens", "--max-batch", 1, "--max-queue", 1]
    with (
        start_grammar() as grammar,
        start_tiny(grammar.address, *flags, "--grammar-timeout", 2) as server,
    ):

        def start(key="secret", **fields):
            endless = {"structured_outputs": {"regex": "[a-z]{100000}"}}
            create = openai_client(server, api_key=key).completions.create
            return create(
                model=str(byte_model), prompt="a", stream=True, extra_body=endless, **fields
            )

        with pytest.raises(openai.AuthenticationError):
            start("wrong")
        with start(n=2), pytest.raises(openai.RateLimitError):
            start()
        wait_until(lambda: is_idle(server.metrics()))
        assert server.metrics()['request_failure_total{code="CANCELLED"}'] == 1
        stream = start()
        grammar.kill()
        with pytest.raises(openai.APIError, match="--grammar-timeout"):
            list(stream)
        with pytest.raises(openai.InternalServerError, match="503"):
            start()


def test_a_template_of_the_operators_reads_its_variables_and_receipts_outlive_the_server(
    build, smol, lockstep, tmp_path
):
    template = tmp_path / "my template.jinja"
    source = "{{ messages[0].content }}\n{{ reasoning_effort }} {{ tone }}:"
    template.write_text(source, "utf-8-sig", newline="\r\n")
    flags = ["--model", smol, "--chat-template", template]
    with Server(build / "bin/lockstep", "serve", *flags, "--http", 0) as server:
        [choice] = (
            openai_client(server)
            .chat.completions.create(
                model=str(smol),
                messages=[{"role": "user", "content": "Hi"}],
                temperature=1,
                max_tokens=5,
                reasoning_effort="low",
                extra_body={"chat_template_kwargs": {"tone": "kind"}, "receipt": True},
            )
            .choices
        )
        same = raw("Hi\nlow kind:", temperature=1, max_tokens=5, seed=choice.seed)
        assert ComputeClient(server.channel).generate(same).summary.digest == choice.digest
    assert lockstep("verify", *flags, "-", stdin=choice.receipt).returncode == 0
    assert "WRONG MODEL" in lockstep("verify", "--model", smol, "-", stdin=choice.receipt).stdout
