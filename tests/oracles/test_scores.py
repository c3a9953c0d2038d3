"""Biases, penalties, prompt logprobs and choice probabilities against transformers in FP32."""

import collections

import pytest
import torch
import transformers
from support.tiny_models import generate

TOLERANCE = 1e-3


@pytest.fixture(scope="module")
def tokenizer(smol):
    return transformers.AutoTokenizer.from_pretrained(smol)


@pytest.fixture(scope="module")
def logits_of(smol):
    model = transformers.AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)
    return torch.no_grad()(lambda tokens: model(torch.tensor([tokens])).logits[0].double())


def test_biases_and_penalties_act_in_their_order(build, smol, tokenizer, logits_of):
    prompt = tokenizer.encode("red, green, red, green, red,")
    bias = {tokenizer.encode(" red")[0]: 4.5, tokenizer.encode(" green")[0]: -2}
    request = {"prompt_token_ids": prompt, "max_tokens": 14, "logprobs": 0, "logit_bias": bias}
    bias[tokenizer.eos_token_id] = -100
    request |= {"repetition_penalty": 1.1, "presence_penalty": 0.3, "frequency_penalty": 0.6}
    [reply] = generate(build, smol, [request])
    tokens = reply["token_ids"]
    assert len(set(tokens)) < len(tokens)
    rows = logits_of(prompt + tokens)[len(prompt) - 1 :]
    for step, token in enumerate(tokens):
        row = rows[step]
        row[list(bias)] += torch.tensor(list(bias.values()))
        seen = torch.tensor([prompt + tokens[:step]])
        row = transformers.RepetitionPenaltyLogitsProcessor(1.1)(seen, row[None])[0]
        for earlier, count in collections.Counter(tokens[:step]).items():
            row[earlier] -= 0.3 + 0.6 * count
        assert token == row.argmax()
        expected = row.log_softmax(-1)[token].item()
        assert reply["logprobs"][step] == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize("flags", ["", "--prefill-chunk 7 --max-batch 1"])
def test_a_prompt_gets_the_logprobs_of_transformers(build, smol, tokenizer, logits_of, flags):
    prompt = tokenizer.encode("The tide came in, the boats rose, and the gulls left the sand. " * 6)
    requests = [{"prompt_token_ids": prompt, "prompt_logprobs": 2, "max_tokens": n} for n in (0, 2)]
    scored, continued = generate(build, smol, requests, *flags.split())
    expected = logits_of(prompt)[:-1].log_softmax(-1)
    own = expected[range(len(prompt) - 1), prompt[1:]].tolist()
    assert scored["prompt_logprobs"] == pytest.approx(own, abs=TOLERANCE)
    assert [top[0][0] for top in scored["prompt_top_logprobs"]] == expected.argmax(-1).tolist()
    assert continued["prompt_logprobs"] == scored["prompt_logprobs"]
    assert (len(scored["token_ids"]), len(continued["token_ids"])) == (0, 2)


def test_each_choice_gets_the_probability_of_its_tokens(build, smol, tokenizer, logits_of):
    prompt = tokenizer.encode("The largest city of the United States is")
    texts = [" New York", " Los Angeles", " New", " Chicago", " New York City", " the"]
    request = {"prompt_token_ids": prompt, "grammar": texts, "choice_probabilities": True}
    [reply] = generate(build, smol, [request])

    def chance(text):
        tokens = tokenizer.encode(text)
        rows = logits_of(prompt + tokens)[len(prompt) - 1 : -1].log_softmax(-1)
        return rows[range(len(tokens)), tokens].sum().exp().item()

    weights = {text: chance(text) for text in texts}
    # A text keeps only what does not go on into a longer one.
    weights[" New"] -= weights[" New York"]
    weights[" New York"] -= weights[" New York City"]
    expected = [weight / sum(weights.values()) for weight in weights.values()]
    assert reply["choice_probabilities"] == pytest.approx(expected, abs=TOLERANCE)
