"""Runs llama.cpp's converter on models that borrow SmolLM2's tokenizer, whatever their family.

Usage: run_converter.py SOURCE FOLDER... It writes FOLDER.gguf for each.
"""

import sys

source, *folders = sys.argv[1:]
sys.path[:0] = [source, f"{source}/gguf-py"]

import conversion.base  # noqa: E402
import convert_hf_to_gguf  # noqa: E402

prepare_metadata = conversion.base.TextModel.prepare_metadata


def prepare_with_borrowed_tokenizer(model, vocab_only):
    model.get_vocab_base_pre = lambda _: "smollm"
    model.set_vocab = model._set_vocab_gpt2
    prepare_metadata(model, vocab_only)


conversion.base.TextModel.prepare_metadata = prepare_with_borrowed_tokenizer
for folder in folders:
    sys.argv = ["convert", folder, "--outtype", "f32", "--outfile", f"{folder}.gguf"]
    convert_hf_to_gguf.main()
