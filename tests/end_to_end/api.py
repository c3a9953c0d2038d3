"""Clients made from the protos alone, as a user of another language would make them."""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path


def generate_modules(*names):
    # In a process of its own: grpc_tools' protobuf clashes with that of conda-forge's PyTorch.
    protos = Path(__file__).resolve().parents[2] / "proto"
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{protos}", *outputs]
        subprocess.run([*protoc, *protos.rglob("*.proto")], check=True)
        sys.path.append(folder)
        return [importlib.import_module(f"lockstep.{name}") for name in names]


grammar, grammar_grpc, compute, compute_grpc = generate_modules(
    "grammar.v1.grammar_pb2",
    "grammar.v1.grammar_pb2_grpc",
    "compute.v1.compute_pb2",
    "compute.v1.compute_pb2_grpc",
)

TIMEOUT_SECONDS = 300

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 12}, "age": {"enum": [18, 36, 72]}},
    "required": ["name", "age"],
    "additionalProperties": False,
}


def chat(text, **fields):
    messages = [{"role": "user", "content": text}]
    return compute.Generation(prompt={"chat": {"messages": messages}}, **fields)


def raw(text, **fields):
    return compute.Generation(prompt={"text": text}, **fields)


def endless(**fields):
    """A request that goes on until it is stopped, whatever the model prefers."""
    return raw("a", constraint={"regex": "(a ){4000}"}, **fields)


class ComputeClient:
    def __init__(self, channel):
        self.stub = compute_grpc.ComputeServiceStub(channel)

    def generate(self, generation, timeout=TIMEOUT_SECONDS):
        return self.stub.Generate(compute.GenerateRequest(generation=generation), timeout=timeout)

    def stream(self, generation):
        request = compute.GenerateStreamRequest(generation=generation)
        return self.stub.GenerateStream(request, timeout=TIMEOUT_SECONDS)

    def tokenize(self, **fields):
        request = compute.TokenizeRequest(**fields)
        return list(self.stub.Tokenize(request, timeout=TIMEOUT_SECONDS).token_ids)

    def info(self):
        return self.stub.GetModelInfo(compute.GetModelInfoRequest(), timeout=TIMEOUT_SECONDS)
