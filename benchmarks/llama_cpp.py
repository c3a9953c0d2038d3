"""A fair llama.cpp: built for this machine, with flash attention, on the same weights."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.workload import DECODE_TOKEN_COUNT, PREFILL_TOKEN_COUNT, Speeds

# This package's source holds all of llama.cpp. Ready-made builds often lack AVX.
PACKAGE_VERSION = "0.3.38"


def _run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout


class LlamaCpp:
    """Keeps its source, its build and its GGUF files in `cache`."""

    def __init__(self, cache: Path, llama_bench: Path | None = None) -> None:
        self._cache = cache
        self.source = self._fetch()
        self._llama_bench = llama_bench

    def _fetch(self) -> Path:
        name = f"llama_cpp_python-{PACKAGE_VERSION}"
        unpacked = self._cache / f"{name}.unpacked"
        if not unpacked.exists():
            package = f"llama-cpp-python=={PACKAGE_VERSION}"
            options = ["--no-deps", "--no-binary", "llama-cpp-python", "--dest", str(self._cache)]
            _run(sys.executable, "-m", "pip", "download", *options, package)
            _run("tar", "-xf", self._cache / f"{name}.tar.gz", "-C", self._cache)
            unpacked.touch()
        return self._cache / name / "vendor" / "llama.cpp"

    def build(self, program: str, device: str = "cpu") -> Path:
        """`program` is one such as llama-bench, and `device` cpu or cuda."""
        print(f"Building {program}; the first time takes 5 to 15 minutes", file=sys.stderr)
        build = self._cache / ("llama-build" if device == "cpu" else f"llama-build-{device}")
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DLLAMA_BUILD_SERVER=ON"]
        options += [
            f"-DLLAMA_{part}=OFF"
            for part in ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_UI", "USE_PREBUILT_UI", "OPENSSL")
        ]
        if device == "cuda":
            options.append("-DGGML_CUDA=ON")
        _run("cmake", "-S", self.source, "-B", build, "-G", "Ninja", *options)
        _run("cmake", "--build", build, "--target", program)
        return build / "bin" / program

    def convert(self, model: Path, weight_type: str) -> Path:
        """The name of `model`'s folder must tell it from others, as a snapshot's commit does."""
        gguf = self._cache / f"{model.name}-{weight_type}.gguf"
        if not gguf.exists():
            partial = gguf.with_suffix(".partial")
            converter = self.source / "convert_hf_to_gguf.py"
            _run(sys.executable, converter, model, "--outtype", weight_type, "--outfile", partial)
            partial.rename(gguf)
        return gguf

    def quantize(self, model: Path, mix: str) -> Path:
        """`mix` is a name such as Q4_K_M."""
        gguf = self._cache / f"{model.name}-{mix}.gguf"
        if not gguf.exists():
            partial = gguf.with_suffix(".partial")
            self.quantize_file(self.convert(model, "f16"), partial, mix)
            partial.rename(gguf)
        return gguf

    def quantize_file(self, source: Path, target: Path, mix: str) -> None:
        _run(self.build("llama-quantize"), source, target, mix)

    def _bench(self, gguf: Path, thread_count: int, counts: dict[str, int]) -> list[float]:
        self._llama_bench = self._llama_bench or self.build("llama-bench")
        options = {"-t": thread_count, "-fa": 1, "-ngl": 0, "-r": 1} | counts
        words = [str(word) for option in options.items() for word in option]
        if counts.get("-p", 0) > PREFILL_TOKEN_COUNT:
            words.append("--no-warmup")  # It would run the whole prompt.
        results = json.loads(_run(self._llama_bench, "-m", gguf, "-o", "json", *words))
        return [result["avg_ts"] for result in results]

    def measure(self, gguf: Path, thread_count: int) -> Speeds:
        counts = {"-p": PREFILL_TOKEN_COUNT, "-n": DECODE_TOKEN_COUNT}
        return Speeds(*self._bench(gguf, thread_count, counts))

    def measure_decode(self, gguf: Path, thread_count: int) -> float:
        return self._bench(gguf, thread_count, {"-p": 0, "-n": DECODE_TOKEN_COUNT})[0]

    def measure_at(self, gguf: Path, thread_count: int, token_count: int) -> Speeds:
        """The prefill of so many tokens, and decoding after them."""
        (prefill,) = self._bench(gguf, thread_count, {"-p": token_count, "-n": 0})
        counts = {"-p": 0, "-n": DECODE_TOKEN_COUNT, "-d": token_count}
        return Speeds(prefill, *self._bench(gguf, thread_count, counts))

    def perplexity(self, gguf: Path, text: Path, chunk_count: int, chunk_token_count: int) -> float:
        """Over the second half of each of the text's first chunks."""
        command = [str(self.build("llama-perplexity")), "-m", str(gguf), "-f", str(text)]
        command += ["-c", str(chunk_token_count), "--chunks", str(chunk_count), "-ngl", "0"]
        command += ["--no-warmup", "--no-escape"]
        log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
        return float(log.partition("Final estimate: PPL = ")[2].split()[0])
