"""What each of a model's tokens stands for: all that the grammar service needs to know of it."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Vocabulary:
    tokens: Sequence[bytes]  # By id. An empty one is never allowed.
    end_ids: Collection[int]
    control_ids: Collection[int] = ()  # Their bytes are their names, and never match as text.
    # Whether the engine drops a space at the start of an output, as SentencePiece's decoder does.
    strips_leading_space: bool = False

    @classmethod
    def from_transformers(cls, tokenizer: Any, end_ids: Iterable[int] = ()) -> "Vocabulary":
        """Of a fast tokenizer. `end_ids` are those that the model has besides the tokenizer's."""
        backend = tokenizer.backend_tokenizer
        decoder = json.dumps(json.loads(backend.to_str())["decoder"], ensure_ascii=False)
        if "ByteLevel" in decoder:
            spell = _from_byte_level
        elif "▁" in decoder or "ByteFallback" in decoder:
            spell = _from_pieces
        else:
            raise ValueError(
                f"the tokenizer's decoder is neither over bytes nor SentencePiece's: {decoder}"
            )
        added = backend.get_added_tokens_decoder()
        ids = backend.get_vocab(with_added_tokens=True)
        tokens = [b""] * (max(ids.values()) + 1)
        for name, token_id in ids.items():
            is_literal = token_id in added and spell is _from_byte_level
            tokens[token_id] = name.encode() if is_literal else spell(name)
        ends = {tokenizer.eos_token_id, *end_ids} - {None}
        controls = {token_id for token_id, token in added.items() if token.special}
        strips = spell is _from_pieces and _strips_one_space(backend, tokens)
        return cls(tokens, ends, controls, strips)

    def cut_to(self, token_count: int) -> "Vocabulary":
        """Without any tokens that a model with this many logits cannot write."""
        return replace(
            self,
            tokens=self.tokens[:token_count],
            end_ids={each for each in self.end_ids if each < token_count},
            control_ids={each for each in self.control_ids if each < token_count},
        )

    @classmethod
    def from_llama_cpp(cls, llama: Any) -> "Vocabulary":
        """Of a `llama_cpp.Llama`, whose completions keep a space at their start."""
        import ctypes

        import llama_cpp as api

        vocabulary = api.llama_model_get_vocab(llama.model)
        ids = range(api.llama_vocab_n_tokens(vocabulary))
        buffer = ctypes.create_string_buffer(4096)
        tokens = []
        # Llama.detokenize would drop a leading space, and cut long tokens.
        for token_id in ids:
            size = api.llama_token_to_piece(vocabulary, token_id, buffer, len(buffer), 0, True)
            tokens.append(ctypes.string_at(buffer, max(size, 0)))
        not_text = (
            api.LLAMA_TOKEN_ATTR_CONTROL
            | api.LLAMA_TOKEN_ATTR_UNKNOWN
            | api.LLAMA_TOKEN_ATTR_UNUSED
        )
        ends = {each for each in ids if api.llama_vocab_is_eog(vocabulary, each)}
        return cls(
            tokens,
            ends,
            {each for each in ids if api.llama_vocab_get_attr(vocabulary, each) & not_text},
        )


def _strips_one_space(backend: Any, tokens: Sequence[bytes]) -> bool:
    """Whether exactly that space goes, whichever token is first. Some decoders drop more."""
    ids = [token_id for token_id, token in enumerate(tokens) if token.startswith(b" ")]
    texts = backend.decode_batch([[token_id] for token_id in ids], skip_special_tokens=False)
    return bool(ids) and [text.encode() for text in texts] == [tokens[each][1:] for each in ids]


# Byte-level BPE spells a printable byte as itself, and the others from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(sorted(set(range(256)) - {*_PRINTABLE}))
}


def _from_byte_level(name: str) -> bytes:
    return bytes(map(_BYTE_OF.__getitem__, name)) if _BYTE_OF.keys() >= set(name) else name.encode()


def _from_pieces(name: str) -> bytes:
    if byte := re.fullmatch("<0x([0-9A-Fa-f]{2})>", name):
        return bytes.fromhex(byte[1])
    return name.replace("▁", " ").encode()
