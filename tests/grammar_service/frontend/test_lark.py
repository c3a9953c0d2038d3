"""Lark grammars accept what Lark's LALR parser accepts.

Where the report lists a conflict, a relaxed cut or a difference from Lark's lexer they may accept
more, but only sentences of the rules under some cut. The first reading has no such differences.
"""

import json
import random
import re
from pathlib import Path

import jsonschema
import lark
import pytest

STRINGS = ['"a"', '"b"', '"c"', '"ab"', '"aa"', '"bc"', '"A"i', '"abc"']
PATTERNS = [
    *("/a+/", "/[ab]+/", "/b+c?/", "/a|ab/", "/ab|a/", "/a(bc)*/", "/[bc]/", "/[ac]/", "/c.*?c/"),
    *("/[a-c]{2}/", "/b(?!b)/", "/a(?=b)|ac/", "/[ab]+?/", "/c[^c]*c/", "/a(|b)*/", "/ b/"),
    *('"a".."b"', "/[ab]+(?<!a)/"),
]
FAVOURITES = [*"abcA ", "aa", "ac", "bc", "abc"]
RULES = ["start", "x", "y"]


def random_grammar(rng):
    named = {name: rng.sample(STRINGS + PATTERNS, rng.choice([1, 1, 2])) for name in "PQ"}
    terminals = [*rng.sample(STRINGS, 3), *rng.sample(PATTERNS, 1), *named]

    def item(depth):
        if depth == 0 and rng.random() < 0.15:
            return rng.choice(["({})", "({})+", "[{}]"]).format(alternatives(1))
        name = rng.choice(RULES) if rng.random() < 0.25 else rng.choice(terminals)
        return name + rng.choice(["", "", "", "", "", "?", "*", "+", "~2", "~0..2"])

    def alternatives(depth):
        lengths = [rng.choice([0, 1, 1, 2, 2, 3]) for _ in range(rng.randint(1, 2))]
        return " | ".join(" ".join(item(depth) for _ in range(length)) for length in lengths)

    lines = [f"{rule}: {alternatives(0)}" for rule in RULES]
    for name, parts in named.items():
        lines.append(f"{name}{rng.choice(['', '', '.2'])}: {rng.choice([' | ', ' ']).join(parts)}")
    return "\n".join([*lines, rng.choice(["", '%ignore " "', "%ignore / +/", "%ignore /c[ab]*/"])])


def lalr_accepts(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    return True


def has_some_cut(parser, text):
    """Whether the rules derive the text, by a fixed point over its spans."""
    ends = {terminal.name: [set() for _ in range(len(text) + 1)] for terminal in parser.terminals}
    for terminal in parser.terminals:
        # A relaxed terminal's lookahead is not held against what follows it.
        pattern = re.compile(re.sub(r"\(\?[=!]\w\)", "", terminal.pattern.to_regexp()))
        for start in range(len(text)):
            spans = range(start + 1, len(text) + 1)
            ends[terminal.name][start] = {
                end for end in spans if pattern.fullmatch(text[start:end])
            }
    skips = [{start} for start in range(len(text) + 1)]
    for start in reversed(range(len(text))):
        for name in parser.ignore_tokens:
            skips[start].update(*(skips[end] for end in ends[name][start]))
    ends |= {rule.origin.name: [set() for _ in skips] for rule in parser.rules}
    grew = True
    while grew:
        grew = False
        for rule in parser.rules:
            for start in reversed(range(len(skips))):
                places = {start}
                for symbol in rule.expansion:
                    places = {e for p in places for s in skips[p] for e in ends[symbol.name][s]}
                grew |= not places <= ends[rule.origin.name][start]
                ends[rule.origin.name][start] |= places
    return any(len(text) in skips[end] for end in ends["start"][0])


def has_useless_rules(parser):
    useful = set()
    for _ in parser.rules:
        useful |= {
            rule.origin
            for rule in parser.rules
            if all(symbol.is_term or symbol in useful for symbol in rule.expansion)
        }
    return any(rule.origin not in useful for rule in parser.rules)


def test_random_grammars_accept_what_lark_accepts(engine):
    engine.use_pieces("abcA ", 3)
    texts = engine.all_texts("abc ", 4)
    counts = {True: 0, False: 0}
    for seed in range(600):
        rng = random.Random(seed)
        grammar = random_grammar(rng)
        try:
            rules = lark.Lark(grammar, parser="earley", lexer="basic")
        except lark.GrammarError:
            continue
        report = engine.try_compile("lark", grammar)
        if isinstance(report, str):
            assert "unsatisfiable" in report, (seed, grammar)
            assert not any(has_some_cut(rules, text) for text in texts[:21]), (seed, grammar)
            continue
        if has_useless_rules(rules):
            continue  # Lark keeps them, and their terminals then take part in the cut.
        walk_count = 6 if report["conflict_count"] < 10 else 0  # Very ambiguous texts grow slow.
        walks = [text for text in engine.walks(walk_count, seed, FAVOURITES) if len(text) < 16]
        ours = engine.sentences(texts) | set(walks)
        larks = set()
        if report["conflict_count"] == 0:
            parser = lark.Lark(grammar, parser="lalr")
            larks = {text for text in texts + walks if lalr_accepts(parser, text)}
        is_exact = report == {"conflict_count": 0, "relaxed_count": 0}
        counts[is_exact] += 1
        wrong = ours ^ larks if is_exact else larks - ours
        assert not wrong, (seed, grammar, wrong)
        for text in rng.sample(sorted(ours - larks), min(len(ours - larks), 8)):
            assert has_some_cut(rules, text), (seed, grammar, text)
    assert min(counts.values()) > 100


@pytest.mark.slow
def test_forks_find_every_sentence_of_random_rules(engine):
    """Letters have one cut, so this tests the parser alone: ambiguity, cycles, empty rules."""
    engine.use_pieces("ab", 3)
    texts = engine.all_texts("ab", 5)
    conflicting_count = 0
    for seed in range(160):
        rng = random.Random(seed)
        symbols = [*RULES, '"a"', '"b"']
        bodies = [
            {" ".join(rng.choices(symbols, k=rng.randint(0, 3))) for _ in range(3)} for _ in RULES
        ]
        grammar = "\n".join(
            f"{rule}: {' | '.join(sorted(body))}" for rule, body in zip(RULES, bodies, strict=True)
        )
        rules = lark.Lark(grammar, parser="earley", lexer="basic")
        expected = {text for text in texts if has_some_cut(rules, text)}
        if not expected:
            continue
        conflicting_count += engine.compile("lark", grammar)["conflict_count"] > 0
        assert engine.sentences(texts) == expected, (seed, grammar)
        assert engine.walks(1, seed, "ab")
    assert conflicting_count > 60


FEATURES = {
    "keywords": ('start: "if" NAME | NAME "=" NAME\nNAME: /[a-z]+/\n%ignore " "', "if= x"),
    "keywords of any case": ('start: "if"i NAME | NAME\nNAME: /[a-z]+/\n%ignore " "', "ifI x"),
    "priorities": ('start: A "!" | B "?"\nA.2: /a+/\nB: /[ab]+/', "ab!?"),
    "templates": (
        'start: twice{list, "a"}\nlist{x, s}: x (s x)*\ntwice{t, x}: t{x, ","} ";" t{B, x}\nB: "b"',
        "ab,;",
    ),
    "tree shaping": (
        '?start: _a -> one\n  // note\n  | b -> two\n_a: "a" \\\n "a"\n!b.2: "b"',
        "ab",
    ),
    "terminals of terminals": ('start: T\nT: ("a" | "ab" | U)~1..2 ["!"]\nU: "b".."c"+', "abc!"),
    "escapes": (r'start: "\x61\"" | "\\n" | "\n\a" | /\/[^\\"]/ | /n\x2b/', 'a"\\n\n/'),
    "flags": ("start: /a.b/is | /b \\  # note\n b/x", "aBb\n "),
    "a comment to the end of the line": (
        'start: (A "\\n")+\nA: "a"\n%ignore /#[^\\n]*/',
        "a#\n",
    ),
    "declared terminals": ('start: "a" | "b" X | Y\n%declare X Y', "ab"),
    "changed definitions": (
        'start: x | "!"\nx: "a"\n%import common.DIGIT\n%extend DIGIT: "b"\n%extend x: DIGIT "a"\n'
        "%override start: x+",
        "ab1!",
    ),
    "unicode blanks": ('start: "a" WS_INLINE "a"\n%import unicode.WS_INLINE', "a \xa0\n"),
    "an anonymous tie": ('start: /[ab]/ "1" | (/[bc]/ "2")', "abc12"),
}


@pytest.mark.parametrize(("grammar", "characters"), FEATURES.values(), ids=FEATURES)
def test_features_are_read_as_lark_reads_them(engine, grammar, characters):
    texts = engine.all_texts(characters, 5)
    parser = lark.Lark(grammar, parser="lalr")
    expected = {text for text in texts if lalr_accepts(parser, text)}
    assert expected
    for saved in (grammar, "\ufeff" + grammar.replace("\n", "\r\n")):
        report = engine.compile("lark", saved, reading_version=1)
        assert report == {"conflict_count": 0, "relaxed_count": 0}
        assert engine.sentences(texts) == expected
    differs = "lexer_differences" in engine.compile("lark", grammar)
    assert engine.sentences(texts) >= expected if differs else engine.sentences(texts) == expected


def test_common_terminals_match_and_rank_as_larks(engine):
    source = (Path(lark.__file__).parent / "grammars" / "common.lark").read_text()
    names = re.findall(r"^([A-Z]\w*) *:", source, re.MULTILINE)
    assert len(names) > 20
    texts = [
        text
        for characters in ("1.e-", '"\\a\n', "/*\nx", "aF_1g", " \t\r\n\f", "#-\n+")
        for text in engine.all_texts(characters, 5 if len(characters) == 4 else 3)
    ]
    texts += [text + mark for text in texts if len(text) < 4 for mark in "<>"]
    rivals = [(name, "ESCAPED_STRING") for name in names if name != "ESCAPED_STRING"]
    rivals += [("INT", "DECIMAL"), ("INT", "FLOAT"), ("WS_INLINE", "NEWLINE")]
    for first, second in [*rivals, ("DECIMAL", "SIGNED_INT"), ("LETTER", "HEXDIGIT")]:
        grammar = f'start: {first} "<"? | {second} ">"?\n%import common ({first}, {second})'
        parser = lark.Lark(grammar, parser="lalr")
        expected = {text for text in texts if lalr_accepts(parser, text)}
        if "lexer_differences" in engine.compile("lark", grammar):
            assert engine.sentences(texts) >= expected, grammar
            engine.compile("lark", grammar, reading_version=1)
        assert engine.sentences(texts) == expected, grammar


@pytest.mark.parametrize(("low", "high"), [(0, 50), (50, 50), (3, 64), (77, 200), (127, 128)])
def test_long_repeats_count_exactly(engine, low, high):
    assert engine.compile("lark", f'start: ("a" | "b")~{low}..{high} "c"')["conflict_count"] == 0
    texts = ["ab"[count % 2] * count + "c" for count in range(high + 3)]
    assert engine.sentences(texts) == set(texts[low : high + 1])


def test_larks_grammar_of_grammars_reads_its_own_files(engine):
    folder = Path(lark.__file__).parent / "grammars"
    engine.compile("lark", (folder / "lark.lark").read_text())
    texts = [(folder / name).read_text() for name in ("lark.lark", "common.lark")]
    assert engine.sentences([*texts, "start: (", "start = a"]) == set(texts)


def test_embedded_schemas_hold_their_parts_of_the_text(engine):
    point = {
        "type": "object",
        "properties": {"}": {"type": "integer", "maximum": 12}},
        "required": ["}"],
        "additionalProperties": False,
    }
    tags = {"type": "array", "items": {"enum": ["a", 1]}, "maxItems": 2}
    grammar = f"""start: (call ";")+
call: "p=" %json {json.dumps(point, indent=1)} | "t=" %json {json.dumps(tags)} | "n=" number
number: %json {{"type": "integer"}}"""
    engine.use_pieces('ptn=;{}[]":,a0123456789- ', 2)
    assert engine.compile("lark", grammar) == {"conflict_count": 0, "relaxed_count": 0}
    good = ['p={"}": 12};t=["a",1];n=-3;', "t=[];"]
    bad = ['p={"}": 13};', "t=[1,1,1];", "t= [];", "n=1.5;", "p=[];", "t=[]"]
    assert engine.sentences(good + bad) == set(good)
    schemas = {"p": point, "t": tags, "n": {"type": "integer"}}
    for text in engine.walks(20, 1, []):
        for call in text.split(";")[:-1]:
            jsonschema.validate(json.loads(call[2:]), schemas[call[0]])


def test_a_schema_may_stand_among_ignored_text_and_blocks(engine):
    grammar = """start: line+
line: NAME "=" %json {"type": "array", "items": {"type": "null"}} _NL [_INDENT line+ _DEDENT]
NAME: /a+/
_NL: /(\\n *)+/
%declare _INDENT _DEDENT
%ignore " "
"""
    engine.use_tokens([piece.encode() for piece in [*"a=[]nul, \n", "]\n", "]\n a", "a=["]])
    engine.compile("lark", grammar)
    good = ["a = [null]\n  a=[\n]\n  a=[] \na=[]\n"]
    assert engine.sentences([*good, "a=[]\n  a=[]\n a=[]\n"]) == set(good)
    texts = engine.walks(20, 1, ["]\n", "]\n a", "a=[", "="])
    assert engine.sentences(texts) == set(texts)
