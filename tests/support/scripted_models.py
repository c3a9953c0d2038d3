"""Tiny models that write what a script says, under published chat templates."""

import itertools
import json
import shutil
import string
from importlib.util import find_spec
from pathlib import Path

import numpy
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
HARMONY = ["return", "constrain", "channel", "start", "end", "message", "call"]


def write_scripted_model(folder, smol, template, special, plain, scripts, noise=0.0, repeats=False):
    """A gpt-oss that wants each token of a script after the one before it, and else to end.

    With `noise` in its weights, every token of the prompt shows in the digest. With `repeats`, a
    token may come several times, and a presence penalty of 2 leads through its successors in turn.
    """
    tokenizer = Tokenizer.from_file(str(smol / "tokenizer.json"))
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens(plain)
    following = {}
    for script in scripts:
        # A list gives the tokens one by one.
        is_text = isinstance(script, str)
        ids = tokenizer.encode(script).ids if is_text else map(tokenizer.token_to_id, script)
        for token, next_token in itertools.pairwise(ids):
            following[token] = [*(following.get(token, []) if repeats else []), next_token]
    shape = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
    end = tokenizer.token_to_id(special[0])
    config = transformers.GptOssConfig(
        vocab_size=tokenizer.get_vocab_size(), num_local_experts=4, eos_token_id=end, **shape
    )
    model = transformers.GptOssForCausalLM(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    model.model.embed_tokens.weight[:, 0] = model.lm_head.weight[end, 0] = 1
    for column, (token, next_tokens) in enumerate(following.items(), start=1):
        model.model.embed_tokens.weight[token, column] = 1
        for rank, next_token in enumerate(dict.fromkeys(next_tokens)):
            model.lm_head.weight[next_token, column] = (
                2 - rank / 64 - (repeats and next_token == end)
            )
    random = numpy.random.RandomState(1)  # NumPy keeps this generator's numbers for good.
    for _, weight in sorted(model.named_parameters()) if noise else []:
        weight += torch.from_numpy(random.uniform(-noise, noise, weight.shape)).float()
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    path = template if isinstance(template, Path) else TEMPLATES / f"{template}.jinja"
    shutil.copy(path, folder / "chat_template.jinja")
    return folder


def write_sentencepiece_model(folder, script, noise=0.0):
    """A scripted model under Mistral's template, whose decoder strips a leading space."""
    merges = [("Y", "e"), ("Ye", "s"), ("N", "o"), ("▁", "Yes"), ("▁", "No")]
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    pieces += [*string.ascii_letters, *string.digits, *string.punctuation, *map("".join, merges)]
    ids = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    special = ["</s>", "<s>", "[INST]", "[/INST]"]
    return write_scripted_model(folder, folder, "mistral", special, [], [script], noise)
