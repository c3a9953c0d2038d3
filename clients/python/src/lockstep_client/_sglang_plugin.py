"""The entry point that each of SGLang's processes loads. It imports little until it is chosen."""

from typing import Any


def _create_backend(*arguments: Any) -> Any:
    from lockstep_client.sglang import create_backend

    return create_backend(*arguments)


def register() -> None:
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
    from sglang.srt.server_args import add_grammar_backend_choices

    add_grammar_backend_choices(["lockstep"])
    register_grammar_backend("lockstep", _create_backend)
