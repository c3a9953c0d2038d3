"""No Lark terminal is hidden: the longest matches count beside Lark's first match."""

import random

import lark
import pytest
from oracles import longest_match

NUMBER = "\n%import common.NUMBER\n"
SINCE = 'start: "since " (NUMBER | DATE)\nDATE: /\\d{4}-\\d\\d-\\d\\d/' + NUMBER
COMPARISON = "start: OP /[0-9]/\nOP: /<|<=|>|>=/\n"

# The grammar, the sentences of both readings, those that Lark hides, and texts of neither.
CASES = {
    "another terminal": (SINCE, ["since 12"], ["since 2031-04-05"], ["since 2031-04"]),
    "an earlier alternative": (COMPARISON, ["<1"], ["<=1", ">=2"], ["=1"]),
    "an option": ("start: /xa?(ab)?/", ["xa", "xaab"], ["xab"], ["xb"]),
    "an alternative in a loop": ("start: /(a|ab)+/", ["aa"], ["ab", "aaba"], ["abb"]),
    "a match of the same length": (
        'start: DEC "d" | HEX "h"\nDEC: /[0-9]+|ten/\nHEX: /[0-9A-F]+/',
        ["12d", "F1h"],
        ["12h", "1Fh"],
        ["1Fd"],
    ),
    "the first match still counts": (
        'start: OP "=" "1" | OP "2"\nOP: /<|<=/',
        ["<=1", "<2"],
        ["<=2", "<==1"],
        ["<==2"],
    ),
    "backing up": (
        'start: NUM ".." NUM | NUM\nNUM: /[0-9]+|[0-9]+\\.[0-9]+/',
        ["1..2"],
        ["1.5", "1.5..2"],
        ["1.", "1...2"],
    ),
    "a priority": (
        'start: A "!" | B "?"\nA.2: /a|ab/\nB: /[a-c]+/',
        ["a!", "ba?"],
        ["ab!"],
        ["a?", "ab?", "abc?"],
    ),
    "a keyword": (
        'start: "if" "(" | NAME "="\nNAME: /[a-z]+|[a-z]+_[a-z]+/',
        ["if(", "ifx="],
        ["if_x="],
        ["if="],
    ),
    "lazy strings": (
        "start: /'.*?'|'''.*?'''/",
        ["'a'", "''"],
        ["'''a'b'''"],
        ["'a'b'", "'''a'''b'''"],
    ),
    "an alternative after a lazy repeat": (
        "start: /<.*?>(m|ms)/",
        ["<a>m", "<a>b>m"],
        ["<a>ms"],
        ["<a>m>m", "<a>m>ms"],
    ),
    "ignored text": (
        'start: "a" OP? "b"\nOP: /[-+*#]+/\n%ignore /#[0-9]/\n%ignore /#[a-z]{2}/',
        ["a#b"],
        ["a#1b"],
        ["a#1"],
    ),
    "a relaxed cut": ("start: A A\nA: /a+|a+b/", ["aa"], ["aab", "abab"], ["ab", "abb"]),
}


@pytest.mark.parametrize(("grammar", "both", "hidden", "neither"), CASES.values(), ids=CASES)
def test_hidden_texts_are_added_and_no_others(engine, grammar, both, hidden, neither):
    texts = both + hidden + neither
    characters = "".join(sorted(set("".join(texts))))
    engine.use_pieces(characters + "٣", 2)
    assert "lexer_differences" not in engine.compile("lark", grammar, reading_version=1)
    assert engine.sentences(texts) == set(both)
    assert engine.compile("lark", grammar)["lexer_differences"]
    assert engine.sentences(texts) == set(both + hidden)
    assert engine.walks(10, 1, characters)


@pytest.mark.parametrize(
    ("grammar", "line"),
    [
        (SINCE, "`0000-00-00` may be DATE (line 2), where Lark takes `0000` as NUMBER (line 3)"),
        (COMPARISON, "`<=` may be OP (line 2), where Lark takes `<` as OP (line 2)"),
    ],
)
def test_the_report_gives_an_example_of_each_hidden_terminal(engine, grammar, line):
    assert engine.compile("lark", grammar)["lexer_differences"] == [line]


@pytest.mark.parametrize(
    "grammar",
    [
        'start: OP /[0-9]/\nOP: "<" | "<=" | /<<|</',
        'start: "if" NAME | NAME | "do"i "!"\nNAME: /[a-z]+/i\n%ignore " "',
        'start: "select"i CNAME | CNAME\n%import common.CNAME',
        'start: "a"+\n%ignore /[\\n\\r\\f]+/\n%ignore /\\s+/',
        "start: /" + "(.|\\n)*?".join(f"<{tag}>" for tag in "abcdefghij") + "/",
        "start: A | B\nA.2: /a+/\nB: /[ab]+/",
        'start: "d" DATE | "n" NUMBER\nDATE: /\\d{4}-\\d\\d/' + NUMBER,
        "start: ESCAPED_STRING+\n%import common (ESCAPED_STRING, C_COMMENT)\n%ignore C_COMMENT",
        'start: TEXT? ("<call>" %json {} "</call>")?\nTEXT: /(?:(?!<call>).)+/s',
    ],
)
def test_nothing_is_reported_where_nothing_is_hidden(engine, grammar):
    assert "lexer_differences" not in engine.compile("lark", grammar)


def test_ignored_whitespace_does_not_take_the_place_of_a_newline(engine):
    grammar = r"""start: line+
line: "a"+ _NL [_INDENT line+ _DEDENT]
_NL: /(\r?\n[\t ]*)+/
%declare _INDENT _DEDENT
%ignore /\s+/"""
    engine.compile("lark", grammar)
    assert engine.sentences(["a\n  a\na\n", "a\n  a\n a\n"]) == {"a\n  a\na\n"}


@pytest.mark.parametrize(
    ("kind", "grammar", "texts", "older", "newer"),
    [
        ("lark", 'start: /xc(a+b?)+/ "!" | "x" /c./', ["xca", "xcd"], {"xca", "xcd"}, {"xcd"}),
        ("regex", "(?!(a+b?)+).+", ["ab", "b"], {"ab", "b"}, {"b"}),
        ("json_schema", '{"pattern": "(a+b?)+"}', ['"cab"', '"b"'], set(), {'"cab"'}),
    ],
)
def test_a_group_with_a_repeat_counts_before_any_text(engine, kind, grammar, texts, older, newer):
    engine.compile(kind, grammar)
    assert engine.sentences(texts) == newer
    engine.compile(kind, grammar, reading_version=1)
    assert engine.sentences(texts) == older


def random_pattern(rng, depth=2):
    def piece():
        if depth > 0 and rng.random() < 0.25:
            atom = f"(?:{random_pattern(rng, depth - 1)})"
            return atom + rng.choice(["", "", "+", "+?"])
        return rng.choice(["a", "b", "c", "[ab]", "[bc]"]) + rng.choice(["", "", "", "+", "+?"])

    def branch():
        tail = rng.choice(["", "", "", "b?", "(?:bc)?", ".*?c", "(?!a)", "(?=c)", "(?<!b)"])
        return "".join(piece() for _ in range(rng.choice([1, 1, 2]))) + tail

    return "|".join(branch() for _ in range(rng.choice([1, 1, 2])))


def random_grammar(rng):
    lines = [f"{name}{rng.choice(['', '', '', '.2'])}: /{random_pattern(rng)}/" for name in "PQ"]
    string = rng.choice(['"a"', '"ab"', '"cb"', '"ba"i'])
    follow = ['"!"', '"?"', '"!" start', '"c"', "Q", ""]
    rules = [f"{terminal} {rng.choice(follow)}" for terminal in ("P", "Q", string)]
    ignored = rng.choice(["", "", "%ignore /c!|c/"])
    return "\n".join([f"start: {' | '.join(rules)}", *lines, ignored])


def test_random_terminals_are_cut_at_the_first_and_the_longest_matches(engine):
    engine.use_pieces("abcAB!?", 2)
    texts = [text + end for text in engine.all_texts("abc", 3) for end in ("", "!", "?", "c", "!a")]
    exact_count = 0
    for seed in range(250):
        grammar = random_grammar(random.Random(seed))
        if isinstance(engine.try_compile("lark", grammar, reading_version=1), str):
            continue
        older = engine.sentences(texts)
        report = engine.compile("lark", grammar)
        ours = engine.sentences(texts)
        may_add = "lexer_differences" in report or report["relaxed_count"] > 0
        assert older <= ours if may_add else older == ours, (seed, grammar)
        assert engine.walks(2, seed, "abc!?")
        if report["conflict_count"] > 0:
            continue
        parser = lark.Lark(grammar, parser="lalr")
        expected = {text for text in texts if longest_match.accepts(parser, text)}
        wrong = expected - ours if report["relaxed_count"] else expected ^ ours
        assert not wrong, (seed, grammar, wrong)
        exact_count += report["relaxed_count"] == 0 and ours != older
    assert exact_count > 20
