"""The tokenizer against `tokenizers`, `transformers` and `tiktoken`."""

import base64
import gzip
import io
import json
import random
import unicodedata
from pathlib import Path

import pytest
import sentencepiece
import tiktoken
from huggingface_hub import snapshot_download
from support import tokenizer_families as families
from support.gguf_files import GgufModel, tokenizer_metadata
from support.json_lines import Driver, DriverError
from support.tokenizer_families import FAMILIES, byte_level, in_turn, metaspace, split
from tokenizers import Tokenizer
from transformers import AutoTokenizer, TokenizersBackend

TEXT, SPECIAL, END = range(3)
NAMES = families.CONTROL_NAMES + families.PLAIN_NAMES
TEXTS = ["<0x41>", *families.FRAGMENTS, *families.random_texts(seed=1, count=700, names=NAMES)]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def cut_by(*steps):
    return {"pre_tokenizer": in_turn(*steps, byte_level())}


VARIANTS = {
    **FAMILIES,
    **{
        f"metaspace-{scheme}-{cut}": {
            "pre_tokenizer": metaspace(scheme, cut),
            "byte_fallback": True,
        }
        for scheme in ["always", "first", "never"]
        for cut in [False, True]
    },
    **{
        f"split-{behavior}-{invert}": cut_by(split(r"[\s.]|\d+", behavior, invert))
        for behavior in BEHAVIORS
        for invert in [False, True]
    },
    **{
        f"{family}-{flag}": {**FAMILIES[family], flag: True}
        for family in ["qwen", "llama2", "mistral"]
        for flag in ["lstrip", "rstrip", "single_word", "normalized"]
    },
    **{form: {**cut_by(), "normalizer": {"type": form}} for form in ["NFD", "NFKC", "NFKD"]},
    "digit-runs": cut_by({"type": "Digits", "individual_digits": False}),
    "punctuation": cut_by({"type": "Punctuation", "behavior": "Contiguous"}),
    "line-ends": cut_by(split(r"^\S|[^\S\n]+$")),
    "prefix-space": {"pre_tokenizer": byte_level(use_regex=True, add_prefix_space=True)},
}


@pytest.fixture(scope="module")
def ours(build):
    with Driver(build / "test-bin" / "tokenizer_driver") as driver:
        yield driver


@pytest.fixture(scope="module")
def gpt2():
    files = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    return Path(snapshot_download("openai-community/gpt2", allow_patterns=files))


def save(folder, tokenizer, **files):
    for name, content in {"tokenizer": tokenizer, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def load(ours, path):
    """Each token's kind and bytes."""
    return [(kind, bytes.fromhex(digits)) for kind, digits in ours(load=path)["tokens"]]


def names_of(tokens, wanted_kind):
    return {name.decode() for kind, name in tokens if kind == wanted_kind}


def assert_same_ids(ours, encode, texts=TEXTS, **options):
    for text in texts:
        assert ours(text=text, **options)["ids"] == encode(text), ascii(text[:200])


@pytest.mark.parametrize("variant", VARIANTS)
def test_ids_equal_those_of_tokenizers(ours, tmp_path, variant):
    ours(load=save(tmp_path, families.tokenizer_json(**VARIANTS[variant])))
    theirs = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert_same_ids(ours, lambda text: theirs.encode(text).ids)
    theirs.encode_special_tokens = True
    plain = lambda text: theirs.encode(text, add_special_tokens=False).ids  # noqa: E731
    assert_same_ids(ours, plain, TEXTS[-200:], bos=False, control=False)


@pytest.mark.parametrize(
    ("family", "pre"),
    [
        ("llama3", "llama-bpe"),
        ("qwen", "qwen2"),
        ("gpt-oss", "gpt-4o"),
        ("tekken", "tekken"),
        ("smol", "smollm"),
        ("gpt2", "gpt-2"),
    ],
)
def test_a_tokenizer_from_gguf_gives_the_ids_of_its_original(ours, request, tmp_path, family, pre):
    if family in FAMILIES:
        original = families.tokenizer_json(**FAMILIES[family])
    else:
        original = json.loads((request.getfixturevalue(family) / "tokenizer.json").read_text())
    ids = {token["content"]: token["id"] for token in original["added_tokens"]}
    metadata = tokenizer_metadata(original, pre, bos_token_id=ids.get("<s>", 0))
    tokens = load(ours, GgufModel("llama", {}, metadata).write(tmp_path / "model.gguf"))
    theirs = Tokenizer.from_str(json.dumps(original))
    assert_same_ids(ours, lambda text: theirs.encode(text).ids)
    assert names_of(tokens, END) == {"<|im_end|>", "<|endoftext|>"} & ids.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma-4", "qwen35", "phi-3", "refact"])
def test_a_published_gguf_vocabulary_gives_the_ids_that_llama_cpp_expects(ours, llama_cpp, name):
    path = llama_cpp.source / f"models/ggml-vocab-{name}.gguf"
    tokens = load(ours, path)
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    added_count = len(ours(text="")["ids"])
    lines = Path(f"{path}.out").read_text().splitlines()
    assert len(lines) > 40
    for text, line in zip(texts[: len(lines)], lines, strict=True):
        if name == "qwen35" and not unicodedata.is_normalized("NFC", text):
            continue  # Qwen's own tokenizer normalizes, and llama.cpp does not.
        assert ours(text=text)["ids"][added_count:] == list(map(int, line.split())), text
    if name == "gemma-4":
        assert names_of(tokens, END) == {"<eos>", "<turn|>", "<|tool_response>"}
        assert names_of(tokens, SPECIAL) >= {'<|"|>', "<|tool_call>", "<|channel>"}


def test_a_tokenizer_with_scores_gives_the_ids_of_sentencepiece(ours, tmp_path):
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(Path(__file__).read_text().splitlines()),
        model_writer=trained,
        model_type="bpe",
        vocab_size=900,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    theirs = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    ids = range(len(theirs))
    settings = {
        "model": "llama",
        "tokens": [theirs.id_to_piece(i) for i in ids],
        "scores": [theirs.get_score(i) for i in ids],
        "token_type": [
            1 + theirs.is_unknown(i) + 2 * theirs.is_control(i) + 5 * theirs.is_byte(i) for i in ids
        ],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    metadata = {f"tokenizer.ggml.{key}": value for key, value in settings.items()}
    tokens = load(ours, GgufModel("llama", {}, metadata).write(tmp_path / "model.gguf"))
    assert names_of(tokens, END) == {"</s>"}
    texts = [*Path(families.__file__).read_text().splitlines(), *families.random_texts(2, 300)]
    assert_same_ids(ours, lambda text: [1, *theirs.encode(text)], texts, control=False)
    assert ours(text="</s>a")["ids"] == [1, 2, *theirs.encode("a")]


# For SmolLM2, AutoTokenizer drops the file's Digits step; TokenizersBackend keeps it.
@pytest.mark.parametrize(
    ("model", "reader"), [("smol", TokenizersBackend), ("gpt2", AutoTokenizer)]
)
def test_published_tokenizers_equal_transformers(ours, request, model, reader):
    folder = request.getfixturevalue(model)
    tokens = load(ours, folder)
    theirs = reader.from_pretrained(folder)
    assert_same_ids(ours, theirs.encode, [*TEXTS, "a<|endoftext|>b", Path(__file__).read_text()])
    assert names_of(tokens, END) == {theirs.eos_token}
    decoded = theirs.backend_tokenizer.decode_batch([[i] for i in range(len(theirs))], False)
    assert [name.decode(errors="replace") for _, name in tokens] == decoded


@pytest.mark.parametrize(
    ("family", "model_type", "config"),
    [
        ("llama2", "llama", {"tokenizer_class": "LlamaTokenizer"}),
        ("llama2", "llama", {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}),
        ("llama2", "llama", {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}),
        ("llama2", "mistral", {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
        ("mistral", "mistral", {"tokenizer_class": "LlamaTokenizer", "add_bos_token": False}),
        ("llama3", "llama", {"tokenizer_class": "LlamaTokenizerFast"}),
        ("llama3", "llama", {"tokenizer_class": "PreTrainedTokenizerFast", "add_eos_token": True}),
        ("qwen", "qwen3", {"tokenizer_class": "Qwen2Tokenizer", "add_bos_token": True}),
    ],
)
def test_configuration_is_read_as_transformers_reads_it(ours, tmp_path, family, model_type, config):
    tokenizer = families.tokenizer_json(**FAMILIES[family])
    last_id = tokenizer["added_tokens"][-1]["id"]
    added = {token["id"]: dict(token) for token in tokenizer["added_tokens"]}
    added[last_id + 1] = {"content": "<late>", "special": True, "normalized": False}
    for token in added.values():
        token.pop("id", None)
    config = {"bos_token": "<s>", "eos_token": "</s>", "added_tokens_decoder": added, **config}
    save(tmp_path, tokenizer, tokenizer_config=config, config={"model_type": model_type})
    ours(load=tmp_path)
    assert_same_ids(ours, AutoTokenizer.from_pretrained(tmp_path).encode, [*TEXTS, "a<late> b"])


def test_o200k_equals_tiktoken(ours, tmp_path, shared_data):
    lines = gzip.decompress((shared_data / "o200k_base.tiktoken.gz").read_bytes())
    (tmp_path / "o200k.tiktoken").write_bytes(lines.replace(b"\n", b"\r\n"))
    ranks = {base64.b64decode(a): int(b) for a, b in map(bytes.split, lines.splitlines())}
    tokens = load(ours, tmp_path / "o200k.tiktoken")
    assert tokens[:-1] == [(TEXT, piece) for piece in ranks]
    assert tokens[-1][0] == END
    theirs = tiktoken.Encoding(
        "o200k", pat_str=families.O200K_WORDS, mergeable_ranks=ranks, special_tokens={}
    )
    assert_same_ids(ours, theirs.encode, [*TEXTS, "a" * 5000, " " * 5000])


@pytest.mark.parametrize("family", ["qwen", "gpt-oss", "llama2"])
def test_long_runs_are_encoded(ours, tmp_path, family):
    ours(load=save(tmp_path, families.tokenizer_json(**FAMILIES[family])))
    theirs = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    units = ["a", "A", " ", " \n", "1", "<", "😀", "\u0307\u0323"]
    runs = [unit * (30_000 // len(unit.encode())) + "x" for unit in units]
    assert_same_ids(ours, lambda text: theirs.encode(text).ids, runs)
    # Quadratic work on these would outlast any patience.
    for unit in [" ", "A", "\u0307\u0323"]:
        text = unit * (1_000_000 // len(unit.encode())) + "x"
        decoded = theirs.decode(ours(text=text, bos=False)["ids"])
        assert sorted(decoded.strip(" ")) == sorted(text.strip(" "))
        assert len(decoded) >= len(text)


@pytest.mark.parametrize("variant", [*FAMILIES, "prefix-space", "split-Removed-False"])
def test_verbatim_tokens_spell_the_bytes_exactly(ours, tmp_path, variant):
    tokens = load(ours, save(tmp_path, families.tokenizer_json(**VARIANTS[variant])))
    chance = random.Random(2)
    for text in TEXTS[::2]:
        whole = text.encode()
        for data in [whole, whole[1:-1] + chance.randbytes(2) + whole]:
            ids = ours(verbatim=list(data))["ids"]
            assert b"".join(tokens[i][1] for i in ids) == data
            assert all(tokens[i][0] == TEXT for i in ids)


def test_verbatim_tokens_are_the_usual_ones_or_name_the_missing_byte(ours, smol):
    ours(load=smol)
    text = '{"name": "Zoë", "age": 41}'
    assert ours(verbatim=list(text.encode())) == ours(text=text)
    with pytest.raises(DriverError, match="cannot spell byte 2 of the text, 0x04"):
        ours(verbatim=list(b"ab\x04"))


def test_end_tokens_are_the_union_of_all_files(ours, tmp_path):
    tokenizer = families.tokenizer_json(**FAMILIES["qwen"])
    ids = tokenizer["model"]["vocab"]
    alone = load(ours, save(tmp_path, tokenizer) / "tokenizer.json")
    assert [i for i, (kind, _) in enumerate(alone) if kind == END] == [len(alone) - 1]
    assert names_of(alone, SPECIAL) == set(families.CONTROL_NAMES)
    assert (TEXT, b"<think>") in alone
    save(
        tmp_path,
        tokenizer,
        tokenizer_config={"eos_token": "</s>"},
        special_tokens_map={"eos_token": {"content": "<|im_end|>"}},
        config={"eos_token_id": ids["<s>"]},
        generation_config={"eos_token_id": [ids["<unk>"], 999_999]},
    )
    tokens = load(ours, tmp_path / "tokenizer.json")
    assert names_of(tokens, END) == {"</s>", "<|im_end|>", "<s>", "<unk>"}
    assert len(tokens) == len(alone) - 1


def test_text_never_merges_into_a_control_token(ours, tmp_path):
    tokenizer = families.tokenizer_json(**cut_by(), ignore_merges=True)
    vocab = tokenizer["model"]["vocab"]
    vocab["<s"] = vocab.get("<s", 9000)
    tokenizer["model"]["merges"][:0] = [["<", "s"], ["<s", ">"]]
    ours(load=save(tmp_path, tokenizer))
    assert ours(text="<s>", control=False)["ids"] == [vocab["<s"], vocab[">"]]


def test_the_hash_follows_the_content_and_not_the_layout(ours, tmp_path):
    tokenizer = families.tokenizer_json(**FAMILIES["qwen"])
    first = ours(load=save(tmp_path, tokenizer))["hash"]
    merges = tokenizer["model"]["merges"] = [
        " ".join(pair) for pair in tokenizer["model"]["merges"]
    ]
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer, indent=2), "utf-8-sig")
    assert ours(load=tmp_path)["hash"] == first
    assert ours(load=save(tmp_path, {**tokenizer, "normalizer": None}))["hash"] != first
    merges.reverse()
    assert ours(load=save(tmp_path, tokenizer))["hash"] != first


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": {"type": "Unigram"}}, 'the model "Unigram" is not supported'),
        ({"model": None}, 'expected a BPE "model"'),
        ({"model": {"vocab": {}, "merges": [], "dropout": 0.1}}, "the dropout 0.1"),
        ({"model": {"vocab": {"a": -1}, "merges": []}}, 'the token "a" has the id -1'),
        ({"model": {"vocab": {"a": 0, "b": 0}, "merges": []}}, "the id 0 is used twice"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a b"]}}, 'the merge "a b" needs a token'),
        ({"added_tokens": [{"content": "x", "id": 2**40}]}, 'the token "x" has the id'),
        ({"normalizer": {"type": "Lowercase"}}, 'the normalizer "Lowercase"'),
        ({"pre_tokenizer": {"type": "Whitespace"}}, 'the pre-tokenizer "Whitespace"'),
        ({"pre_tokenizer": in_turn(byte_level(), split("a"))}, '"Split" .* after ByteLevel'),
        ({"pre_tokenizer": split("(a")}, "the pattern .*missing closing parenthesis"),
        ({"pre_tokenizer": split("[a[b]]")}, r"`\[b` is not supported"),
        ({"post_processor": {"type": "BertProcessing"}}, 'the post-processor "BertProcessing"'),
        ({"decoder": {"type": "WordPiece"}}, 'the decoder "WordPiece"'),
    ],
)
def test_what_is_not_supported_is_refused_by_name(ours, tmp_path, change, message):
    save(tmp_path, families.tokenizer_json(**FAMILIES["qwen"]) | change)
    with pytest.raises(DriverError, match=f"INVALID_ARGUMENT: .*tokenizer.json: .*{message}"):
        ours(load=tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", '{"model": {', "line 1, column 12"),
        ("a.tiktoken", "YQ== 0\n!! 1\n", "line 2: expected a token in base64"),
        ("a.tiktoken", "YQ== 0\nYg== 0\n", "line 2: the id 0 is used twice"),
        ("a.tiktoken", "", "no tokens"),
        ("a.tiktoken.gz", "", "gunzip"),
    ],
)
def test_a_broken_file_names_its_fault(ours, tmp_path, name, content, message):
    with pytest.raises(DriverError, match=r"there is no tokenizer\.json"):
        ours(load=tmp_path)
    (tmp_path / name).write_text(content)
    with pytest.raises(DriverError, match=f"{name}: .*{message}"):
        ours(load=tmp_path / name)
