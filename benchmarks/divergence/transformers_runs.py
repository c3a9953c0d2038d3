"""Greedy decoding in transformers, in batches that are padded on the left.

A row leaves its batch when it ends, as in a server. `generate` would carry it to the end of the
longest, which takes several times as long.
"""

import functools
import time
from typing import Any

import torch
import transformers

from benchmarks.divergence.runs import Configuration, Output, Run, Store, Sweep, Workload

TYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


@torch.inference_mode()
def _decode(model: Any, prompts: list[list[int]], max_token_count: int) -> list[Output]:
    tensor = functools.partial(torch.tensor, device=model.device)
    end_tokens = tensor(model.generation_config.eos_token_id)
    width = max(map(len, prompts))
    tokens = tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts])
    mask = tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    cache = transformers.DynamicCache(config=model.config)
    outputs = running = [Output([]) for _ in prompts]
    for _ in range(max_token_count):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        logits = (
            model(
                tokens,
                attention_mask=mask,
                position_ids=positions,
                cache=cache,
                logits_to_keep=1,
            )
            .logits[:, -1]
            .float()
        )
        chosen = logits.argmax(1)
        probabilities = logits.softmax(1).amax(1)
        for output, token, probability in zip(running, chosen, probabilities, strict=True):
            output.token_ids.append(int(token))
            output.top_probabilities.append(float(probability))
        kept = torch.isin(chosen, end_tokens, invert=True).nonzero()[:, 0]
        if len(kept) == 0:
            break
        if len(kept) < len(running):
            cache.batch_select_indices(kept)
            running = [running[row] for row in kept]
        tokens = chosen[kept, None]
        mask = torch.cat([mask[kept], torch.ones_like(tokens)], dim=1)
    return outputs


def _generate(workload: Workload, precision: str, configuration: Configuration) -> Run:
    torch.set_num_threads(configuration.thread_count)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        workload.model, dtype=TYPES[precision]
    )
    model.to(workload.device)
    start = time.monotonic()
    outputs = []
    for first in range(0, len(workload.prompts), configuration.batch_size):
        batch = workload.prompts[first : first + configuration.batch_size]
        outputs += _decode(model, batch, workload.max_token_count)
    return Run(outputs, time.monotonic() - start)


def sweep(
    store: Store, workload: Workload, precision: str, configurations: list[Configuration]
) -> Sweep:
    name, versions = f"transformers {precision}", [transformers.__version__, torch.__version__]
    generate = functools.partial(_generate, workload, precision)
    runs = {
        each: store.run(f"{name} at {each}", workload, versions, functools.partial(generate, each))
        for each in configurations
    }
    return Sweep(name, runs, list(runs.values()))
