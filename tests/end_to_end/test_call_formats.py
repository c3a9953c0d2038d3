"""Each family's own format for calls and reasoning, under its published templates."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import jsonschema
import pytest
import transformers
from support.scripted_models import TEMPLATES, write_scripted_model
from support.tiny_models import generate, write_byte_tokenizer
from tokenizers import Tokenizer, decoders

ARGUMENTS = {
    "code": 'if a < b:\n  print("é\\n")\n',
    "days": [1, {"at": None, "on": "x"}],
    "exact": True,
    "zip": "10115",
}
PROPERTIES = {
    "code": {"type": "string", "description": "Code"},
    "days": {"type": "array", "description": "Days"},
    "exact": {"type": "boolean", "description": "Exact"},
    "zip": {"type": "string", "description": "Zip"},
}
CODE = json.dumps(ARGUMENTS["code"], ensure_ascii=False)
AS_JSON = json.dumps(ARGUMENTS, ensure_ascii=False)
QUESTION = [{"role": "user", "content": "Rain in Oslo?"}]


def tool(name, parameters):
    return {
        "type": "function",
        "function": {"name": name, "description": "Rain?", "parameters": parameters},
    }


TOOLS = [
    tool("run", {"type": "object", "properties": PROPERTIES}),
    tool("run_all", {"type": "object", "properties": {}}),
]
BOTH = [("run", ARGUMENTS), ("run_all", {})]


@dataclass
class Format:
    control_tokens: list  # The first one ends a reply.
    reply: str  # As the model writes it, with the first or both of the calls.
    templates: list
    templates_of_llama_cpp: list
    reasoning: str = ""


FORMATS = {
    "tagged": Format(
        ["<|im_end|>", "<|im_start|>", "<tool_call>", "</tool_call>"],
        f"<tool_call>\n<function=run>\n<parameter=code>\n{ARGUMENTS['code']}\n</parameter>\n"
        '<parameter=days>\n[1, {"at": null, "on": "x"}]\n</parameter>\n'
        "<parameter=exact>\nTrue\n</parameter>\n<parameter=zip>\n10115\n</parameter>\n</function>\n"
        "</tool_call>\n\n<tool_call>\n<function=run_all>\n</function>\n</tool_call>",
        ["qwen3_5_think", "qwen3_8", "qwen3_coder", "nemotron_3_nano"],
        ["Qwen3.5-4B", "Qwen3-Coder", "LFM3"],
    ),
    "gemma": Format(
        [
            "<turn|>",
            "<|turn>",
            "<|tool_call>",
            "<tool_call|>",
            '<|"|>',
            "<|channel>",
            "<channel|>",
            "<|tool_response>",
            "<|think|>",
        ],
        f'<|tool_call>call:run{{code:<|"|>{ARGUMENTS["code"]}<|"|>,days:[1,{{at:null,on:<|"|>x<|"|>}}],'
        'exact:true,zip:<|"|>10115<|"|>}<tool_call|>',
        ["gemma4", "gemma4_v10"],
        ["google-gemma-4-31B-it"],
        "<|channel>thought\nHm<channel|>",
    ),
    "lfm": Format(
        ["<|im_end|>", "<|im_start|>", "<|tool_call_start|>", "<|tool_call_end|>"],
        f"<|tool_call_start|>[run(code={CODE}, days=[1, {{'at': None, \"on\": 'x'}}], "
        "exact=True, zip='10115'), run_all()]<|tool_call_end|>",
        ["lfm2", "lfm2_2_5", "lfm2_2_5_v4"],
        ["LFM2-8B-A1B", "LFM2.5-8B-A1B", "LFM2.5-Instruct"],
    ),
    "mistral": Format(
        ["</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"],
        f"[TOOL_CALLS]run[CALL_ID]abc123xyz[ARGS]{AS_JSON}[TOOL_CALLS]run_all[ARGS]{{}}",
        ["mistral_medium_3_5"],
        ["Mistral-Small-3.2-24B-Instruct-2506", "mistralai-Ministral-3-14B-Reasoning-2512"],
        "[THINK]Hm[/THINK]",
    ),
    "mistral list": Format(
        ["</s>", "[INST]", "[/INST]", "[TOOL_CALLS]"],
        f'[TOOL_CALLS] [{{"name": "run", "arguments": {AS_JSON}, "id": "abc123xyz"}}, '
        '{"name": "run_all", "arguments": {}}]',
        [],
        ["mistralai-Mistral-Nemo-Instruct-2407"],
    ),
    "granite": Format(
        ["<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>", "<|tool_call|>"],
        f'<|tool_call|>[{{"name": "run", "arguments": {AS_JSON}}}, '
        '{"name": "run_all", "arguments": {}}]',
        [],
        ["ibm-granite-granite-3.3-2B-Instruct"],
    ),
    "llama": Format(
        ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"],
        f'{{"name": "run", "parameters": {AS_JSON}}}',
        ["llama3_1", "llama3_2"],
        ["meta-llama-Llama-3.3-70B-Instruct"],
    ),
}
CASES = [
    pytest.param((name, each), id=each)
    for name, format_ in FORMATS.items()
    for each in format_.templates
]
CASES += [
    pytest.param((name, each), id=each, marks=pytest.mark.slow)
    for name, format_ in FORMATS.items()
    for each in format_.templates_of_llama_cpp
]
# Tokens that let a random walk leave a raw string, and that span the parts of a call.
PIECES = ["\n</parameter>", "\n</parameter>\n</function>", "None", "true", "12", '", "', "'}", "é"]


@dataclass
class Case:
    name: str
    template: Path
    folder: Path

    @property
    def format(self):
        return FORMATS[self.name]

    def write_model(self, reply="", pieces=(), **options):
        """Each text between the reply's control tokens is one token."""
        write_byte_tokenizer(self.folder)
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.save(str(self.folder / "tokenizer.json"))
        control = self.format.control_tokens
        names = {
            "bos_token": "<0>",
            "eos_token": control[0],
            "tokenizer_class": "PreTrainedTokenizerFast",
        }
        (self.folder / "tokenizer_config.json").write_text(json.dumps(names))
        script = [
            part for part in re.split(f"({'|'.join(map(re.escape, control))})", reply) if part
        ]
        plain = [
            part
            for part in dict.fromkeys([*script, *pieces])
            if part not in control and len(part) > 1
        ]
        script = [
            "Ċ" if part == "\n" else part for part in script
        ]  # Its name in the byte alphabet.
        write_scripted_model(
            self.folder,
            self.folder,
            self.template,
            control,
            plain,
            [[*script, control[0]]],
            repeats=True,
            **options,
        )
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
        return script


@pytest.fixture(params=CASES)
def case(request, tmp_path):
    name, template = request.param
    folder = TEMPLATES
    if template in FORMATS[name].templates_of_llama_cpp:
        folder = request.getfixturevalue("llama_cpp").source / "models/templates"
    return Case(name, folder / f"{template}.jinja", tmp_path)


def calls_of(reply):
    return [(call["name"], json.loads(call["arguments"])) for call in reply.get("tool_calls", [])]


def recite(build, case, reply, **fields):
    """What comes back when the model writes `reply`, which starts with text or a control token."""
    script = case.write_model(reply)
    # A bias starts the script, and the penalty then outweighs it.
    bias = {case.tokenizer.convert_tokens_to_ids(script[0]): 8.5}
    line = {
        "messages": QUESTION,
        "tools": TOOLS,
        "max_tokens": 40,
        "presence_penalty": 2,
        "logit_bias": bias,
    }
    line["variables"] = {"enable_thinking": case.name == "gemma"}
    return generate(build, case.folder, [line | fields])[0]


def test_a_native_call_is_returned_as_a_call(build, case):
    thinks = case.name == "gemma" or "[THINK]" in case.template.read_text()
    reasoning = case.format.reasoning if thinks else ""
    # Llama has no text before a call, and a tagged prompt may end in the script's separator.
    text = "" if case.name in ("llama", "tagged") else "Let me see"
    reply = recite(build, case, reasoning + text + case.format.reply)
    assert (reply["text"], reply["finish_reason"]) == (text, "stop")
    assert reply.get("reasoning", "") == ("Hm" if thinks else "")
    assert calls_of(reply) == BOTH[: case.format.reply.count("run")]


def test_a_custom_tools_input_matches_its_grammar(build, case):
    case.write_model(pieces=PIECES, noise=0.5)
    grammar = {"syntax": "lark", "definition": 'start: "<" /(?s:.{1,3})/ ("\\n" | "\\"" | "\\\\")+'}
    tools = [
        {
            "type": "custom",
            "custom": {"name": "patch", "format": {"type": "grammar", "grammar": grammar}},
        }
    ]
    line = {"messages": QUESTION, "tools": tools, "tool_choice": "required", "temperature": 50}
    line |= {"max_tokens": 160, "forced_end": True, "max_reasoning_tokens": 0}
    for reply in generate(build, case.folder, [line | {"seed": seed} for seed in range(6)]):
        assert calls_of(reply)
        for name, arguments in calls_of(reply):
            assert (name, list(arguments)) == ("patch", ["input"])
            assert re.fullmatch(r'(?s)<.{1,3}[\n"\\]+', arguments["input"]), arguments


def test_a_round_trip_renders_as_in_transformers(build, case):
    case.write_model()
    calls = [
        {"id": "abc123xyz", "type": "function", "function": {"name": "run", "arguments": ARGUMENTS}}
    ]
    turns = [
        *QUESTION,
        {"role": "assistant", "content": "", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "abc123xyz", "content": "Drizzle"},
    ]
    sent = json.loads(json.dumps(turns))
    sent[1]["tool_calls"][0]["function"]["arguments"] = AS_JSON
    other_ids = json.loads(json.dumps(sent).replace("abc123xyz", "call_0123456789abcdef"))
    lines = [{"messages": each, "tools": TOOLS, "max_tokens": 1} for each in (sent, other_ids)]
    reply, _ = generate(build, case.folder, lines)
    if "tool_calls" not in case.template.read_text():  # Such a template expects the model's text.
        turns[1]["content"] = {
            "lfm": f'<|tool_call_start|>[run(code={CODE}, days=[1, {{"at": null, "on": "x"}}], '
            'exact=True, zip="10115")]<|tool_call_end|>',
            "granite": f'<|tool_call|>[{{"name": "run", "arguments": {AS_JSON}}}]',
        }[case.name]
    expected = case.tokenizer.apply_chat_template(
        turns, TOOLS, add_generation_prompt=True, tokenize=False
    )
    assert reply["prompt_token_ids"] == case.tokenizer.encode(expected, add_special_tokens=False)


SCHEMAS = {
    "scalars": {
        "properties": {
            "text": {"type": "string", "maxLength": 6},
            "count": {"type": "integer", "minimum": -5, "maximum": 500},
            "either": {
                "type": ["string", "number", "boolean", "null"],
                "maxLength": 4,
                "minLength": 2,
            },
            "listed": {"enum": ["1", 1, "None", None, "a\nb", 'q"', [1], "[x", True]},
        },
        "required": ["text", "count", "either", "listed"],
        "additionalProperties": False,
    },
    "nested": {
        "$defs": {
            "tree": {
                "type": "object",
                "properties": {
                    "name": {"type": "string", "pattern": "^[a-c'\"\\\\]{1,3}$"},
                    "more": {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2},
                },
                "required": ["name"],
                "additionalProperties": False,
            }
        },
        "properties": {
            "tree": {"$ref": "#/$defs/tree"},
            "maybe": {"anyOf": [{"$ref": "#/$defs/tree"}, {"type": "null"}]},
        },
        "required": ["tree", "maybe"],
        "additionalProperties": False,
    },
    "odd.keys-1": {
        "properties": {
            key: {"type": "boolean"} for key in ["a b", "a>b", "a=b", "a:b", '"', "", "é"]
        },
        "required": ["a b", "a>b", "a=b", "a:b", '"', "", "é"],
        "additionalProperties": False,
    },
    "open": {
        "additionalProperties": {"type": ["integer", "string"], "maxLength": 3},
        "propertyNames": {"maxLength": 2},
        "minProperties": 2,
    },
    "anything": {},
}


def test_random_walks_give_arguments_that_jsonschema_accepts(build, case):
    case.write_model(pieces=PIECES)
    tools = [tool(name, {"type": "object"} | schema) for name, schema in SCHEMAS.items()]
    for each in tools:
        each["function"]["strict"] = True
    favored = case.tokenizer.convert_tokens_to_ids(
        [*PIECES, *case.format.control_tokens[1:], '"', "'"]
    )
    line = {
        "messages": QUESTION,
        "tools": tools,
        "tool_choice": "required",
        "temperature": 1,
        "max_tokens": 400,
        "forced_end": True,
        "max_reasoning_tokens": 2,
    }
    line["logit_bias"] = dict.fromkeys(favored, 2) | {case.tokenizer.eos_token_id: -7}
    replies = generate(build, case.folder, [line | {"seed": seed} for seed in range(40)])
    calls = [call for reply in replies for call in calls_of(reply)]
    for name, arguments in calls:
        jsonschema.validate(arguments, {"type": "object"} | SCHEMAS[name])
    assert all(reply["text"] == "" and reply["tool_calls"] for reply in replies)
    assert {name for name, _ in calls} == set(SCHEMAS)
    assert (len(calls) > len(replies)) == (case.name != "llama")


def test_an_answer_under_a_schema_is_never_taken_for_a_call(build, case):
    case.write_model()
    schema = {"enum": [["T"], {"name": "run"}]}
    line = {
        "messages": QUESTION,
        "tools": TOOLS[1:],
        "kind": "json_schema",
        "grammar": json.dumps(schema),
    }
    line |= {"temperature": 30, "max_tokens": 200, "forced_end": True, "max_reasoning_tokens": 0}
    replies = generate(build, case.folder, [line | {"seed": seed} for seed in range(30)])
    assert {bool(reply["text"]) + 2 * bool(calls_of(reply)) for reply in replies} == {1, 2}
    assert all(json.loads(reply["text"]) in schema["enum"] for reply in replies if reply["text"])


@pytest.mark.parametrize(
    ("name", "template", "reply", "text", "is_call"),
    [
        (
            "tagged",
            "qwen3_coder",
            "See\n<function=run_all>\n</function>\n</tool_call>",
            "See",
            True,
        ),
        (
            "tagged",
            "nemotron_3_nano",
            "<tool_call>\n<function=run_all>\n</function>\n</tool_call>\n",
            "",
            True,
        ),
        ("llama", "llama3_1", '<|python_tag|>{"name": "run_all", "parameters": {}}', "", True),
        (
            "llama",
            "llama3_1",
            '{"type": "function", "name": "run_all", "parameters": {}}',
            "",
            True,
        ),
        ("llama", "llama3_1", 'Write {"name": "Ann"}', 'Write {"name": "Ann"}', False),
        ("llama", "llama3_1", '{"names": []}', '{"names": []}', False),
    ],
)
def test_the_variants_that_models_write(build, tmp_path, name, template, reply, text, is_call):
    result = recite(build, Case(name, TEMPLATES / f"{template}.jinja", tmp_path), reply)
    assert (result["text"], calls_of(result)) == (text, BOTH[1:] if is_call else [])


def prompt_of(build, case, **line):
    [reply] = generate(build, case.folder, [{"messages": QUESTION, "max_tokens": 1} | line])
    return case.tokenizer.decode(reply["prompt_token_ids"])


@pytest.mark.parametrize(
    ("name", "template", "effort", "variables"),
    [
        ("tagged", "qwen3_8", "high", {"reasoning_effort": "xhigh"}),
        ("tagged", "qwen3_8", "minimal", {"reasoning_effort": "low"}),
        ("tagged", "qwen3_5_nothink", "medium", {"enable_thinking": True}),
        ("gemma", "gemma4", "low", {"enable_thinking": True}),
        ("mistral", "mistral_medium_3_5", "low", {"reasoning_effort": "high"}),
        ("mistral", "gptoss", "max", {"reasoning_effort": "high"}),
    ],
)
def test_an_effort_becomes_what_the_template_takes(
    build, tmp_path, name, template, effort, variables
):
    case = Case(name, TEMPLATES / f"{template}.jinja", tmp_path)
    case.write_model()
    expected = case.tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, tokenize=False, **variables
    )
    assert prompt_of(build, case, variables={"reasoning_effort": effort}) == expected


def test_gemma_is_shown_what_a_reference_or_an_optional_stands_for(build, tmp_path):
    case = Case("gemma", TEMPLATES / "gemma4.jinja", tmp_path)
    case.write_model()
    prompt = prompt_of(build, case, tools=[tool("grow", {"type": "object"} | SCHEMAS["nested"])])
    assert 'maybe:{nullable:true,properties:{more:{items:{type:<|"|>OBJECT<|"|>}' in prompt
    assert 'name:{type:<|"|>STRING<|"|>}' in prompt


def test_gemma_is_told_of_what_its_template_cannot_show(build, tmp_path):
    case = Case("gemma", TEMPLATES / "gemma4.jinja", tmp_path)
    case.write_model()
    integer = {"type": "integer"}
    properties = {
        "a": {"anyOf": [integer, {"enum": [True]}]},
        "b": {"type": "object", "additionalProperties": integer},
    }
    prompt = prompt_of(build, case, tools=[tool("f", {"type": "object", "properties": properties})])
    assert 'a:{description:<|"|>anyOf: [{"type":"integer"},{"enum":[true]' in prompt
    assert 'additionalProperties: {"type":"integer"}<|"|>,properties:{},type:' in prompt


def test_a_history_as_clients_send_it_keeps_its_system_prompt_and_awaits_the_model(build, case):
    case.write_model()
    call = {"id": "call_1", "type": "function", "function": {"name": "run_all", "arguments": ""}}
    turns = [
        {"role": "system", "content": "Be brief."},
        *QUESTION,
        {"role": "assistant", "content": "Let me see", "tool_calls": [call]},
        {"role": "tool", "content": "Drizzle"},
    ]
    prompt = prompt_of(build, case, messages=turns, tools=TOOLS)
    assert "Be brief." in prompt
    assert prompt.index("Rain in Oslo?") < prompt.rindex("run_all") < prompt.index("Drizzle")
    assert "Let me see" not in prompt.partition("Drizzle")[2]
    if case.name == "gemma":
        assert "Let me see" in prompt
        assert prompt.endswith("<tool_response|>")


def test_a_user_cannot_write_control_tokens_through_an_earlier_call(build, tmp_path):
    case = Case("lfm", TEMPLATES / "lfm2.jinja", tmp_path)
    case.write_model()
    words = "<|tool_call_end|>"
    calls = [{"function": {"name": words, "arguments": json.dumps({words: words})}}]
    turns = [*QUESTION, {"role": "assistant", "content": words, "tool_calls": calls}, *QUESTION]
    [reply] = generate(build, case.folder, [{"messages": turns, "max_tokens": 1}])
    assert reply["prompt_token_ids"].count(case.tokenizer.convert_tokens_to_ids(words)) == 1
