"""The service and the library behind transformers and llama-cpp-python."""

import gc
import json
import random
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
import regex
import torch
import transformers
from end_to_end.api import PERSON
from end_to_end.processes import wait_until
from lockstep_client import InvalidRequestError, UnavailableError
from lockstep_client.matcher import GrammarClient
from lockstep_client.processors import TransformersProcessor
from lockstep_client.vocabulary import Vocabulary
from support import tokenizer_families as families
from support.gguf_files import write_gguf

OPEN = {"type": "object", "properties": {"story": {"type": "string"}}, "required": ["story"]}
TOKENS = [
    b"<end>",
    b"<pad>",
    b"",
    *(bytes([byte]) for byte in range(32, 127)),
    b"ab",
    b"ba",
    b"abc",
]
SMALL = Vocabulary(TOKENS, end_ids=[0], control_ids=[1])


@pytest.fixture(params=["service", "library"])
def connect(request, grammar_server):
    if request.param == "library":
        return GrammarClient.in_process
    return lambda vocabulary: GrammarClient(vocabulary, grammar_server.address)


def test_a_matcher_agrees_with_a_regex_through_random_moves_and_a_restart(start_grammar):
    pattern = "(ab|b)+c?[^a]{0,3}"
    seeded = random.Random(3)

    def may_follow(ids, token):
        text = b"".join(TOKENS[each] for each in ids).decode()
        if 0 in ids or token < 3:
            return 0 not in ids and token == 0 and bool(regex.fullmatch(pattern, text))
        return bool(regex.fullmatch(pattern, text + TOKENS[token].decode(), partial=True))

    def wander(client, matchers):
        bitmask = torch.full((2, 6), -1, dtype=torch.int32)
        for _ in range(150):
            matcher = seeded.choice(matchers)
            ids = matcher.tokens
            matcher.fill_bitmask(bitmask, 1)
            allowed = [t for t in range(6 * 32) if bitmask[1, t // 32].item() >> t % 32 & 1]
            assert allowed == [t for t in range(len(TOKENS)) if may_follow(ids, t)]
            assert (matcher.is_sentence and not matcher.is_finished) == (0 in allowed)
            assert not matcher.accept([*allowed[-1:], 1])
            assert matcher.check([*allowed[-1:], 1, 3]) == len(allowed[-1:])
            if not allowed or seeded.random() < 0.2:
                matcher.roll_back(seeded.randint(0, len(ids)))
            elif seeded.random() < 0.1:
                matchers.append(matcher.fork())
            else:
                assert matcher.accept([seeded.choice(allowed)])
        assert client.allocate_bitmask(3).shape == (3, 4)

    local = GrammarClient.in_process(SMALL)
    wander(local, [local.matcher(regex=pattern)])
    with start_grammar() as first, GrammarClient(SMALL, first.address) as client:
        with pytest.raises(InvalidRequestError, match="column"):
            client.matcher(regex="(")
        matchers = [client.matcher(regex=pattern)]
        wander(client, matchers)
        first.kill()
        with start_grammar(listen=first.address) as second:
            wander(client, matchers)
            del matchers[1:]
            gc.collect()
            matchers[0].close()
            assert second.metrics()["grammar_open_sessions"] == 0
        with pytest.raises(UnavailableError):
            GrammarClient(SMALL, first.address, timeout_seconds=0.3).matcher(regex="a")


@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_vocabulary_spells_what_its_tokenizer_cuts(family, tmp_path):
    (tmp_path / "tokenizer.json").write_text(
        json.dumps(families.tokenizer_json(**families.FAMILIES[family]))
    )
    tokenizer = transformers.TokenizersBackend.from_pretrained(tmp_path)
    text = '{"a": "é 🚢\\n"}\n'
    tokens = Vocabulary.from_transformers(tokenizer).tokens
    spelled = b"".join(tokens[each] for each in tokenizer.encode(text, add_special_tokens=False))
    assert spelled.decode().removeprefix(" ") == text


@pytest.mark.parametrize("name", ["gpt2", "SmolLM2"])
def test_transformers_writes_valid_json_in_a_sampled_batch_and_with_beams(
    name, smol, start_grammar
):
    source = smol if name == "SmolLM2" else "openai-community/gpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    inputs = tokenizer(
        ["JSON:", "A person, in JSON:", "Here is a much longer prompt about a person:"],
        padding=True,
        return_tensors="pt",
    )
    torch.manual_seed(0)
    reasons = set()
    with (
        start_grammar() as server,
        GrammarClient(Vocabulary.from_transformers(tokenizer), server.address) as client,
    ):
        for schema, budget in [(PERSON, 100), (OPEN, 30)]:
            with TransformersProcessor(
                client, budget, forced_end=True, schema=schema, max_whitespace_bytes=2
            ) as processor:
                for way in [{"do_sample": True, "num_return_sequences": 2}, {"num_beams": 2}]:
                    rows = model.generate(
                        **inputs, **way, logits_processor=[processor], max_new_tokens=budget
                    )
                    for text in tokenizer.batch_decode(
                        rows[:, inputs.input_ids.shape[1] :], skip_special_tokens=True
                    ):
                        jsonschema.validate(json.loads(text), schema)
                    reasons.update(processor.finish_reasons(rows))
        wait_until(lambda: server.metrics()["grammar_open_sessions"] == 0)
    assert reasons == {"stop", "forced_end"}


def test_a_small_budget_leaves_the_choice_to_the_model(connect):
    with connect(SMALL) as client:
        processor = TransformersProcessor(client, 4, forced_end=True, choice=["a", "b"])
        scores = processor(torch.tensor([[5]]), torch.zeros(1, len(TOKENS)))
    assert [TOKENS[token] for token in scores[0].isfinite().nonzero()] == [b"a", b"b"]


def write_row(processor, budget, favourite):
    """Decodes one row as transformers would, for a model that prefers one token."""
    row = [5]
    while len(row) <= budget and row[-1] != 0:
        scores = torch.zeros(1, len(TOKENS))
        scores[0, TOKENS.index(favourite)] = 1
        row.append(int(processor(torch.tensor([row]), scores).argmax()))
    [reason] = processor.finish_reasons(torch.tensor([row]))
    return b"".join(TOKENS[token] for token in row[1:]).decode(), reason


@pytest.mark.parametrize(
    ("pattern", "forced_end", "expected"),
    [
        ("x+y", False, ("xxx", "length")),
        ("x+", False, ("xxx", "length")),
        ("x{3}", False, ("xxx", "stop")),
        ("x", False, ("x<end>", "stop")),
        ("x+y", True, ("xxy", "forced_end")),
        ("x+", True, ("xx<end>", "forced_end")),
        ("x{2}", True, ("xx<end>", "stop")),
    ],
)
def test_an_ending_is_forced_only_on_request_and_a_final_text_needs_no_end_token(
    pattern, forced_end, expected, connect
):
    with connect(SMALL) as client:
        processor = TransformersProcessor(client, 3, forced_end=forced_end, regex=pattern)
        assert write_row(processor, 3, b"x") == expected
        with pytest.raises(InvalidRequestError, match="max_new_tokens"):
            TransformersProcessor(client, forced_end=True, regex=pattern)


def test_a_matcher_reads_a_schema_literally_on_request(connect):
    tokens = [TOKENS.index(bytes([byte])) for byte in b'{"story":"","more":1}']
    with connect(SMALL) as client:
        assert not client.matcher(schema=OPEN).accept(tokens)
        assert client.matcher(schema=OPEN, literal_schema=True).accept(tokens)


@pytest.mark.parametrize(
    ("decoder", "strips"),
    [
        ([], False),
        ([{"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}], True),
        ([{"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 2, "stop": 0}], False),
    ],
)
def test_an_output_may_begin_with_a_space_that_the_decoder_strips(
    decoder, strips, connect, tmp_path
):
    content = families.tokenizer_json(**families.FAMILIES["mistral"])
    content["decoder"]["decoders"] += decoder
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    tokenizer = transformers.TokenizersBackend.from_pretrained(tmp_path, eos_token="</s>")
    vocabulary = Vocabulary.from_transformers(tokenizer)
    assert vocabulary.strips_leading_space == strips
    spaced = tokenizer.encode("world", add_special_tokens=False)
    with connect(vocabulary) as client:
        assert not client.matcher(choice=["world"]).accept(spaced)
        assert client.matcher(choice=["world"], strips_leading_space=True).fork().accept(spaced)
        for option, expected in [(None, strips), (False, False)]:
            processor = TransformersProcessor(client, strips_leading_space=option, choice=["world"])
            scores = processor(torch.tensor([[5]]), torch.zeros(1, len(vocabulary.tokens)))
            assert bool(scores[0, spaced[0]].isfinite()) == expected
    assert (tokenizer.decode(spaced) == "world") == bool(decoder)


# In a process of its own, since it and PyTorch each bring their own OpenMP.
LLAMA_CPP = """
import json, sys
from llama_cpp import Llama, LogitsProcessorList
from lockstep_client.matcher import GrammarClient
from lockstep_client.processors import LlamaCppProcessor
from lockstep_client.vocabulary import Vocabulary

llama = Llama(sys.argv[1], verbose=False)
client = GrammarClient(Vocabulary.from_llama_cpp(llama), sys.argv[2])
processor = LlamaCppProcessor(client, 60, forced_end=True, schema=sys.argv[3])
apart = [llama.tokenize(text, add_bos=False)[0] for text in (b"{", b'"')]
for seed in range(6):
    seen = []

    def start_apart(ids, scores):
        seen.append(int(ids[-1]))
        if seed % 2 and len(seen) <= 2:
            scores[apart[len(seen) - 1]] += 1000
        return scores

    processors = LogitsProcessorList([start_apart, processor])
    options = {"max_tokens": 60, "temperature": 1, "seed": seed, "logits_processor": processors}
    reply = llama("A person, in JSON:", **options)
    print(json.dumps([reply["choices"][0]["text"], seen[1:3] == apart]))
    assert processor.finish_reason(reply) == ("forced_end" if processor.was_forced else "stop")

for pattern, reason in [("[0-9]{3}", "stop"), ("[0-9]{4}", "length"), ("[0-9]{2}", "stop")]:
    processor = LlamaCppProcessor(client, regex=pattern)
    reply = llama("Digits:", max_tokens=3, logits_processor=LogitsProcessorList([processor]))
    assert processor.finish_reason(reply) == reason, reply
"""


@pytest.mark.slow
def test_llama_cpp_python_writes_valid_json_also_after_a_brace_and_a_quote(
    smol, grammar_server, tmp_path
):
    write_gguf(smol, tmp_path / "smol.gguf")
    command = [
        sys.executable,
        "-c",
        LLAMA_CPP,
        tmp_path / "smol.gguf",
        grammar_server.address,
        json.dumps(PERSON),
    ]
    lines = subprocess.check_output(
        command, text=True, cwd=sys.modules["lockstep_client"].__path__[0] + "/.."
    )
    texts, began_apart = zip(*map(json.loads, lines.splitlines()), strict=True)
    for text in texts:
        jsonschema.validate(json.loads(text), PERSON)
    assert np.array(began_apart)[1::2].tolist() == [True] * 3
