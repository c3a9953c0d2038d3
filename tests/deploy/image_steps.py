"""Runs deploy/Dockerfile's steps in Debian roots, where no container engine can run. Needs root.

Usage: image_steps.py BASE BUILT CONTEXT. BASE is a pristine root, and stands for the base image.
BUILT is a copy in which the checkout at /src has been built, and stands for the build stage's
start, which saves building again. Each image's entry point then serves a constrained request.
"""

import contextlib
import json
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import jsonschema

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE = "/usr/share/doc/lockstep/examples/extract"


@dataclass
class Stage:
    root: Path
    variables: dict = field(default_factory=lambda: {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root"})
    user: str = "0:0"
    folder: str = "/"
    entry_point: list = field(default_factory=list)

    def command(self, *words, bind=None, is_read_only=False):
        """The mounts end with their namespace."""
        root = shlex.quote(str(self.root))
        mounts = [f"mount --bind {root} {root}", f"mount -t proc proc {root}/proc"]
        if bind:
            mounts += [
                f"mkdir -p {root}{bind[1]}",
                f"mount --bind -o ro {shlex.quote(str(bind[0]))} {root}{bind[1]}",
            ]
        if is_read_only:
            mounts += [
                f"mount --bind {root}/cache {root}/cache",
                f"mount -o remount,bind,ro {root}",
            ]
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        inside = [
            "chroot",
            f"--userspec={self.user}",
            self.root,
            "env",
            "-i",
            "-C",
            self.folder,
            *variables,
            *words,
        ]
        return ["unshare", "--mount", "sh", "-ec", "; ".join([*mounts, 'exec "$@"']), "sh", *inside]

    def path(self, inside):
        real = subprocess.check_output(["chroot", self.root, "realpath", inside], text=True)
        return Path(f"{self.root}{real.strip()}")


def build_stages(base, built, context):
    text = re.sub(r"(?m)^#.*\n|\\\n", "", (context / "deploy/Dockerfile").read_text())
    stages = {}
    for line in filter(None, text.splitlines()):
        print("==>", line[:100], file=sys.stderr)
        word, rest = line.split(" ", 1)
        if word == "FROM":
            source, name = rest.split(" AS ")
            parent = stages.get(source, Stage(base))
            root = {"base": base, "build": built}.get(name, base.with_name(name))
            if not root.exists():
                subprocess.run(["cp", "-a", parent.root, root], check=True)
            stage = stages[name] = replace(parent, root=root, variables=dict(parent.variables))
        elif word == "RUN":
            bind = None
            if mount := re.match(r"--mount=type=bind,from=(\S+),source=(\S+),target=(\S+)", rest):
                bind, rest = (stages[mount[1]].path(mount[2]), mount[3]), rest[mount.end() :]
            subprocess.run(
                stage.command("sh", "-c", rest, bind=bind), check=True, stdout=sys.stderr
            )
        elif word == "COPY":
            assert rest == ". ."
            ignored = [
                f"--exclude=./{name}" for name in (context / ".dockerignore").read_text().split()
            ]
            target = stage.path(stage.folder)
            subprocess.run(
                [
                    "find",
                    target,
                    "-mindepth",
                    "1",
                    "-maxdepth",
                    "1",
                    "!",
                    "-name",
                    "build",
                    "-exec",
                    "rm",
                    "-rf",
                    "{}",
                    "+",
                ],
                check=True,
            )
            archive = subprocess.check_output(
                ["tar", "-cC", context, "--format=posix", *ignored, "."]
            )
            subprocess.run(["tar", "-xC", target], input=archive, check=True)
        elif word == "ENV":
            stage.variables |= dict(pair.split("=", 1) for pair in rest.split())
        elif word != "EXPOSE":
            name = {"USER": "user", "WORKDIR": "folder", "ENTRYPOINT": "entry_point"}[word]
            setattr(stage, name, json.loads(rest) if rest.startswith("[") else rest)
    return stages


@contextlib.contextmanager
def serving(stage, *words):
    """Its address. The images listen on every interface, and a test only on loopback."""
    log = stage.root.with_suffix(".log")
    command = stage.command(*words, "--listen", "127.0.0.1:0", is_read_only=True)
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            deadline = time.monotonic() + 600
            while "info: ready" not in log.read_text():
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield re.search(r"listening on (\S+)", log.read_text())[1]
        finally:
            process.terminate()
    assert process.returncode == 0


def extract(stage, *flags):
    prompt = stage.path(f"{EXAMPLE}/prompt.txt").read_text()
    command = stage.command(
        "lockstep",
        "generate",
        "--json",
        "--json-schema",
        f"{EXAMPLE}/schema.json",
        "--max-tokens",
        "200",
        *flags,
        is_read_only=True,
    )
    reply = json.loads(subprocess.check_output(command, input=prompt, text=True))
    jsonschema.validate(
        json.loads(reply["text"]), json.loads(stage.path(f"{EXAMPLE}/schema.json").read_text())
    )
    return reply["digest"]


def main():
    stages = build_stages(*map(Path, sys.argv[1:]))
    grammar, cpu, cuda = (stages[name] for name in ["grammar", "compute", "compute-cuda"])
    assert {each.user for each in (grammar, cpu, cuda)} == {"65532:65532"}
    local = ["--model", MODEL, "--http", "127.0.0.1:0"]
    digests = {extract(cpu, "--model", MODEL)}
    with (
        serving(grammar, *grammar.entry_point) as masks,
        serving(cpu, "lockstep-compute", *local, "--grammar-service", masks) as address,
    ):
        digests.add(extract(grammar, "--server", address))
    with serving(cuda, *cuda.entry_point, "serve", *local, "--device", "auto") as address:
        digests.add(extract(grammar, "--server", address))
    assert len(digests) == 1
    # Left to itself, the CUDA image has the back end and never runs on the CPU.
    result = subprocess.run(
        cuda.command(
            "lockstep", "generate", "--model", MODEL, "--prompt", "a", "--max-tokens", "1"
        ),
        capture_output=True,
        text=True,
    )
    assert "on cuda" in result.stderr or "driver" in result.stderr, result.stderr
    assert "libcublasLt.so.13" in subprocess.check_output(cuda.command("ldconfig", "-p"), text=True)
    print("==> Each image's steps ran, and gave the same valid record", file=sys.stderr)


if __name__ == "__main__":
    main()
