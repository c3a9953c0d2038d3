"""Tiny models that write what a script says, under published chat templates."""

import itertools
import shutil
from importlib.util import find_spec
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
HARMONY = ["return", "constrain", "channel", "start", "end", "message", "call"]


def write_scripted_model(folder, smol, template, special, plain, scripts):
    """A gpt-oss that wants each token of a script after the one before it, and else to end."""
    tokenizer = Tokenizer.from_file(str(smol / "tokenizer.json"))
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens(plain)
    following = {}
    for script in scripts:
        # A list gives the tokens one by one.
        is_text = isinstance(script, str)
        ids = tokenizer.encode(script).ids if is_text else map(tokenizer.token_to_id, script)
        following |= dict(itertools.pairwise(ids))
    shape = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
    end = tokenizer.token_to_id(special[0])
    config = transformers.GptOssConfig(
        vocab_size=tokenizer.get_vocab_size(), num_local_experts=4, eos_token_id=end, **shape
    )
    model = transformers.GptOssForCausalLM(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    model.model.embed_tokens.weight[:, 0] = model.lm_head.weight[end, 0] = 1
    for column, (token, next_token) in enumerate(following.items(), start=1):
        model.model.embed_tokens.weight[token, column] = 1
        model.lm_head.weight[next_token, column] = 2
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    shutil.copy(TEMPLATES / f"{template}.jinja", folder / "chat_template.jinja")
    return folder
