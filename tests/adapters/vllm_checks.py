"""The processor as vLLM's sampler loads and calls it. test_adapters.py runs this file."""

import json
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
import torch
import transformers
from end_to_end.api import PERSON
from vllm import SamplingParams
from vllm.config import ModelConfig
from vllm.exceptions import VLLMValidationError
from vllm.v1.worker.gpu.sample import logits_processor as interface

NAME = "lockstep_client.vllm:LockstepProcessor"
LOGIT_COUNT = 49152 + 40  # Models often have rows of padding.


class Sampler:
    """Holds what vLLM's runner would. Its own buffers need a GPU."""

    def __init__(self, smol):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
        self.tokens = {}  # By slot, with the prompt.
        self.states = SimpleNamespace(
            device=torch.device("cpu"),
            max_num_reqs=4,
            vocab_size=LOGIT_COUNT,
            all_token_ids=SimpleNamespace(gpu=torch.zeros(4, 200, dtype=torch.int32)),
            prompt_len=SimpleNamespace(np=np.zeros(4, np.int32)),
            prefill_len=None,
            total_len=None,
        )
        config = SimpleNamespace(model_config=ModelConfig(str(smol)))
        [self.processor] = interface.build_custom_logits_processors(
            config, self.states, False, [NAME]
        )

    def add(self, slot, options, output="", max_tokens=60, **settings):
        prompt = self.tokenizer.encode("A person, in JSON:")
        self.tokens[slot] = prompt + self.tokenizer.encode(output)
        self.states.prompt_len.np[slot] = len(prompt)
        extra = None if options is None else {"lockstep": options}
        return self.processor.add_request(
            slot, SamplingParams(max_tokens=max_tokens, extra_args=extra, **settings)
        )

    def apply(self, logits, slots, drafts=()):
        rows = []
        for slot in slots:
            tokens = self.tokens[slot]
            self.states.all_token_ids.gpu[slot, : len(tokens)] = torch.tensor(tokens)
            rows += [
                (slot, i, token, len(tokens) - 1 + i)
                for i, token in enumerate([tokens[-1], *drafts])
            ]
        mapping, local, inputs, positions = torch.tensor(rows).T
        lengths = np.array([len(self.tokens[slot]) + len(drafts) for slot in slots])
        context = interface.LogitsContext(
            mapping, torch.tensor(slots), np.array(slots), local, inputs, positions, lengths
        )
        return self.processor.apply(logits, context)

    def allowed_texts(self, slot, drafts=()):
        logits = self.apply(torch.zeros(1 + len(drafts), LOGIT_COUNT), [slot], drafts)
        return [
            {self.tokenizer.decode(token) for token in row.isfinite().nonzero()} for row in logits
        ]


@pytest.fixture(scope="module")
def sampler(smol):
    return Sampler(smol)


def test_a_reordered_batch_writes_valid_json_and_leaves_other_requests_alone(sampler, smol):
    model = transformers.AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)
    options = {"schema": PERSON, "forced_end": True}
    assert sampler.add(3, options, max_tokens=20)
    assert sampler.add(1, json.dumps(options), max_tokens=20)
    assert not sampler.add(0, None)
    torch.manual_seed(0)
    for _ in range(20):
        slots = [[3, 1, 0][index] for index in torch.randperm(3)]
        logits = model(torch.tensor([sampler.tokens[slot] for slot in slots])).logits[:, -1]
        logits = sampler.apply(torch.nn.functional.pad(logits.detach(), (0, 40), value=-99), slots)
        assert logits[slots.index(0)].isfinite().all()
        for slot, token in zip(
            slots, logits.softmax(-1).multinomial(1).flatten().tolist(), strict=True
        ):
            sampler.tokens[slot].append(token)
    for slot in (3, 1):
        text = sampler.tokenizer.decode(sampler.tokens[slot][-20:], skip_special_tokens=True)
        jsonschema.validate(json.loads(text), PERSON)


def test_each_draft_token_gets_its_own_mask_also_in_a_resumed_request(sampler):
    sampler.add(2, {"regex": "1234"}, output="1")
    two, three, nine = sampler.tokenizer.encode("239")
    assert sampler.allowed_texts(2, [two, three]) == [{"2"}, {"3"}, {"4"}]
    for wrong in (nine, LOGIT_COUNT - 1):
        first, *rest = sampler.allowed_texts(2, [wrong, three])
        assert (first, list(map(len, rest))) == ({"2"}, [1, 1])
    sampler.tokens[2].append(two)
    assert sampler.allowed_texts(2) == [{"3"}]
    assert not sampler.add(2, None)
    assert sampler.apply(torch.zeros(1, LOGIT_COUNT), [2]).isfinite().all()


def test_a_row_within_the_prompt_is_left_alone(sampler):
    sampler.add(2, {"regex": "1"})
    sampler.tokens[2].pop()
    assert sampler.apply(torch.zeros(1, LOGIT_COUNT), [2]).isfinite().all()


def test_a_request_that_cannot_be_enforced_never_ends_as_if_it_were_complete(sampler):
    assert sampler.add(2, {"lark": "start: <|none|>"}, stop_token_ids=[0])
    [texts] = sampler.allowed_texts(2)
    assert len(texts) == 1
    assert not texts & {sampler.tokenizer.eos_token, sampler.tokenizer.decode(0)}


def test_a_parameter_that_could_leave_no_token_is_refused():
    validate = interface.build_custom_logits_processors_params_validator([NAME])
    with pytest.raises(VLLMValidationError, match="min_tokens"):
        validate(SamplingParams(min_tokens=9, extra_args={"lockstep": {"regex": "1"}}))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"regex": "("}, "column"),
        ({"regx": "a"}, "no option 'regx'"),
        ({"regex": 1}, "regex"),
        ({"choice": 1}, "choice"),
        ({"regex": "a", "forced_end": "false"}, "true or false"),
        ({"regex": "\ud800"}, "surrogate"),
        ({}, "give one of"),
        ("{", "Expecting"),
        ("[]", "expected an object"),
        ({"regex": "a", "forced_end": True}, "max_tokens"),
    ],
)
def test_a_bad_constraint_is_refused_at_admission(options, error):
    validate = interface.build_custom_logits_processors_params_validator([NAME])
    validate(SamplingParams())
    with pytest.raises(VLLMValidationError, match=error):
        validate(SamplingParams(max_tokens=None, extra_args={"lockstep": options}))
