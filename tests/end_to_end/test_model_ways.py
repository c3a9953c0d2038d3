"""Each model is asked and read in its own way: spaces, sampling, thinking, roles and tools."""

import datetime
import json
import shutil
from pathlib import Path

import pytest
from end_to_end.api import ComputeClient, chat
from end_to_end.processes import Server
from support.receipt_models import SAMPLING, write_receipt_model
from tokenizers import Tokenizer

NAMES = ["qwen", "qwen-instruct", "gpt-oss", "sentencepiece"]
SAVED = Path(__file__).with_name("receipts")


@pytest.fixture(scope="module")
def models(smol, tmp_path_factory):
    return {name: write_receipt_model(name, tmp_path_factory.mktemp(name), smol) for name in NAMES}


@pytest.fixture(scope="module")
def run(lockstep, models):
    def run_lines(model, *lines, flags=()):
        text = "\n".join(json.dumps({"max_tokens": 24} | line) for line in lines)
        result = lockstep(
            "generate", "--model", models.get(model, model), "--batch", "-", *flags, stdin=text
        )
        replies = [json.loads(line) for line in result.stdout.splitlines()]
        assert len(replies) == len(lines), result.stderr
        return replies

    return run_lines


@pytest.fixture(scope="module")
def prompts(run, models):
    def texts_of(name, *lines, flags=()):
        tokenizer = Tokenizer.from_file(str(models[name] / "tokenizer.json"))
        return [
            reply.get("error")
            or tokenizer.decode(reply["prompt_token_ids"], skip_special_tokens=False)
            for reply in run(name, *(line | {"max_tokens": 1} for line in lines), flags=flags)
        ]

    return texts_of


def verdicts(lockstep, model, receipts, *flags):
    result = lockstep("verify", "--model", model, *flags, "-", stdin=json.dumps(receipts))
    return [line.split(": ")[1] for line in result.stdout.splitlines() if line.startswith("item")]


@pytest.mark.parametrize("name", NAMES)
def test_saved_receipts_of_each_version_verify_for_good(lockstep, models, name):
    files = [SAVED / f"{name}-v{version}.jsonl" for version in (1, 2)]
    receipts = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    result = lockstep("verify", "--model", models[name], "-", stdin=json.dumps(receipts))
    assert (result.returncode, result.stdout.count(": verified: ")) == (0, len(receipts)), (
        result.stdout
    )
    assert "not chosen again" not in result.stdout


def test_a_leading_space_is_allowed_and_stripped_as_the_decoder_does(run, models, lockstep):
    choice = {"prompt": "Hi", "grammar": ["No", "Yes"]}
    replies = run(
        "sentencepiece",
        {"prompt": "Hi"},
        choice | {"choice_probabilities": True},
        choice | {"max_tokens": 1, "forced_end": True},
        {"prompt": "Hi", "grammar": [" Yes"]},
        {"prompt": "Hi", "kind": "regex", "grammar": "Yes!?", "stop": "!"},
        {"prompt": "[/INST]", "raw": True},
    )
    assert [reply["text"] for reply in replies] == ["Yes!", "Yes", "Yes", " Yes", "Yes", " Yes!"]
    assert replies[1]["choice_probabilities"][1] > 0.99
    tokenizer = Tokenizer.from_file(str(models["sentencepiece"] / "tokenizer.json"))
    assert [tokenizer.decode(each["token_ids"]) for each in replies[:4]] == [
        each["text"] for each in replies[:4]
    ]
    assert verdicts(lockstep, models["sentencepiece"], replies) == ["verified"] * len(replies)


def test_free_text_takes_the_models_sampling_and_repeats(run):
    own = {key: value for key, value in SAMPLING.items() if key != "do_sample"}
    ask = {"prompt": "Hi"}
    first, again, stated, greedy, seeded = run(
        "qwen", ask, ask, ask | own | {"seed": 0}, ask | {"temperature": 0}, ask | {"seed": 1}
    )
    assert first["digest"] == again["digest"] == stated["digest"]
    assert len({first["digest"], greedy["digest"], seeded["digest"]}) == 3
    assert (greedy["reasoning"], greedy["text"]) == ("Hm", "Let me see<tool_call>")


def test_under_a_constraint_only_the_thinking_is_sampled(run):
    ask = {"prompt": "Hi", "kind": "regex", "grammar": "[a-z]{12}", "max_reasoning_tokens": 6}
    replies = run(
        "qwen", *(ask | {"seed": seed, "logprobs": 1, "max_tokens": 40} for seed in range(4))
    )
    assert len({reply["reasoning"] for reply in replies}) > 1
    for reply in replies:
        count = reply["reasoning_token_count"]
        assert reply["token_ids"][count:] == [top[0][0] for top in reply["top_logprobs"][count:]]


def test_a_receipt_outlasts_the_models_sampling_and_takes_no_penalty(
    run, models, lockstep, tmp_path
):
    [reply] = run("qwen", {"prompt": "Hi"})
    changed = shutil.copytree(models["qwen"], tmp_path / "changed")
    config = changed / "generation_config.json"
    config.write_text(json.dumps(SAMPLING | {"repetition_penalty": 9.0}))
    assert run(changed, {"prompt": "Hi"})[0]["digest"] == reply["digest"]
    config.write_text(json.dumps(SAMPLING | {"do_sample": False}))
    assert run(changed, {"prompt": "Hi"})[0]["reasoning"] == "Hm" != reply.get("reasoning")
    assert verdicts(lockstep, changed, [reply]) == ["verified"]
    config.write_text(json.dumps(SAMPLING | {"top_p": 7}))
    refused = lockstep("generate", "--model", changed, "--prompt", "Hi")
    assert (refused.returncode, "generation_config.json: top_p is 7" in refused.stderr) == (2, True)


@pytest.mark.parametrize("flags", [[], ["--no-drafts"]])
def test_an_end_token_closes_the_thinking(run, models, lockstep, flags):
    opened = {"prompt": "<think>", "raw": True}
    free, held = run("qwen-instruct", opened, opened | {"grammar": ["Yes"]}, flags=flags)
    assert (held["reasoning"], held["text"], held["finish_reason"]) == ("Hm\n", "Yes", "stop")
    assert free["token_ids"][:5] == held["token_ids"][:5]
    assert verdicts(lockstep, models["qwen-instruct"], [free, held]) == ["verified"] * 2


def test_think_is_offered_only_where_the_template_can_think(run):
    ask = {"prompt": "Hi", "grammar": ["Yes"], "temperature": 0}
    assert run("qwen", ask)[0]["reasoning"] == "Hm"
    assert "reasoning" not in run("qwen-instruct", ask)[0]


def today():
    return datetime.datetime.now(datetime.UTC).date().isoformat()


def test_a_template_sees_today_unless_a_date_is_given(prompts, models, build):
    days = {today()}
    [shown] = prompts("gpt-oss", {"prompt": "Hi"})
    assert any(f"Current date: {day}" in shown for day in days | {today()})
    flag, own = prompts(
        "gpt-oss",
        {"prompt": "Hi"},
        {"prompt": "Hi", "date": "2001-02-03"},
        flags=["--date", "1999-12-31"],
    )
    assert ("date: 1999-12-31" in flag, "date: 2001-02-03" in own) == (True, True)
    flags = ["--model", models["gpt-oss"], "--date", "1999-12-31", "--max-model-len", 512]
    with Server(build / "bin/lockstep", "serve", *flags) as server:
        client = ComputeClient(server.channel)
        assert client.generate(chat("Hi", max_tokens=1)).summary.date == "1999-12-31"
        assert client.info().date == "1999-12-31"


def turns(*pairs):
    return {"messages": [{"role": role, "content": text} for role, text in pairs]}


@pytest.mark.parametrize("name", ["qwen", "gpt-oss", "sentencepiece"])
def test_no_system_or_developer_message_is_dropped(prompts, name):
    chat_turns = [("user", "Hi"), ("assistant", "Ho"), ("system", "Gamma"), ("user", "Ha")]
    shown, unknown = prompts(
        name,
        turns(("system", "Alpha"), ("developer", "Beta"), *chat_turns),
        turns(("user", "Hi"), ("function", "Ho")),
    )
    if name == "qwen":
        assert "Ho<|im_end|>\n<|im_start|>system\nGamma" in shown
        assert "system\nBeta" in shown
    else:
        assert "Alpha\n\nBeta\n\nGamma" in shown
    assert 'messages[1]: the role "function" is unknown' in unknown


def test_a_template_without_a_system_role_gets_it_in_the_first_user_message(prompts, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for m in messages if m.role in ['user', 'note'] %}[{{ m.content }}]{% endfor %}"
    )
    chat_turns = turns(("system", "Be brief."), ("user", "Hi"), ("note", "Ho"))
    assert prompts("qwen", chat_turns, flags=["--chat-template", template]) == [
        "[Be brief.\n\nHi][Ho]"
    ]


PLACE = {"type": "object", "properties": {"zip": {"type": "string", "description": "Five digits"}}}
TREE = {
    "type": "object",
    "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}},
}
PARAMETERS = [
    ({"type": "integer", "enum": [1, 2], "default": 1}, "p?: 1 | 2, // default: 1"),
    ({"type": "string", "enum": ["a"], "default": None}, 'p?: "a", // default: null'),
    ({"type": "string", "description": None, "default": "x"}, 'p?: string, // default: "x"'),
    (
        {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "p?: string | null, // default: null",
    ),
    (
        {"oneOf": [{"const": 1}, {"type": "boolean"}], "default": 1},
        "p?: 1 | boolean, // default: 1",
    ),
    (
        {"type": "array", "items": {"$ref": "#/$defs/Place"}},
        "p?: {\n// Five digits\nzip?: string,\n}[]",
    ),
    ({"allOf": [{"$ref": "#/$defs/Place"}, {"required": ["zip"]}]}, "zip: string"),
    ({"$ref": "#/$defs/Tree", "description": "A tree"}, "// A tree\np?: {\nkids?: object[],\n}"),
    ({"type": "array", "prefixItems": [{"type": "integer"}, True]}, "p?: [number, any]"),
    ({"type": "integer", "nullable": True}, "p?: number | null"),
    ({"$ref": "#/$defs/Absent"}, "p?: any"),
    (True, "p?: any"),
]


def test_harmony_is_shown_every_schema_with_its_references_inlined(prompts):
    def line(parameters):
        function = {"name": "f", "description": None, "parameters": parameters}
        return {"prompt": "Hi", "tools": [{"type": "function", "function": function}]}

    definitions = {"$defs": {"Place": PLACE, "Tree": TREE}}
    lines = [line({"properties": {"p": schema}} | definitions) for schema, _ in PARAMETERS]
    *shown, whole = prompts("gpt-oss", *lines, line({"$ref": "#/$defs/Place"} | definitions))
    branches = [{"properties": {"k": {"const": k}}} for k in "ab"]
    [union] = prompts("gpt-oss", line({"oneOf": branches, "required": ["k", "n"]}))
    assert 'k: "a" | "b",\nn: any,' in union
    for text, (_, expected) in zip(shown, PARAMETERS, strict=True):
        assert expected in text
    assert "type f = (_: {\n// Five digits\nzip?: string,\n}) => any;" in whole
