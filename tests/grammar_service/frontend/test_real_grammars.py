"""The grammars that the packages `lark` and `syncode` ship, read from where they are installed."""

import functools
import importlib.util
import random
import re
from pathlib import Path

import lark
import pytest
from lark.indenter import PythonIndenter

JAVA = """package shop;
import java.util.List;
/* A cart. */
public class Cart extends Base implements Sized {
    private static final int LIMIT = 10; // At most.
    public int total(int[] prices, boolean net) {
        int sum = 0;
        for (int i = 0; i < prices.length; i++) {
            if (prices[i] > LIMIT && !net) { sum += prices[i] * 2; } else { log("skipped", 'x'); }
        }
        return sum;
    }
}
"""
SQL = """SELECT DISTINCT c.name, SUM(o.total) AS spent -- By customer.
FROM customers c LEFT OUTER JOIN orders o ON c.id = o.customer
WHERE o.total > 1.5 AND c.city IN ('Oslo', 'Graz') AND c.name IS NOT NULL
GROUP BY c.name ORDER BY spent DESC LIMIT 10;
"""
JSON = '{"name": "Åsa", "tags": ["", "a"], "size": -1.5e3, "next": {"ok": true, "id": null}}\n'
PYTHON = r"""import os.path as p

@cache
def walk(root, *rest, depth=0x1F):
    # Lists the files.
    for name in sorted(p.list(root)):
        if name[0] in ('.', "_"):
            continue
  # A comment's column does not count.

        elif depth > 1.5e3:
            try: yield {name: [1,
    2]}
            finally:
                    pass
    return \
 depth
class A(B):
	x = r'a\\'
"""

WORDS = {
    "json": '{ } [ ] , : " "a" "" 1 -2.5 e true null ": "}, ],',
    "sql": "SELECT FROM WHERE JOIN ON AS AND IN UNION SUM( ( ) , . * = a b1 1 2.5 'x' \"y\" -- ;",
    "java": 'class int void if else return new { } ( ) [ ] ; , . = + < a B 1 "s" // /* */ ); ()',
    "python": "if else def try except for in pass x y 1 0 : ( ) [ ] , = . ' \" # \\ eof",
}
BLANKS = [" ", "\n", "  ", "\n ", "\n  ", "\n\n", "\t"]
PYTHON_LINES = [":\n", ":\n ", "if x:\n ", "try:\n  ", "x\n", "x\n ", ")\n", "\nelse:", "\n y"]


@functools.cache
def grammar_of(name):
    if name == "lark's python":
        source = Path(lark.__file__).parent / "grammars" / "python.lark"
        return source.read_text() + "\nstart: file_input\n"
    # Importing the package would need a great many others.
    folder = Path(importlib.util.find_spec("syncode").origin).parent / "parsers" / "grammars"
    return (folder / f"{name}.lark").read_text()


@functools.cache
def lalr_of(grammar):
    indenter = None
    if "_INDENT" in grammar:
        indenter = PythonIndenter()
        indenter.NL_type = "_NEWLINE" if "_NEWLINE" in grammar else "_NL"
    return lark.Lark(grammar, parser="lalr", postlex=indenter)


def accepts(parser, text):
    try:
        parser.parse(text)
    except (lark.LarkError, AssertionError, IndexError):  # The indenter raises all three.
        return False
    return True


def use_words(engine, words):
    pieces = {bytes([byte]) for byte in [*range(32, 127), *b"\t\n\f", *"é".encode()]}
    engine.use_tokens(sorted(pieces | {word.encode() for word in words}))


@pytest.mark.parametrize(
    ("name", "program"),
    [("json", JSON), ("sql", SQL), ("java", JAVA), ("python", PYTHON), ("lark's python", PYTHON)],
    ids=lambda value: value[:13],
)
def test_a_program_and_its_misprints_are_judged_as_lark_judges_them(engine, name, program):
    assert "lexer_differences" not in engine.compile("lark", grammar_of(name))
    parser = lalr_of(grammar_of(name))
    assert accepts(parser, program)
    rng = random.Random(1)
    texts = [program]
    for _ in range(150):
        at = rng.randrange(len(program))
        texts.append(program[:at] + rng.choice(["", "", *" \n(,x"]) + program[at + 1 :])
    ours = engine.sentences(texts)
    larks = {text for text in texts if accepts(parser, text)}
    assert len(larks) < len(set(texts))
    assert not larks - ours
    if name in ("sql", "java"):  # Lark's LALR parser loses sentences at their conflicts.
        parser = lark.Lark(grammar_of(name), lexer="dynamic_complete", ambiguity="forest")
    assert [text for text in sorted(ours - larks)[:3] if not accepts(parser, text)] == []


@pytest.mark.parametrize("name", ["python", "lark's python"])
def test_larks_own_sources_are_accepted(engine, name):
    engine.compile("lark", grammar_of(name))
    files = sorted(Path(lark.__file__).parent.rglob("*.py"))
    texts = [path.read_text() for path in files if path.stat().st_size < 8000]
    larks = [text for text in texts if accepts(lalr_of(grammar_of(name)), text)]
    assert len(larks) > 3
    assert engine.sentences(larks) == set(larks)


@pytest.mark.parametrize("name", ["json", "sql", "java"])
def test_walks_end_in_sentences(engine, name):
    words = WORDS[name].split()
    words += [" " + word for word in words] + BLANKS[:2]
    use_words(engine, words)
    engine.compile("lark", grammar_of(name))
    earley = lark.Lark(grammar_of(name), lexer="dynamic_complete", ambiguity="forest")
    for text in engine.walks(12, 1, words):
        assert accepts(lalr_of(grammar_of(name)), text) or accepts(earley, text), text


@pytest.mark.parametrize("name", ["python", "lark's python"])
def test_walks_through_python_end_in_sentences(engine, name):
    words = [*WORDS["python"].split(), *BLANKS, *PYTHON_LINES]
    use_words(engine, words)
    engine.compile("lark", grammar_of(name))
    texts = engine.walks(10, 1, words) + engine.walks(10, 2, PYTHON_LINES)
    assert any(re.search(r":\n +\S", text) for text in texts)
    for text in texts:
        # In syncode's grammar a long string is a relaxed cut, and Earley's parser has no indenter.
        is_relaxed = name == "python" and re.search("'''|\"\"\"", text)
        assert is_relaxed or accepts(lalr_of(grammar_of(name)), text), text


INDENTED = '\n%declare _INDENT _DEDENT\n%ignore " "\n_NL: /(\\n[\\t ]*)+/'
BLOCKS = {
    "a tree": 'start: _NL? tree*\ntree: "a" _NL [_INDENT tree+ _DEDENT]',
    "brackets": 'start: (x _NL [_INDENT start _DEDENT])+\nx: "a" | "(" _NL? x* ")"',
    "a block that may be empty": 'start: ("a" _NL block?)+\nblock: _INDENT ("a" _NL)* _DEDENT',
    "a last line without an end": (
        'start: x+\nx: "a" _NL | "b" | "(" ")" _NL _INDENT x+ _DEDENT "a" _NL'
    ),
    "lines between items": 'start: x (_NL x)* _NL?\nx: "a" | "b" _NL _INDENT start _DEDENT "b"',
}


@pytest.mark.parametrize("rules", BLOCKS.values(), ids=BLOCKS)
def test_blocks_are_read_as_larks_indenter_reads_them(engine, rules):
    pieces = ["a", "b", "(", ")", "()", "\n", "\n ", "\n  ", "\n\t", "\n" + " " * 8, "a\n a"]
    use_words(engine, pieces)
    assert engine.compile("lark", rules + INDENTED)["relaxed_count"] == 0
    parser = lalr_of(rules + INDENTED)
    walks = engine.walks(40, 1, pieces)
    assert [text for text in walks if not accepts(parser, text)] == []
    rng = random.Random(1)
    texts = engine.all_texts("ab \n", 5)
    for text in walks * 10:
        at = rng.randint(0, len(text))
        texts.append(text[:at] + rng.choice(pieces) + text[at + rng.randint(0, 2) :])
    assert engine.sentences(texts) == {text for text in texts if accepts(parser, text)}


@pytest.mark.parametrize(
    ("grammar", "error"),
    [
        ('start: "a" _INDENT "a" _NL _DEDENT' + INDENTED, "_INDENT can stand only after a newline"),
        ('start: _NL _INDENT "a" _DEDENT "b"' + INDENTED, "_DEDENT can stand only after a newline"),
        ('start: _NL _INDENT "a"' + INDENTED, 'rule "start", line 1, column 1: with indentation'),
        ('start: "(" x ")"\nx: _NL _INDENT "a" _NL _DEDENT' + INDENTED, "ignored there"),
        ("start: _INDENT\n%declare _INDENT _DEDENT", "line 2, column 10: indentation needs"),
        ("start: _INDENT\n%declare _INDENT _DEDENT\n_NL: /\\n */", "any number of line ends"),
    ],
)
def test_indentation_that_could_make_a_dead_end_is_refused(engine, grammar, error):
    assert error in engine.try_compile("lark", grammar)
