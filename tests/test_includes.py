"""Each folder includes only what the layout in docs/architecture.md lets it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# A folder may include those before it in its own list, and common/. Its main comes last.
LAYERS = {
    "common": "base gguf tokens hub program rpc",
    "grammar_service": "regex grammar lexer parser schema frontend mask library session server "
    "main.cc",
    "compute_service": "numerics backend checkpoint kv model chat engine grammar_client api server "
    "main.cc",
}
TRANSPORTS = r"cli/|common/rpc/|\w+_service/(grammar_client/channel\.cc|server/|main\.cc)"
SERVING = rf"{TRANSPORTS}|compute_service/(api|grammar_client)/"
# Header: who may include it.
RESTRICTED = {
    r"grpc|.*\.grpc\.pb\.h|common/rpc/(?!grammar_wire)": TRANSPORTS,
    r"google/protobuf/|lockstep/\w+/v1/|common/rpc/": SERVING,
    r"prometheus/|common/program/": rf"{SERVING}|common/program/|grammar_service/session/",
    # The command line hosts the services, and does all else through the typed request.
    r"compute_service/server/(?!service\.h|options\.h)": r"compute_service/server/",
    r"curl/": r"common/hub/",
    r"hwy/|\w+intrin\.h|arm_neon\.h": r"compute_service/backend/cpu/",
    r"cuda|cublas|emulated_": r"compute_service/backend/cuda/",
    r"compute_service/backend/(cpu|cuda)/": r"compute_service/(backend/\w+|engine)/",
    r"regex$": r"nobody",
}


def is_allowed(source, header):
    for pattern, users in RESTRICTED.items():
        if re.match(pattern, header) and not re.match(users, source):
            return False
    top, folder = source.split("/")[:2]
    other_top, other_folder = [*header.split("/"), ""][:2]
    if top == "cli" or other_top not in (*LAYERS, "cli", "tests", "benchmarks"):
        return top != "cli" or other_top not in ("tests", "benchmarks")
    if other_top != top:
        return other_top == "common"
    order = LAYERS[top].split()
    return order.index(other_folder) <= order.index(folder)


def test_every_include_is_allowed():
    includes = [
        (path.relative_to(ROOT).as_posix(), header)
        for top in (*LAYERS, "cli")
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".cc", ".cu", ".h")
        for header in re.findall(r'^#include ["<](.+?)[">]', path.read_text(), re.MULTILINE)
    ]
    assert len(includes) > 500
    assert [each for each in includes if not is_allowed(*each)] == []


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("compute_service/server/a.cc", "grammar_service/mask/matcher.h"),
        ("grammar_service/lexer/a.cc", "grammar_service/parser/stack.h"),
        ("common/base/a.cc", "compute_service/numerics/formats.h"),
        ("compute_service/engine/a.cc", "grpcpp/grpcpp.h"),
        ("compute_service/engine/a.cc", "common/rpc/server.h"),
        ("compute_service/model/a.cc", "immintrin.h"),
        ("compute_service/model/a.cc", "compute_service/backend/cpu/kernels.h"),
        ("cli/a.cc", "tests/support/random.h"),
        ("cli/a.cc", "compute_service/server/http/exchange.h"),
        ("compute_service/api/a.cc", "common/rpc/grpc_status.h"),
        ("compute_service/api/a.cc", "compute_service/server/options.h"),
        ("grammar_service/session/a.cc", "lockstep/grammar/v1/grammar.pb.h"),
    ],
)
def test_the_check_refuses(source, header):
    assert not is_allowed(source, header)
