"""Compiles the repository's protos into the package when it is built."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ProtoHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        protos = Path(self.root).parent.parent / "proto"
        target = Path(self.root) / "src/lockstep_client/protos.binpb"
        # A source distribution has the result, and no protos.
        if not (protos / "lockstep").is_dir() and target.is_file():
            return
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
        command += [f"--descriptor_set_out={target}", "lockstep/compute/v1/compute.proto"]
        subprocess.run(command, cwd=protos, check=True)
