"""What nvcc made of the kernels. The build itself refuses one that spills a register."""

import importlib.metadata
import re
import subprocess
from pathlib import Path

import pytest

SOURCES = sorted((Path(__file__).resolve().parents[3] / "compute_service").rglob("*.cu"))
# Approximate or flushing instructions, float atomics and float tensor cores; and a float multiply
# or add without a rounding mode, which the assembler is free to fuse.
INEXACT = re.compile(
    r"\.(approx|ftz|full)\b|\b(atom|red|w?mma|wgmma)\.\S*(f16|bf16|tf32|f32|f64)"
    r"|\b(add|sub|mul|mad)\.(b?f16|f32|f64)"
)
# The float tensor-core instructions whose sums numerics/tensor_cores.h defines.
DEFINED_MMA = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
DEFINED_WGMMA = "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16"


@pytest.fixture(scope="module")
def kernels(build):
    if not (build / "kernels").is_dir():
        pytest.skip("built without the CUDA toolkit")
    return build / "kernels"


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
@pytest.mark.parametrize("architecture", [80, 90, 100, 120])
def test_a_kernel_is_exact_and_has_only_the_shared_memory_of_its_launch(
    kernels, source, architecture
):
    folder = kernels / source.stem
    assert list(folder.glob(f"*_{architecture}*.cubin"))  # Kernels with wgmma are for 90a.
    [ptx] = (path.read_text() for path in folder.glob(f"*_{architecture}*.ptx"))
    assert ".entry" in ptx
    lines = [
        line for line in ptx.splitlines() if DEFINED_MMA not in line and DEFINED_WGMMA not in line
    ]
    assert [line for line in lines if INEXACT.search(line)] == []
    # Each launch's size is held to that of sm_86 and sm_89 by the emulator and by static_assert.
    assert re.findall(r"^\s*\.shared .*", ptx, re.MULTILINE) == []


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_a_kernel_touches_no_memory_before_the_earlier_ones_have_ended(kernels, source):
    [ptx] = (path.read_text() for path in (kernels / source.stem).glob("*_90*.ptx"))
    for kernel in ptx.split(".entry")[1:]:
        before, found, after = kernel.partition("griddepcontrol.wait")
        assert found
        assert not re.search(r"\b(ld|st|atom)\.(?!param)", before)
        # Only weights may come through the cache that assumes that nothing changes.
        assert not re.search(r"ld\.global\.nc(?!\.L1::no_allocate)", after)


def test_int8_runs_on_the_tensor_cores_and_weights_come_in_16_bytes(kernels):
    texts = {
        name: (kernels / name / f"{name}.compute_80.ptx").read_text()
        for name in ["linear", "fragment_rows"]
    }
    assert "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32" in texts["fragment_rows"]
    assert all("no_allocate.v4.u32" in text for text in texts.values())


def main_loop(listing):
    """The operations of the loop that holds the most `mma` instructions."""
    operations, labels, loops = [], {}, []
    for label, operation, operands in re.findall(
        r"^(\.L_x_\d+):|/\*[0-9a-f]+\*/\s+(?:@\S+ )?([A-Z0-9_]+)(.*);", listing, re.MULTILINE
    ):
        if label:
            labels[label] = len(operations)
            continue
        operations.append(operation)
        target = re.search(r"\.L_x_\d+", operands)
        if operation == "BRA" and target and target[0] in labels:
            loops.append(operations[labels[target[0]] :])
    return max(loops, key=lambda loop: (loop.count("HMMA"), -len(loop)))


@pytest.mark.parametrize("architecture", [80, 90, 100, 120])
@pytest.mark.parametrize("tile", ["Bf16FormatELi1ELi8ELi4", "Mxfp4FormatELi1ELi10ELi4"])
def test_a_prefill_kernel_has_at_most_four_other_instructions_for_each_mma(
    kernels, tile, architecture
):
    """The tiles are the defaults for many rows, as their mangled names spell them."""
    files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    [program] = (file.locate() for file in files if file.name == "nvdisasm")
    [cubin] = (kernels / "fragment_tiles").glob(f"*_{architecture}.cubin")
    listings = subprocess.check_output([program, "-c", cubin], text=True).split("\n.text.")[1:]
    [listing] = (each for each in listings if tile in each.partition(":")[0])
    loop = main_loop(listing)
    assert loop.count("HMMA") >= 64
    # A NOP does no work: on 12.0 the assembler waits with them for the slower tensor core.
    assert len(loop) - loop.count("NOP") <= 5 * loop.count("HMMA")


@pytest.mark.parametrize(
    "line",
    [
        "ex2.approx.f32 a, b",
        "fma.rn.ftz.f32 a",
        "div.full.f32 a",
        "atom.global.add.f32 a",
        "mul.f32 a",
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 a",
    ],
)
def test_the_scan_finds(line):
    assert INEXACT.search(line)
