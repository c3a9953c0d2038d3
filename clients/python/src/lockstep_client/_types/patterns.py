"""Pydantic's patterns have Unicode's classes, where those of JSON Schema are ASCII."""

import re

# A class that is allowed gets a part of Pydantic's, and one that is excluded gets all of it.
_ALLOWED = {"w": r"_\p{L}\p{Nd}"}
_EXCLUDED = {
    "w": r"\u200c\u200d\p{Alphabetic}\p{M}\p{N}\p{Pc}",
    "d": r"\p{Nd}",
    "s": r"\x1c-\x1f\x85\s",
}
_PIECE = re.compile(r"\\.|\[\^?(?:\\.|[^\]\\])*\]", re.DOTALL)


def _escape(escape: str) -> str:
    letter = escape[1]
    if letter in _ALLOWED:
        return f"[{_ALLOWED[letter]}]"
    return f"[^{_EXCLUDED[letter.lower()]}]" if letter in "WDS" else escape


def _character_class(text: str) -> str:
    members = _EXCLUDED if text.startswith("[^") else _ALLOWED
    return re.sub(r"\\(.)", lambda found: members.get(found[1], found[0]), text, flags=re.DOTALL)


def with_unicode_classes(pattern: str) -> str:
    """So that `\\w` allows "é", and `\\D` does not allow an Arabic digit."""
    return _PIECE.sub(
        lambda found: _escape(found[0]) if found[0][0] == "\\" else _character_class(found[0]),
        pattern,
    )
