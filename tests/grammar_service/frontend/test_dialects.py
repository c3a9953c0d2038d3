"""Lark as llguidance reads it, with llguidance as the oracle, and GBNF as XGrammar prints it."""

import json
import random
from pathlib import Path

import llguidance
import pytest
from support.json_lines import DriverError
from tokenizers import Tokenizer

# Model-written and model-labelled.
REPORTED = [json.loads(line) for line in Path(__file__).with_name("reported-dialects.jsonl").open()]


class Tokens:
    """A vocabulary for llguidance: each byte, the end, and some longer tokens."""

    eos_token_id = 256
    bos_token_id = None
    special_token_ids = (256,)

    def __init__(self, pieces=()):
        self.tokens = [*(bytes([byte]) for byte in range(256)), b"<end>", *map(str.encode, pieces)]

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


BYTES = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Tokens()))


def oracle(grammar):
    matcher = llguidance.LLMatcher(BYTES, grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher


def oracle_accepts(start, text):
    matcher = start.deep_copy()
    return all(map(matcher.consume_token, text.encode())) and matcher.is_accepting()


def oracle_walk(start, seeded, favourites):
    """A text that llguidance allows, or None if the walk did not end in time."""
    matcher, text = start.deep_copy(), b""
    for _ in range(60):
        allowed = [token for token, bias in enumerate(matcher.compute_logit_bias()[:256]) if bias]
        if matcher.is_accepting() and (not allowed or seeded.random() < 0.15):
            return text.decode()
        if not allowed:
            return None
        token = seeded.choice([each for each in allowed if each in favourites.encode()] or allowed)
        matcher.consume_token(token)
        text += bytes([token])
    return None


@pytest.mark.parametrize("row", REPORTED, ids=lambda row: row["id"])
def test_a_reported_grammar_has_the_right_texts(engine, row):
    engine.compile(row["kind"], row["grammar"])
    assert engine.sentences(row["accept"] + row["reject"]) == set(row["accept"])


PATCH = r"""
start: "*** Begin\n" hunk+ "*** End" LF?
hunk: "*** Add: " name LF add+ | "*** Edit: " name LF (context | line)+
name: /(.+)/
add: "+" /(.*)/ LF -> added
context: ("@@" | "@@ " /(.+)/) LF
line: ("+" | "-" | " ") /(.*)/ LF
%import common.LF
"""
# Each grammar, with the characters that its walks prefer.
GRAMMARS = {
    "a patch": (PATCH, "*+@\n aAE"),
    "empty terminals": ('start: A B ";" A+\nA: /a*/\nB: "b"? ("" | "c")', "abc;"),
    "counts": ('start: "a"{,2} x-y{2,} C{3} "d"{1,2}\nx-y: "b" | "B"\nC: "c"{1} "e"{,1}', "abcde"),
    "and, not": (
        'start: A "," B\nA: /[ab]{0,4}/ & ~/.*bb.*/ & ~"a" | "c"\nB: ~"x"+ & /[xy]+/',
        "abcxy,",
    ),
    "no blank line": ('start: T "."\nT: /[a \\n]*/ & ~/(?s:.*)\\n\\n(?s:.*)/', "a\n."),
    "lazy calls": (
        'start: (f | g)* TEXT\nTEXT: /[<fg=1>]*/\nhead[lazy]: TEXT "<f"\nf: head "=" /1+/ ">"\n'
        'other[lazy]: TEXT "<f"\ng: other "g>"',
        "<fg=1>",
    ),
    "two lazy rules": (
        'start: (f "1" | g "2")+ "."\nf[lazy]: /[a-c12]*/ "ab"\ng[lazy]: /[a-c12]*/ "c"',
        "abc12.",
    ),
    "suffixes": (
        'start: a b "!"\na[suffix="aab", capture]: /[ab]*/\nb[suffix=END]: /[a-c]+/\nEND: /c+b/',
        "abc!",
    ),
    "a stop": ('start: line "\\n" "x"\nline[stop="\\n", stop_capture="s"]: /[a\\n]*/', "a\nx"),
    "a token limit": ('start: word word? "!"\nword[max_tokens=3]: /[ab]+/', "ab!"),
    "words": (
        'start: "<" Q ">"\nQ: %regex {"substring_words": "a tide, a_b  é turns. a tide ebbs"}',
        "a t",
    ),
    "characters": ('start: %regex {"substring_chars": "abéab|(a"} ";"', "ab|"),
    "chunks": ('start: Q "!"\nQ: %regex {"substring_chunks": ["ab", "a", "", "bc"]}', "abc"),
    "no keywords": ('%llguidance {}\nstart: "a" "1" | /[ab]+/ "2"', "ab12"),
    "ignored text": ('%llguidance {"no_forcing": true}\nstart: "a" "b"+ "c"\n%ignore " "', "abc "),
    "a first skip": (
        '%llguidance {"allow_initial_skip": true}\nstart: "a" "b"\n%ignore " "',
        "ab ",
    ),
    "one skip": ('%llguidance {"ignore_once": true}\nstart: "a" "b"\n%ignore / {1,2}/', "ab "),
    "nested": (
        'start: "(" %lark {\n start: A "b"\n A: "a"+\n %ignore " "\n} ")" A\nA: "x"',
        "ab x",
    ),
    "Rust's syntax": (r'start: /^\x2e\x{41}[a-d&&[^b]]$/ "\b\/\ud83d\ude00"', "abcx."),
}


@pytest.mark.parametrize("name", GRAMMARS)
def test_walks_of_each_engine_pass_in_the_other(engine, name):
    grammar, favourites = GRAMMARS[name]
    theirs = oracle(grammar)
    engine.compile("lark", grammar)
    # The checked walks parse a text again without its tokens, which a token limit counts.
    if "max_tokens" in grammar:
        asked = (engine.ask(generate=n % 9, seed=n, favourites=list(favourites)) for n in range(40))
        texts = [bytes(answer["text"]).decode() for answer in asked]
    else:
        texts = engine.walks(25, 1, favourites)
    assert [text for text in texts if not oracle_accepts(theirs, text)] == []
    seeded = random.Random(2)
    walked = {oracle_walk(theirs, seeded, favourites) for _ in range(150)} - {None}
    assert walked
    assert engine.sentences(list(walked)) == walked


def random_terminal(seeded, depth=0):
    if depth == 2 or seeded.random() < 0.3:
        return seeded.choice(['"a"', '"b"', '"ab"', '""', "/[ab]/", "/a*/", "/[bc]+/", "/.?/"])
    form = seeded.choice(
        ["({} {})", "({} | {})", "({} & {})", "({} & ~{})", "({})*", "({}){{1,2}}"]
    )
    return form.format(random_terminal(seeded, depth + 1), random_terminal(seeded, depth + 1))


def test_random_grammars_have_no_dead_end_and_take_llguidances_texts(engine):
    engine.use_pieces("abc,", 2)
    for seed in range(150):
        seeded = random.Random(seed)
        options = seeded.choices(["capture", "capture", "lazy", 'suffix="c"'], k=2)
        start = seeded.choice(['x "," y', "x y", '(x | y "c") ","', '(x ",")* y', "x{1,2} y?"])
        rules = [
            f"{name}[{option}]: {name.upper()}\n{name.upper()}: {random_terminal(seeded)}"
            for name, option in zip("xy", options, strict=True)
        ]
        grammar = "\n".join([f"%llguidance {{}}\nstart: {start}", *rules])
        report = engine.try_compile("lark", grammar)
        if "unsatisfiable" in report or "can spell no text" in report:
            continue
        assert isinstance(report, dict), grammar
        print(grammar)  # A walk's error does not show it.
        assert len(engine.walks(3, seed, [])) == 3
        theirs = oracle(grammar)
        accepted = {text for text in engine.all_texts("abc,", 4) if oracle_accepts(theirs, text)}
        assert engine.sentences(list(accepted)) == accepted, grammar


def verdicts(lockstep, tmp_path, grammar, texts, *flags, kind="lark"):
    """They come token by token."""
    (tmp_path / "rows").write_text(json.dumps({"kind": kind, "grammar": grammar, "accept": texts}))
    row = json.loads(lockstep("check", "--batch", tmp_path / "rows", *flags).stdout)
    return row.get("error") or row["verdicts"]


def test_max_tokens_counts_the_tokens_of_the_vocabulary(lockstep, tmp_path, smol):
    grammar = 'start: text "!"\ntext[max_tokens=3]: /[a-z ]+/'
    texts = ["the sea is!", "the sea is salt!", "the!"]
    said = verdicts(lockstep, tmp_path, grammar, texts, "--vocabulary", smol)
    assert said == ["complete", "rejected", "complete"]


def test_a_terminal_that_cannot_end_at_its_limit_takes_its_shortest_ending(lockstep, tmp_path):
    grammar = 'start: text "!"\ntext[max_tokens=3, suffix="</a>"]: /.*/'
    texts = ["abc</a>!", "ab</a>!", "aé</a>!", "abcd", "abc!", "ab<x"]
    assert verdicts(lockstep, tmp_path, grammar, texts) == ["complete"] * 3 + ["rejected"] * 3


@pytest.mark.parametrize(
    ("kind", "grammar"),
    [
        ("gbnf", 'root ::= <think> !</think>* </think> "yes"'),
        ("lark", 'start: <think> /(.|\\n)*/ </think> "yes"'),
    ],
)
def test_an_added_token_ends_the_free_text_before_its_name(lockstep, tmp_path, smol, kind, grammar):
    tokenizer = Tokenizer.from_file(str(smol / "tokenizer.json"))
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    texts = ["<think>Hm <think></think>yes", "<think>Hm</think>no", "<think>Hm", "Hm"]
    flags = ["--vocabulary", tmp_path / "tokenizer.json"]
    said = verdicts(lockstep, tmp_path, grammar, texts, *flags, kind=kind)
    assert said == ["complete", "rejected", "prefix", "rejected"]


def test_substrings_of_a_long_text_compile(engine):
    seeded = random.Random(3)
    words = [f"w{seeded.randrange(500)}" for _ in range(1500)]
    spec = json.dumps({"substring_words": " ".join(words)})
    engine.compile("lark", f'start: "<" Q ">"\nQ: %regex {spec}')
    quote = " ".join(words[700:760])
    assert engine.sentences([f"<{quote}>", f"<{quote} w500>"]) == {f"<{quote}>"}


@pytest.mark.parametrize("embedding", ["json_string", "tagged"])
def test_a_quoted_grammar_has_its_own_texts_in_the_notation_around_it(engine, embedding):
    inner = 'start: (/[^x]{1,2}/ | "x" T)+ "x."\nT: /[ "\\\\]*/ & ~/.*""/\n%ignore "\\t"'
    is_json = embedding == "json_string"
    end = '"' if is_json else "\n</parameter>"
    engine.use_tokens([*(bytes([byte]) for byte in range(256)), b"\n</parameter>"])
    engine.compile("lark", f'start: "\\"" %lark[{embedding}] {json.dumps(inner)} {json.dumps(end)}')
    texts = engine.walks(40, 4, ['"', "\\", "n", "\n", "x", "u", "0", "\n</parameter>"])
    assert all(text.count(end) == 1 for text in texts if not is_json)
    values = [json.loads(text) if is_json else text[1 : -len(end)] for text in texts]
    assert any("\n" in value and '"' in value for value in values)
    engine.compile("lark", inner)
    assert engine.sentences(values) == set(values)


@pytest.mark.parametrize("inner", ['/[^>]*/ ">"', '/[^>]*/ ">" /.*/', '/[^\\/]*/ "/parameter>"'])
def test_a_terminal_that_must_follow_free_text_cannot_complete_the_closing_tag(engine, inner):
    quoted = json.dumps(f"start: {inner}")
    engine.compile("lark", f'start: %lark[tagged] {quoted} "\\n</parameter>"')
    at_line_start, in_line = (f"x{gap}</parameter>\n</parameter>" for gap in ["\n", "\n "])
    assert engine.sentences([at_line_start, in_line]) == {in_line}


REFUSED = {
    'start: a\na[temperature=0.5]: "a"': "line 2, column 3: the option temperature",
    'start: a\na[max_tokens=0]: "a"': "max_tokens must be 1 or more",
    "start: a\na[max_tokens=5]: %json {}": "%json cannot stand in a terminal, or in a rule with",
    'start: a\na[lazy]: b\nb: "b"': '"b" cannot stand in a terminal',
    'start: "a" & "b"': "`&` and `~` work only in a terminal",
    "start: A\nA: /a(?=b)/ & /./": "a lookaround is not supported under",
    "start: /(?=a)a?/": "has a lookaround and can match the empty text",
    'start: "a"{3,2}': "3 to 2 is not a range",
    'start: %regex {"minimum": 1}': "substring_chunks",
    '%llguidance {"allow_invalid_utf8": true}\nstart: "a"': "allow_invalid_utf8",
    "start: /(?&a|b)/": "starts no known kind of group",
    'start: %lark "start: <a>"': "the grammar quoted at line 1, column 14: line 1, column 8",
    'start: %lark {\nstart: "a"': "expected `}`",
    "start: " + "%lark {\nstart: " * 50: "max_nesting_depth",
}


@pytest.mark.parametrize("grammar", REFUSED)
def test_what_cannot_be_enforced_is_refused_with_its_place(engine, grammar):
    with pytest.raises(DriverError) as caught:
        engine.compile("lark", grammar)
    assert REFUSED[grammar] in str(caught.value)


def test_gbnf_is_read_as_xgrammar_prints_it(engine):
    grammar = r"""
    item.1 ::= (("\xe9" [\0-\x1f]) | ("\e\a\b\f\v")) (=([ \n]* [,\]]))
    call ::= (("1>" item.1{2, -1} "</f>"))
    text ::= TagDispatch(
      ("<f", call),
      loop_after_dispatch=true,
      excludes=("zz", "!")
    )
    a ::= "a"
    root ::= ((text "!" a.a))
    """
    engine.compile("gbnf", grammar)
    accepted = ["!a-a", "x<<f1>é\0\x1b\a\b\f\v</f>z<!aaa"]
    rejected = ["<f!a-a", "zz!a-a", "<f1>é\0</f>!a-a", "!a"]
    assert engine.sentences(accepted + rejected) == set(accepted)
    assert engine.walks(10, 0, "<f1>z!")
