"""The tiny models of the saved receipts. A change to one would change its fingerprint."""

import json

from support.scripted_models import HARMONY, write_scripted_model, write_sentencepiece_model

NOISE = 0.03
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
SAMPLING = {"do_sample": True, "temperature": 4.0, "top_k": 20, "top_p": 0.95}


def write_receipt_model(name, folder, smol):
    def write(template, special, plain, script):
        write_scripted_model(folder, smol, template, special, plain, [script], NOISE)

    if name == "qwen":
        write("qwen3", ["<|im_end|>"], TAGS, "\n<think>Hm</think>Let me see<tool_call>")
        (folder / "generation_config.json").write_text(json.dumps(SAMPLING))
    elif name == "qwen-instruct":
        # It wants to think though its template cannot, and then to end within the thinking.
        write("qwen3_instruct_2507", ["<|im_end|>"], TAGS, "\n<think>Hm")
    elif name == "gpt-oss":
        script = "<|start|>assistant<|channel|>analysis<|message|>Let me see<|end|><|start|>"
        write("gptoss", [f"<|{each}|>" for each in HARMONY], [], script)
    else:
        write_sentencepiece_model(folder, ["[/INST]", "▁Yes", "!"], NOISE)
    return folder
