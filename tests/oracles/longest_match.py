"""The slow twin of the lexer: Lark's LALR parser, fed with the first and the longest matches.

Patterns are matched by backtracking over the tree that Python's parser makes of them. It knows as
much of their syntax as the random grammars use.
"""

import functools
import re
from re import _parser as sre

import lark


@functools.cache
def _tree(pattern):
    return tuple(sre.parse(pattern))


def _ends(nodes, text, at, ignores_case=False):
    """Where the nodes can end, less the ways in which a lazy repeat goes past a match."""
    if not nodes:
        return {at}
    (kind, value), rest = nodes[0], nodes[1:]

    def ends(*first, start=at):
        return _ends((*first, *rest), text, start, ignores_case)

    if kind == "case":
        return _ends(rest, text, at, value)
    if kind is sre.SUBPATTERN:
        inside = ignores_case or value[1] & re.IGNORECASE
        return ends(("case", inside), *value[3], ("case", ignores_case))
    if kind is sre.BRANCH:
        return set().union(*(ends(*branch) for branch in value[1]))
    if kind in (sre.ASSERT, sre.ASSERT_NOT):
        start = at if value[0] > 0 else at - 1
        is_found = bool(_ends(tuple(value[1]), text, start, ignores_case))
        return ends() if is_found == (kind is sre.ASSERT) else set()
    if kind in (sre.MAX_REPEAT, sre.MIN_REPEAT):
        low, high, body = value
        stopped = set() if low else ends()
        high = min(high, max(low, len(text) - at))
        if high == 0 or (stopped and kind is sre.MIN_REPEAT):
            return stopped
        return stopped | ends(*body, (kind, (max(low - 1, 0), high - 1, body)))
    spellings = (
        {text[at].lower(), text[at].upper()} if text[at:] and ignores_case else text[at:][:1]
    )
    return ends(start=at + 1) if any(_has(kind, value, ord(c)) for c in spellings) else set()


def _has(kind, value, code):
    if kind is sre.IN:
        return any(_has(*member, code) for member in value)
    if kind is sre.RANGE:
        return value[0] <= code <= value[1]
    if kind is sre.ANY:
        return code != ord("\n")
    return (code == value) == {sre.LITERAL: True, sre.NOT_LITERAL: False}[kind]


def _matches(lexer, text, at):
    """The names and ends of the first match, and of the longest ones of the highest priority."""
    found = [
        (terminal.priority, end, terminal.name)
        for terminal in lexer.scanner.terminals
        for end in _ends(_tree(terminal.pattern.to_regexp()), text, at)
    ]
    if not found:
        return set()
    first = lexer.scanner._mres[0].match(text, at)
    matches = {(name, end) for priority, end, name in found if (priority, end) == max(found)[:2]}
    return matches | {(first.lastgroup, first.end())}


def accepts(parser: lark.Lark, text: str) -> bool:
    """`parser` must be an LALR parser with the contextual lexer."""

    def goes_on(state, at):
        if at == len(text):
            return "$END" in state.accepts()
        lexer = parser.parser.lexer.lexers[state.parser_state.position]
        for name, end in _matches(lexer, text, at):
            after = state
            if name not in parser.ignore_tokens:
                token = lark.Token(name, text[at:end])
                after = state.copy()
                try:
                    after.feed_token(lexer.callback.get(name, lambda same: same)(token))
                except lark.UnexpectedToken:
                    continue
            if goes_on(after, end):
                return True
        return False

    return goes_on(parser.parse_interactive(""), 0)
