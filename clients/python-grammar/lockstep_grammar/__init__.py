"""Lockstep's grammar engine in this process: which tokens may come next under a constraint."""

from lockstep_grammar._native import (
    Grammar,
    GrammarError,
    LimitError,
    Matcher,
    ThreadPool,
    Vocabulary,
    fill_bitmasks,
)

__all__ = [
    "Grammar",
    "GrammarError",
    "LimitError",
    "Matcher",
    "ThreadPool",
    "Vocabulary",
    "fill_bitmasks",
]
