"""Quantized safetensors that cannot run are refused with the file, the tensor and the cause."""

import re
from functools import partial

import pytest
import torch
from support.quantized_files import (
    FP8,
    Random,
    awq,
    floats,
    fp8,
    gptq,
    integers,
    nvfp4,
    random_model,
)

UP = "model.layers.1.mlp.up_proj"
GPTQ = {"quant_method": "gptq", "group_size": 128}
# It allows every layout of scales that the layers below have.
ANY = GPTQ | {"dynamic": {"a": {"group_size": -1}, "b": {"group_size": 16}}}
FP8_ROWS = partial(fp8, strategy="channel")


def with_row_7(value):
    def spoil(tensor):
        if tensor.dtype == FP8:
            tensor.view(torch.uint8)[7, -1] = 0xFF
        else:
            tensor[7] = value
        return tensor

    return spoil


@pytest.fixture
def run(lockstep, tmp_path):
    def run(model, *flags):
        folder = model.write(tmp_path / "my model")
        result = lockstep("generate", "--model", folder, "--raw", "--prompt", "a", *flags)
        assert result.returncode in (1, 2), result.stderr
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("layer", "part", "spoil", "message"),
    [
        (gptq, "scales", None, "is missing"),
        (gptq, "qzeros", None, "is missing"),
        (gptq, "qzeros", lambda old: old[:, 1:], r"its shape is \[2, 47\].*\[2, 48\]"),
        (gptq, "qweight", lambda old: old[:24], "gives 3 bits.*only 4 and 8"),
        (gptq, "qweight", lambda old: old.T, r"its shape is \[384, 32\]"),
        (gptq, "qweight", lambda old: old.float(), "its type is F32, but must be I32"),
        (gptq, "scales", lambda old: old.repeat(8, 1), "every 16 weights.*multiple of 32"),
        (gptq, "scales", lambda old: old[:, :7], r"\[2, 7\] does not fit 384 by 256"),
        (gptq, "scales", lambda old: old[:, :192], r"\[2, 192\] does not fit"),
        (gptq, "scales", lambda old: old.repeat(2, 1), r"\[4, 384\] does not fit"),
        (FP8_ROWS, "weight_scale", lambda old: old[:128], r"\[128, 1\] does not fit"),
        (integers, "weight_shape", lambda old: old + 1, r"it holds \[385, 257\]"),
        (gptq, "scales", lambda old: old / 0, "a scale of row 0 is not finite"),
        (gptq, "g_idx", with_row_7(1 << 30), "128 columns into each group from 0 to 1"),
        (gptq, "g_idx", with_row_7(-1), "128 columns into each group"),
        (gptq, "bias", with_row_7(1), "no such tensor"),
        (FP8_ROWS, "weight", with_row_7(None), "a weight of row 7 is NaN"),
        (FP8_ROWS, "weight_scale", with_row_7(torch.nan), "a scale of row 7 is not finite"),
        (FP8_ROWS, "weight_scale", None, "is missing"),
        (FP8_ROWS, "weight_scale", lambda old: old.byte(), "its type is U8, but must be BF16"),
        (FP8_ROWS, "weight", lambda old: old.to(torch.float8_e5m2), '"F8_E5M2" is not supported'),
        (nvfp4, "weight_scale", with_row_7(None), "a scale of row 7 is not finite"),
        (nvfp4, "weight_global_scale", lambda old: old * 0, "every scale is finite"),
        (nvfp4, "weight_global_scale", lambda old: old.repeat(2), "must be one number"),
        (partial(integers, sym=False), "weight_zero_point", lambda old: old.char(), "shape must"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_layer_whose_tensors_do_not_go_together_is_refused(run, layer, part, spoil, message):
    model = random_model(lambda _: layer, ANY)
    old = model.tensors.pop(f"{UP}.{part}")
    if spoil:
        model.tensors[f"{UP}.{part}"] = spoil(old)
    error = run(model)
    assert re.search(f'model.safetensors: tensor "{UP}.{part}".*{message}', error), error


def test_a_scale_for_each_row_is_refused_where_groups_are_stated(run):
    assert "in the groups that config.json states" in run(random_model(lambda _: integers, GPTQ))


def test_other_formats_of_compressed_tensors_are_refused_by_name(run):
    config = {"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized"}
    assert '"format" is "mxfp4-pack-quantized"' in run(random_model(lambda _: nvfp4, config))


def test_stacked_experts_in_fp8_are_refused_by_name(run):
    model = random_model(lambda _: floats, ANY, 3)
    model.tensors["model.layers.0.mlp.experts.gate_up_proj"] = Random("").fp8(3, 768, 256)
    assert "only with tensors for each expert" in run(model)


def test_packed_weights_need_their_method_named(run):
    assert "quant_method is awq or gptq" in run(random_model(lambda _: awq, None))


def test_rows_that_are_no_whole_blocks_are_refused(run):
    error = run(random_model(lambda _: FP8_ROWS, ANY, mlp_size=40))
    assert 'down_proj.weight": it has rows of 40 weights' in error


def test_experts_of_different_formats_are_refused(run):
    error = run(random_model(lambda name: floats if ".experts.2." in name else gptq, GPTQ, 3))
    assert re.search(r"experts\.2\.gate_proj.*experts must share one", error), error


def test_an_embedding_with_scattered_groups_is_refused(run):
    model = random_model(lambda _: gptq, GPTQ)
    del model.tensors["model.embed_tokens.weight"]
    parts, _ = gptq(Random(""), 264, 256, desc_act=True)
    model.tensors |= {f"model.embed_tokens.{part}": tensor for part, tensor in parts.items()}
    assert "an embedding cannot have its columns reordered" in run(model)


def test_the_16_bit_modes_and_convert_name_the_format(run, lockstep, tmp_path):
    error = run(random_model(lambda _: FP8_ROWS, ANY), "--precision", "bf16")
    assert "cannot run FP8 weights; use fp32" in error
    result = lockstep(
        "convert", "--model", tmp_path / "my model", "--to", "mxfp4", "--out", tmp_path / "out"
    )
    assert (result.returncode, "its FP8 weights cannot be converted" in result.stderr) == (2, True)
