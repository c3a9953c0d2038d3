"""What every engine is asked to do, and what it reports."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import median

PREFILL_TOKEN_COUNT = 512
DECODE_TOKEN_COUNT = 64


@dataclass(frozen=True)
class Speeds:
    """In tokens a second, for one request after a warm-up. Decoding starts from a short prompt."""

    prefill: float
    decode: float


def spread(values: list[float]) -> str:
    return f"{median(values):.1f} ({min(values):.1f} to {max(values):.1f})"


def kv_cache_bytes(model: Path, token_count: int) -> int:
    config = json.loads((model / "config.json").read_text())
    head_size = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    values = 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * head_size
    return int(4 * values * token_count)
