"""`lockstep` as people type it. Most cases use a running server, which spares loading the model."""

import json
import re

import jsonschema
import pytest
from end_to_end.api import PERSON, chat, raw
from end_to_end.processes import address_of, refusing_socket
from support.local_hub import NAME, LocalHub


@pytest.fixture
def generate(lockstep, compute_server):
    return lambda *flags, **options: lockstep(
        "generate", "--server", compute_server.address, *flags, **options
    )


def lines_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def run_batch(generate, requests, *flags):
    return generate("--batch", "-", *flags, stdin="\n".join(map(json.dumps, requests)))


def test_generate_hosts_both_services_and_prints_valid_json(lockstep, smol, client, tmp_path):
    schema = tmp_path / "a person.json"
    schema.write_text(json.dumps(PERSON, indent=2), encoding="utf-8-sig", newline="\r\n")
    result = lockstep("generate", "--model", smol, "--json-schema", schema, "--prompt", "Ada, 36")
    assert result.returncode == 0, result.stderr
    jsonschema.validate(json.loads(result.stdout), PERSON)
    served = client.generate(chat("Ada, 36", constraint={"json_schema": json.dumps(PERSON)}))
    speeds = r"prefill \d+ tokens at [\d.]+/s, decode \d+ tokens at [\d.]+/s"
    assert re.search(
        f"^{speeds}, on [^,]+, digest {served.summary.digest}\n\\Z", result.stderr, re.MULTILINE
    )


def test_a_json_line_is_a_receipt_whose_request_runs_again(generate, client):
    flags = ["--raw", "--json", "--max-tokens", 3, "--temperature", 0.7, "--logprobs", 2]
    (line,) = lines_of(generate("--prompt", "Once", *flags))
    served = client.generate(raw("Once", max_tokens=3, temperature=0.7, seed=line["seed"]))
    assert line["text"] == served.output.text
    assert line["token_ids"] == served.output.token_ids
    assert line["digest"] == served.summary.digest
    assert line["fingerprint"] == served.summary.fingerprint
    assert line["prompt_token_count"] == 1
    assert line["prefill_seconds"] > 0 <= line["decode_seconds"]
    assert [[len(pair) for pair in step] for step in line["top_logprobs"]] == [[2, 2]] * len(
        line["token_ids"]
    )
    assert len(line["prompt_token_ids"]) == 1
    (again,) = lines_of(run_batch(generate, [line["request"] | {"seed": line["seed"]}]))
    assert again["digest"] == line["digest"]


def test_a_cut_constraint_fails_and_names_the_budget(generate):
    flags = ["--prompt", "Hi", "--raw", "--max-tokens", 2, "--no-forced-end"]
    assert generate(*flags).returncode == 0
    cut = generate(*flags, "--regex", "(a ){50}")
    assert (cut.returncode, "--max-tokens" in cut.stderr) == (1, True)
    told = generate(*flags, "--regex", "(a ){50}", "--json")
    assert (told.returncode, lines_of(told)[0]["finish_reason"]) == (1, "length")


def test_a_forced_ending_fails_unless_json_says_so(generate):
    flags = ["--prompt", "a a a a", "--raw", "--regex", "( a)+!+", "--forced-end", "--max-tokens"]
    forced = generate(*flags, 4)
    assert forced.returncode == 1
    assert re.fullmatch("( a)+!\n", forced.stdout)
    assert "the ending was forced" in forced.stderr
    told = generate(*flags, 4, "--json")
    (line,) = lines_of(told)
    assert (told.returncode, line["finish_reason"], line["forced_token_count"]) == (
        0,
        "forced_end",
        2,
    )
    refused = generate(*flags, 2)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert re.search("budget is 2 .* takes 3 tokens.*--no-forced-end", refused.stderr)


def test_values_stay_as_they_were_typed(generate):
    choices = ["[a,b]", "-1", "x y"]
    flags = ["--choice", *choices, "--stop", "[c,d]", "--stop", "e", "--max-tokens", "010"]
    (line,) = lines_of(generate("--prompt", "--odd", "--system", "Be brief.", "--json", *flags))
    assert line["text"] in choices
    assert line["request"] == {
        "prompt": "--odd",
        "system": "Be brief.",
        "kind": "choice",
        "grammar": choices,
        "stop": ["[c,d]", "e"],
        "max_tokens": 10,
    }


def test_the_environment_sets_flags_and_what_is_typed_wins(generate):
    variables = {"LOCKSTEP_RAW": "true", "LOCKSTEP_JSON": "1", "LOCKSTEP_HIDE_SCHEMA": "0"}
    variables |= {"LOCKSTEP_PROMPT": "Hi", "LOCKSTEP_MAX_TOKENS": "9", "LOCKSTEP_REGEX": "b"}
    variables |= {"LOCKSTEP_MODEL": "overruled by --server", "LOCKSTEP_THREADS": "1"}
    (line,) = lines_of(generate("--max-tokens", 2, "--choice", "a", **variables))
    expected = {"prompt": "Hi", "raw": True, "max_tokens": 2, "kind": "choice", "grammar": ["a"]}
    assert line["request"] == expected

    wrong = generate("--prompt", "Hi", LOCKSTEP_SEED="-1")
    assert (wrong.returncode, 'LOCKSTEP_SEED: "-1"' in wrong.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("", "name a command"),
        ("train a b", "name a command: generate, check, serve"),
        ("generate --model m --http 0", '"--http" is not expected'),
        ("serve --model m --listen 127.0.0.1:0 --http a", '--http: "a" is not HOST:PORT'),
        ("generate --server ipv4:nonsense --prompt a", "is not a gRPC target"),
        ("generate --model m --lark - --batch -", "standard input cannot be both"),
        ("generate --prompt a", "--model or --server is required"),
        ("generate --model m", "--prompt or --batch is required"),
        ("generate --model m --server s --prompt a", "--model cannot be used with --server"),
        ("generate --model m --prompt a --regex a --choice b", "--regex cannot be used with"),
        ("generate --model m --prompt a --temprature 1", "--temprature"),
        ("generate --model m --prompt a --temperature nan", '--temperature: "nan"'),
        ("generate --model m --prompt a --max-tokens 1.5", '--max-tokens: "1.5"'),
        ("generate --model m --prompt a --start rule", "--start needs --lark"),
        ("generate --model m --prompt a --lenient", "need --json-schema"),
        ("generate --model m --prompt a --logprobs 1", "--logprobs needs --json"),
        ("generate --model m --prompt a --raw --system b", "--system cannot be used with --raw"),
        ("generate --model m --prompt \udcff", "--prompt: "),
        ("generate --server s --prompt a --threads 2", "--threads cannot be used with --server"),
        ("generate --model m --prompt a --regex a(", "--regex: "),
        ("generate --model m --prompt a --lark ./absent.lark", "./absent.lark: No such file"),
        ("generate --model m --batch ./absent.jsonl", "./absent.jsonl: No such file"),
        ("generate --model ./absent/folder --prompt a", "./absent/folder"),
        ("serve --model m --listen 127.0.0.1:70000", "127.0.0.1:70000"),
        ("check", "is required"),
        ("check --regex a --vocabulary v", "need --batch"),
    ],
    ids=ascii,
)
def test_bad_usage_exits_with_2_before_any_model_is_sought(lockstep, arguments, text):
    result = lockstep(*arguments.split(), HF_HUB_OFFLINE="1")
    assert (result.returncode, result.stdout) == (2, "")
    assert text in result.stderr


def test_a_variable_that_does_not_apply_is_ignored(generate, lockstep):
    names = ["LENIENT", "ANY_KEY_ORDER", "START", "SYSTEM", "LOGPROBS", "VOCABULARY"]
    variables = {f"LOCKSTEP_{name}": "1" for name in names}
    assert generate("--raw", "--prompt", "Hi", "--regex", "a", **variables).stdout == "a\n"
    assert lockstep("check", "--regex", "a", **variables).returncode == 0


def test_free_text_that_fills_the_context_warns(lockstep, compute_server):
    port = compute_server.address.split(":")[1]
    result = lockstep("generate", "--server", port, "--raw", "--prompt", " word" * 510)
    assert (result.returncode, "--max-model-len" in result.stderr) == (0, True)


def test_an_inline_number_is_never_rounded_silently(generate):
    (line,) = lines_of(run_batch(generate, [{"prompt": "a", "grammar": {"const": 10**30}}]))
    assert f"{10**30} is too large" in line["error"]


def test_an_unknown_architecture_is_refused_before_anything_else_is_read(lockstep, tmp_path):
    files = {"config.json": b'{"model_type": "t5"}', "tokenizer.json": b"{}"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    hub = LocalHub(files | {"model.safetensors": b"gigabytes"})
    try:
        for model in (tmp_path, NAME):
            variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache")}
            result = lockstep("generate", "--model", model, "--prompt", "a", **variables)
            assert (result.returncode, 'architecture "t5"' in result.stderr) == (2, True)
        assert hub.downloads() == ["config.json"]
    finally:
        hub.stop()


def test_an_empty_address_is_bad_usage(lockstep):
    result = lockstep("--listen", "", program="lockstep-grammar")
    assert (result.returncode, "--listen: the value is empty" in result.stderr) == (2, True)


def test_too_long_a_prompt_is_bad_input(generate):
    result = generate("--raw", "--prompt", " word" * 600)
    assert result.returncode == 2
    assert re.search("600.*512", result.stderr)


def test_an_unreachable_service_is_a_failure(lockstep, grammar_server):
    with refusing_socket() as held:
        for address in [address_of(held), grammar_server.address]:
            result = lockstep("generate", "--server", address, "--prompt", "Hi")
            assert (result.returncode, result.stdout) == (1, "")
            assert address in result.stderr


@pytest.mark.parametrize("program", ["lockstep", "lockstep-grammar", "lockstep-compute"])
def test_version_and_help(lockstep, program):
    version = lockstep("--version", program=program)
    assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", version.stdout)
    assert "LOCKSTEP_" in lockstep("--help", program=program).stdout


def test_check_gets_its_flags(lockstep):
    schema = {"properties": {"a": {}, "b": {}}, "additionalProperties": False}
    row = {"id": 1, "kind": "json_schema", "grammar": json.dumps(schema)}
    row["accept"] = ['{"b":1,"a":2}']
    literal = ["--literal-schema"]
    for flags, verdict in [
        ([], "complete"),
        (literal, "rejected"),
        ([*literal, "--any-key-order"], "complete"),
    ]:
        result = lockstep("check", "--batch", "-", *flags, stdin=json.dumps(row))
        assert lines_of(result)[0]["verdicts"] == [verdict]
    assert lockstep("check", "--regex", "a+", "-", stdin="aa").returncode == 0
    assert lockstep("check", "--regex", "a+", "-", stdin="ab").returncode == 1


def test_check_lists_what_a_schema_enforces(lockstep):
    schema = {"properties": {"a": {"pattern": "x"}, "b": {"pattern": "y", "format": "regex"}}}
    lines = lockstep(
        "check", "--json-schema", "-", "--lenient", "--literal-schema", stdin=json.dumps(schema)
    ).stdout.splitlines()
    assert lines[:5] == [
        "compiled json_schema",
        "enforced:",
        "  pattern: 2 places",
        "  properties: 1 place",
        "left out, and so not enforced:",
    ]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]
)
def test_a_batch_file_reads_however_it_was_saved(generate, tmp_path, encoding, newline):
    path = tmp_path / "some requests.jsonl"
    path.write_text('{"id": "é", "prompt": "a"}\n\n \t\n{"id": 2 }x\n\n', encoding, newline=newline)
    first, second = lines_of(generate("--batch", path, "--raw", "--choice", "ü"))
    assert (first["id"], first["text"]) == ("é", "ü")
    assert second["error"].startswith("line 4: column 11:")


@pytest.mark.parametrize("text", ['[{"prompt": "a"}]', '{\n  "prompt": "a"\n}\n'])
def test_a_batch_that_is_one_json_value_is_refused_whole(generate, text):
    result = generate("--batch", "-", stdin=text)
    assert (result.returncode, result.stdout) == (2, "")
    assert "one request on each line" in result.stderr


def test_an_empty_batch_warns(generate):
    result = generate("--batch", "-", stdin="\n")
    assert (result.returncode, result.stdout, "no requests" in result.stderr) == (0, "", True)


def test_a_batch_longer_than_the_queue_prints_in_order(generate):
    requests = [{"id": n, "prompt": "1 2 3", "max_tokens": 1 if n else 12} for n in range(40)]
    result = run_batch(generate, requests, "--raw")
    assert result.returncode == 0, result.stdout
    assert [(line["id"], line["max_tokens"]) for line in lines_of(result)] == [
        (request["id"], request["max_tokens"]) for request in requests
    ]


def test_flags_are_the_defaults_of_a_batch(generate):
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    cases = [
        ({"prompt": "Hi", "kind": None, "grammar": None}, "x"),
        ({"prompt": "Hi", "raw": False, "max_tokens": 8.0}, "x"),
        ({"messages": parts}, "x"),
        ({"prompt_token_ids": [1, 2], "stop": "z"}, "x"),
        ({"prompt": "Hi", "kind": "regex", "grammar": "y"}, "y"),
        ({"prompt": "Hi", "kind": "lark", "grammar": 'a: "l"', "start": "a"}, "l"),
        ({"prompt": "Hi", "kind": "choice", "grammar": '["c"]'}, "c"),
        ({"prompt": "Hi", "grammar": ["d"]}, "d"),
        ({"prompt": "Hi:", "grammar": {"const": True}, "max_tokens": 70}, "true"),
    ]
    flags = ["--raw", "--choice", "x", "--max-tokens", 5, "--any-key-order"]
    lines = lines_of(run_batch(generate, [request for request, _ in cases], *flags))
    assert [line.get("text", "").strip() for line in lines] == [text for _, text in cases], lines
    assert [line["max_tokens"] for line in lines[:2]] == [5, 8]
    assert lines[0]["prompt_token_count"] == 1
    assert lines[1]["digest"] == lines[2]["digest"] != lines[0]["digest"]
    assert ["any_key_order" in line["request"] for line in lines] == [False] * 8 + [True]


def test_a_bad_line_prints_its_error_and_the_rest_go_on(generate):
    cases = [
        ({}, "exactly one of prompt"),
        ({"prompt": "a", "messages": []}, "exactly one of prompt"),
        ({"prompt": 5}, "prompt: expected a string, but found 5"),
        ({"prompt": "a", "max_token": 5}, 'unknown field "max_token"'),
        ({"prompt": "a", "max_tokens": 2**40}, "max_tokens: expected a whole number"),
        ({"prompt": "a", "seed": -1}, "seed: expected a whole number"),
        ({"prompt": "a", "temperature": "0.5"}, "temperature: expected a number"),
        ({"prompt": "a", "temperature": -1}, "temperature is -1"),
        ({"prompt": "a", "kind": "regex"}, "kind: there is no grammar"),
        ({"prompt": "a", "grammar": "a"}, "kind: expected json_schema"),
        ({"prompt": "a", "kind": "peg", "grammar": "a"}, 'but found "peg"'),
        ({"prompt": "a", "kind": "regex", "grammar": "("}, "constraint: "),
        ({"prompt": "a", "raw": True, "system": "b"}, "system: a raw prompt"),
        ({"messages": "Hi"}, "messages: expected a list"),
        ({"messages": [{"role": "user"}]}, "messages[0]: the content is missing"),
    ]
    requests = [request | {"id": n} for n, (request, _) in enumerate(cases)]
    result = run_batch(generate, [*requests, [], {"prompt": "a", "raw": True, "max_tokens": 1}])
    *errors, not_an_object, good = lines_of(result)
    for n, (line, (_, text)) in enumerate(zip(errors, cases, strict=True)):
        assert (line.keys(), line["id"]) == ({"id", "error"}, n)
        assert line["error"].startswith(f"line {n + 1}: ")
        assert text in line["error"]
    assert not_an_object == {"id": None, "error": "line 16: expected a JSON object"}
    assert len(good["token_ids"]) == 1
    assert (result.returncode, "16 of 17 lines failed" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("generate --max-token 3", "--max-tokens"),
        ("generate --temprature=1", "--temperature"),
        (
            "generate --schema a.json",
            "--hide-schema or --json-schema or --literal-schema or --max-schema-alternatives",
        ),
        ("genrate", "generate"),
        ("serve --zebra", None),
    ],
)
def test_a_mistyped_word_gets_a_suggestion(lockstep, typed, meant):
    result = lockstep(*typed.split())
    assert result.returncode == 2
    assert f"did you mean {meant}?" in result.stderr if meant else "did you" not in result.stderr


@pytest.mark.parametrize("command", ["generate", "check", "serve", "convert", "verify"])
def test_the_help_has_examples(lockstep, command):
    assert f"lockstep {command} --" in lockstep(command, "--help").stdout.split("Examples:")[1]


@pytest.mark.parametrize("flags", [[], ["--prompt", "-"]])
def test_a_prompt_comes_from_standard_input(lockstep, compute_server, flags):
    flags = ["generate", "--server", compute_server.address, "--json", "--max-tokens", 1, *flags]
    line = lockstep(*flags, stdin="\ufeffTwo\nlines\r\n").stdout
    assert json.loads(line)["request"]["prompt"] == "Two\nlines"
