"""The library as others get it: a CMake package for C programs, and a wheel."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from end_to_end.api import PERSON

ROOT = Path(__file__).resolve().parents[3]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_c_program_builds_with_the_installed_package_and_writes_valid_json(build, tmp_path):
    prefix, folder = tmp_path / "my prefix", tmp_path / "build"
    run("cmake", "--install", build, "--component", "library", "--prefix", prefix)
    flags = "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Wpedantic -Werror"
    run(
        "cmake",
        "-GNinja",
        "-S",
        ROOT / "examples/library",
        "-B",
        folder,
        f"-DCMAKE_PREFIX_PATH={prefix}",
        flags,
    )
    run("ninja", "-C", folder)
    texts = {run(folder / "example", json.dumps(PERSON), seed) for seed in range(1, 9)}
    assert len(texts) > 4
    for text in texts:
        jsonschema.validate(json.loads(text), PERSON)

    [library] = prefix.rglob("liblockstep_grammar.so")
    assert not any(name in run("ldd", library) for name in ["grpc", "protobuf", "curl"])
    exported = run("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    assert all(name.startswith("lockstep_") for name in exported)


# transformers and its packages come from the tests' environment, and Lockstep's from the wheels.
WITH_TRANSFORMERS = """
import json, sys
import lockstep_client, lockstep_grammar
assert all(each.__file__.startswith(sys.prefix) for each in (lockstep_client, lockstep_grammar))
import transformers
from lockstep_client.matcher import GrammarClient
from lockstep_client.processors import TransformersProcessor
from lockstep_client.vocabulary import Vocabulary

tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
client = GrammarClient.in_process(Vocabulary.from_transformers(tokenizer))
inputs = tokenizer(["A person, in JSON:"], return_tensors="pt")
processor = TransformersProcessor(client, 60, forced_end=True, schema=sys.argv[2])
[row] = model.generate(**inputs, logits_processor=[processor], max_new_tokens=60)
print(tokenizer.decode(row[inputs.input_ids.shape[1] :], skip_special_tokens=True))
"""
ALONE = """
import lockstep_grammar as library
vocabulary = library.Vocabulary([b"a", b""], [1])
print(library.Matcher(library.Grammar("regex", "aa"), vocabulary).forced_bytes().decode())
"""
RUNTIME = ("linux-vdso", "/lib64/ld-", "/lib/ld-", "libc.", "libm.", "libstdc++.", "libgcc_s.")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["file", "git"])
def test_the_wheel_installs_into_an_empty_environment_and_needs_no_server(source, smol, tmp_path):
    """A git URL gives what has been committed."""
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    pip = [python, "-m", "pip", "--quiet"]
    library, client = f"git+{ROOT.as_uri()}", f"git+{ROOT.as_uri()}#subdirectory=clients/python"
    if source == "file":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, ROOT / "clients/python")
        client, library = sorted(tmp_path.glob("*.whl"))
    run(*pip, "install", library)
    assert run(python, "-c", ALONE, cwd=tmp_path) == "aa\n"
    [module] = (tmp_path / "env/lib").rglob("_native*.so")
    for line in run("ldd", module).splitlines():
        assert line.strip().startswith(RUNTIME) or str(module.parent) in line

    run(*pip, "install", "--no-deps", client)
    (module.parents[1] / "tests.pth").write_text(str(Path(pytest.__file__).parents[1]))
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    text = run(
        python, "-c", WITH_TRANSFORMERS, smol, json.dumps(PERSON), cwd=tmp_path, env=variables
    )
    jsonschema.validate(json.loads(text), PERSON)
