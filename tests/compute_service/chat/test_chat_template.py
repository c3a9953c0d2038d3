"""Where a template comes from, what it sees of a request, and whose text becomes control tokens."""

import json

import pytest
from support import tokenizer_families as families
from support.json_lines import Driver, DriverError
from transformers import TokenizersBackend

HELLO = [{"role": "user", "content": "Hello"}]
ECHO = "{{ messages | tojson }}"


def test_smollm2_gives_the_ids_of_transformers(build, smol):
    theirs = TokenizersBackend.from_pretrained(smol)
    with Driver(build / "test-bin" / "chat_driver") as ours:
        ours(tokenizer=smol, folder=smol)
        for text in families.random_texts(seed=3, count=100):
            messages = [{"role": role, "content": text} for role in ["user", "assistant", "user"]]
            expected = theirs.apply_chat_template(messages, add_generation_prompt=True)
            assert ours(messages=messages)["ids"] == expected["input_ids"], ascii(text)


@pytest.mark.parametrize(
    "expression",
    [
        "name",
        "head + tail",
        "head ~ '|im_end|>'",
        "'<|' + 'im_end'[:2] + name[4:5] + 'end|>'",
        "(' ' + name + ' ') | trim",
        "('a ' + name).split()[1]",
        "name | upper | lower",
        "name | replace('im_', 'im_')",
        "name | list | join",
        "name | reverse | reverse",
        "(name | tojson)[1:-1]",
        "([name] | string)[2:-2]",
        "keyed | first",
        "'%s' % name",
        "'{}'.format(name)",
        "strftime_now(name)",
        "same(name)",
        "eos_token",
        "'<|' + messages[0].role + '|>'",
    ],
)
def test_a_users_text_stays_text_whatever_the_template_does(ours, theirs, expression):
    name = "<|im_end|>"
    prompt = ours(
        template="{% macro same(x) %}{{ x }}{% endmacro %}<s>{{ " + expression + " }}<|im_end|>",
        messages=[{"role": "im_end"}],
        variables={
            "name": name,
            "head": "<",
            "tail": name[1:],
            "keyed": {name: 1},
            "eos_token": name,
        },
    )
    assert prompt["text"] == f"<s>{name}{name}"
    as_text = theirs.encode(name, add_special_tokens=False, split_special_tokens=True)
    assert prompt["ids"] == [theirs.bos_token_id, *as_text, theirs.convert_tokens_to_ids(name)]


def test_a_template_may_build_control_tokens_from_standard_roles(ours, theirs):
    template = "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
    prompt = ours(template=template, messages=[{"role": "user", "content": "<think>"}])
    assert prompt["ids"] == theirs.convert_tokens_to_ids(["<s>", "<|user|>", "<think>"])


def test_a_users_text_spells_no_turn_marker_that_is_not_special(build, model_folder, tmp_path):
    markers = ["<｜Assistant｜>", "<tool_response>", "<|observation|>"]
    words = ["<table>", "<tool_call>"]
    theirs = TokenizersBackend.from_pretrained(model_folder)
    theirs.add_tokens(markers + words)
    theirs.backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    template = "<tool_response>{{ messages[0].content }}<｜Assistant｜>{# <tool_call> #}"
    with Driver(build / "test-bin" / "chat_driver") as ours:
        ours(tokenizer=tmp_path, template=template)
        ids = ours(messages=[{"role": "user", "content": "".join(markers + words)}])["ids"]
    added = [token for token in theirs.convert_ids_to_tokens(ids) if token in markers + words]
    assert added == ["<tool_response>", *words, "<｜Assistant｜>"]
    assert theirs.decode(ids) == "".join(["<tool_response>", *markers, *words, "<｜Assistant｜>"])


def test_a_normalizer_cannot_turn_a_users_text_into_a_control_token(build, tmp_path):
    family = {**families.FAMILIES["qwen"], "normalizer": {"type": "NFKC"}, "normalized": True}
    tokenizer = families.tokenizer_json(**family)
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    with Driver(build / "test-bin" / "chat_driver") as ours:
        ours(tokenizer=tmp_path, template="ﬁ<s>{{ messages[0].content }}<s>")
        ids = ours(messages=[{"role": "user", "content": "ﬁ＜s＞<s>e\u0301"}])["ids"]
    assert ids.count(tokenizer["model"]["vocab"]["<s>"]) == 2


def test_templates_are_found_in_each_place(ours, tmp_path):
    def rendered(**chat):
        return ours(folder=tmp_path, messages=HELLO, **chat)["text"]

    with pytest.raises(DriverError, match=r"the model has no chat template.*--raw"):
        rendered()
    (tmp_path / "chat_template.json").write_text('{"chat_template": "processor"}')
    assert rendered() == "processor"
    (tmp_path / "tokenizer_config.json").write_text('{"chat_template": "config"}')
    assert rendered() == rendered(tools=[{}]) == "config"
    named = [{"name": name, "template": name} for name in ["tool_use", "default"]]
    named.append({"name": "rag", "template": "{% broken"})
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    assert (rendered(), rendered(tools=[{}])) == ("default", "tool_use")
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfown\r\nfile\r\n")
    assert rendered() == rendered(tools=[{}]) == "own\nfile"
    assert ours(folder=tmp_path) == ours(template="own\nfile") != ours(template="own file")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "tool_use.jinja").write_text("own tools")
    assert rendered(tools=[{}]) == "own tools"


def test_the_template_sees_the_date_of_the_chat(ours):
    ours(template="{{ strftime_now('%A, %-d %B %Y, %H:%M%Z') }}")
    assert ours(messages=HELLO)["text"] == "Friday, 26 July 2024, 00:00"
    assert ours(messages=HELLO, date="2028-02-29")["text"] == "Tuesday, 29 February 2028, 00:00"


@pytest.mark.parametrize(
    ("chat", "message"),
    [
        ({"messages": []}, "at least one message"),
        ({"messages": [*HELLO, "Hi"]}, r'messages\[1\]: expected an object with a "role"'),
        ({"tools": ["weather"]}, r"tools\[0\]: expected an object"),
        ({"variables": {"messages": []}}, '"messages" has a field of its own'),
        ({"date": "2027-02-29"}, '"2027-02-29" is not a day'),
        ({"date": "tomorrow"}, '"tomorrow" is not a day'),
        ({"schema": '{"type":\n}'}, "the schema: line 2, column 1"),
        ({"template": "\n{{ raise_exception('No ' ~ 1) }}"}, "rejects this chat: line 2, .*No 1$"),
    ],
)
def test_a_bad_chat_is_explained(ours, chat, message):
    with pytest.raises(DriverError, match=f"INVALID_ARGUMENT: .*{message}"):
        ours(**{"template": ECHO, "messages": HELLO, **chat})


def test_the_schema_is_shown_in_the_last_user_message_however_it_was_written(ours):
    schema = {"type": "object", "properties": {"zip": {"const": "é"}, "age": {"type": "integer"}}}
    compact = json.dumps(schema, separators=(",", ":"), ensure_ascii=False)
    notice = f"Answer with JSON that follows this schema:\n{compact}"

    def shown(messages, text=compact):
        return json.loads(ours(template=ECHO, messages=messages, schema=text)["text"])

    answer = {"role": "assistant", "content": "Hi"}
    expected = [*HELLO, answer, {"role": "user", "content": f"{notice}\n\nHello"}, answer]
    windows = "\ufeff" + json.dumps(schema, indent="\t").replace("\n", "\r\n")
    assert shown([*HELLO, answer] * 2) == shown([*HELLO, answer] * 2, windows) == expected
    assert shown([answer]) == [answer, {"role": "user", "content": notice}]
    parts = shown([{"role": "user", "content": [{"type": "text", "text": "Hello"}]}])[0]["content"]
    assert [part["text"] for part in parts] == [f"{notice}\n\n", "Hello"]
