"""Compares a model's logprobs with those of transformers in FP32."""

import random

import pytest
import torch
import transformers
from support.tiny_models import TOKEN_COUNT, generate

TOLERANCE = 1e-3


def assert_logprobs_match(build, folder, prompts, reference=None, *flags, token_count=TOKEN_COUNT):
    """`reference` is a model of transformers or its folder; by default, `folder`."""
    requests = [
        {"prompt_token_ids": prompt, "max_tokens": 8, "temperature": 1, "seed": 5, "logprobs": 20}
        for prompt in prompts
    ]
    replies = generate(build, folder, requests, *flags)
    model = reference or folder
    if not isinstance(model, torch.nn.Module):
        model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    for prompt, reply in zip(prompts, replies, strict=True):
        tokens = reply["token_ids"]
        with torch.no_grad():
            output = model(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=len(tokens))
        expected = output.logits[0].double().log_softmax(-1)
        for step, top in enumerate(reply["top_logprobs"]):
            ids, logprobs = map(list, zip(*top, strict=True))
            near = pytest.approx([reply["logprobs"][step], *logprobs], abs=TOLERANCE)
            assert expected[step, [tokens[step], *ids]].tolist() == near, (len(prompt), step)
            best = expected[step, :token_count].topk(20).values.tolist()
            assert best == pytest.approx(logprobs, abs=TOLERANCE), (len(prompt), step)
        assert len(reply["top_logprobs"]) == len(tokens)


def random_prompts(*lengths):
    seeded = random.Random(2)
    return [[seeded.randrange(3, TOKEN_COUNT) for _ in range(length)] for length in lengths]
