"""Downloads from a hub on loopback, and the cache that huggingface_hub shares."""

import json
import os
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

import huggingface_hub
import pytest
from support.local_hub import NAME, LocalHub

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SIZE = 300_000
SMALL_FILES = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b'{"eos_token_id": 2}',
    "tokenizer.json": b'{"model": {}}',
    "chat_template.jinja": b"{{ messages }}",
}
UNWANTED = {
    "README.md": b"# A model",
    "consolidated.safetensors": b"the weights again",
    "original/config.json": b"{}",
    "onnx/model.onnx": b"and again",
}


class Client:
    """Runs hub_driver with an environment of its own."""

    def __init__(self, program, hub, home):
        self.program = program
        self.cache = home / "hub"
        self.environment = {"HF_ENDPOINT": hub.url + "/", "HF_HOME": str(home)}

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [self.program, *(arguments or [NAME])],
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def folder(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        output, self.log = process.communicate(timeout=60)
        assert process.returncode == 0, output + self.log
        folder, self.commit = output.split("\n")
        return Path(folder)

    def error(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        output, log = process.communicate(timeout=60)
        assert process.returncode == 1, output + log
        return output


@pytest.fixture
def hub():
    server = LocalHub(UNWANTED | SMALL_FILES | {WEIGHTS: random.Random(0).randbytes(SIZE)})
    yield server
    server.stop()


@pytest.fixture
def client(build, hub, tmp_path):
    return Client(build / "test-bin" / "hub_driver", hub, tmp_path / "my home")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def wanted(hub):
    return {path: content for path, content in hub.files.items() if path not in UNWANTED}


def weight_ranges(hub):
    return [request.range for request in hub.requests if request.path.endswith("/" + WEIGHTS)]


def shard(hub, names):
    hub.files.pop(WEIGHTS)
    hub.files |= {name: name.encode() * 100 for name in names}
    hub.files[INDEX] = json.dumps({"weight_map": dict(enumerate(names * 2))}).encode()


def test_only_the_needed_files_are_fetched_and_only_once(hub, client):
    assert contents(client.folder(NAME, "tokenizer")) == SMALL_FILES
    folder = client.folder()
    assert f"Downloading {NAME} (300.0 kB)" in client.log
    assert folder == client.cache / "models--owner--model" / "snapshots" / hub.commit
    assert client.commit == hub.commit
    assert contents(folder) == wanted(hub)
    assert os.readlink(folder / WEIGHTS).startswith("../../blobs/")
    assert client.folder() == folder
    assert client.log == ""
    assert sorted(hub.downloads()) == sorted(wanted(hub))


def test_the_shards_are_those_that_the_index_names(hub, client):
    shard(hub, ["model-1.safetensors", "parts/model #2.safetensors"])
    assert contents(client.folder()) == wanted(hub)


@pytest.mark.parametrize("name", ["../../../x.safetensors", "/x.safetensors", "a\x1b.safetensors"])
def test_a_file_name_cannot_leave_the_snapshot(hub, client, name):
    shard(hub, [name])
    assert f"names {json.dumps(name)}, which is not a file of the model" in client.error()
    assert name not in hub.downloads()


def test_a_checksum_or_a_commit_is_never_taken_for_a_path(hub, client):
    hub.entry_changes["config.json"] = {"oid": "../../elsewhere"}
    assert "config.json: the hub lists no checksum" in client.error()
    hub.commit = "../elsewhere"
    assert "named no valid commit" in client.error()
    assert hub.downloads() == []


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["cut"], [0, SIZE // 2]),
        (["short"], [0, SIZE // 2]),
        (["stall"], [0, SIZE // 2]),
        (["cut", "no-resume"], [0, SIZE // 2]),
        (["cut"] * 5, [SIZE - SIZE // 2**i for i in range(6)]),
        (["busy", "busy"], [0, 0, 0]),
        (["cut", "corrupt"], [0, SIZE // 2, 0]),
        (["long"], [0, 0]),
    ],
)
def test_a_download_survives_faults(hub, client, faults, starts):
    hub.faults[WEIGHTS] = list(faults)
    assert contents(client.folder(HF_HUB_DOWNLOAD_TIMEOUT="1")) == wanted(hub)
    assert weight_ranges(hub) == [f"bytes={start}-" if start else None for start in starts]


@pytest.mark.parametrize("path", [WEIGHTS, "generation_config.json"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("corrupt", "DATA_LOSS: .*: the checksum is"),
        ("long", "DATA_LOSS: .*: the hub sent more"),
        ("busy", "UNAVAILABLE: .*HTTP 503"),
        ("gated", "PERMISSION_DENIED: .*gated.*HF_TOKEN"),
    ],
)
def test_a_lasting_fault_leaves_no_file(hub, client, path, fault, message):
    hub.faults[path] = [fault] * 20
    error = client.error()
    assert re.match(message, error)
    assert path in error
    assert not list(client.cache.glob(f"*/snapshots/*/{path}"))
    assert "HF_HUB_OFFLINE" in client.error(HF_HUB_OFFLINE="1")
    hub.faults.clear()
    assert contents(client.folder()) == wanted(hub)


def test_a_killed_download_is_not_whole_and_resumes(hub, client):
    hub.faults[WEIGHTS] = ["stall"]
    process = client.start()
    assert hub.stalled.wait(60)
    (partial,) = client.cache.glob("*/blobs/*.incomplete")
    while partial.stat().st_size < SIZE // 2 and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.communicate()
    pinned = f"{NAME}@{hub.commit}"
    assert f"{WEIGHTS} is missing or cut short" in client.error(pinned, HF_HUB_OFFLINE="1")
    assert contents(client.folder()) == wanted(hub)
    assert weight_ranges(hub) == [None, f"bytes={SIZE // 2}-"]


def test_a_damaged_snapshot_is_noticed_and_mended(hub, client):
    folder = client.folder()
    (folder / "generation_config.json").unlink()
    assert "generation_config.json is missing" in client.error(HF_HUB_OFFLINE="true")
    (folder / WEIGHTS).write_bytes(b"cut")
    assert contents(client.folder()) == wanted(hub)


def test_processes_share_one_download(hub, client):
    processes = [client.start() for _ in range(4)]
    assert len({process.communicate(timeout=60)[0] for process in processes}) == 1
    assert all(process.returncode == 0 for process in processes)
    assert sorted(hub.downloads()) == sorted(wanted(hub))


def test_the_token_goes_to_the_hub_alone(hub, client):
    other = LocalHub(hub.files)
    hub.other_url = other.url
    try:
        assert contents(client.folder(HF_TOKEN="hf_made_up")) == wanted(hub)
    finally:
        other.stop()
    assert {request.authorization for request in hub.requests} == {"Bearer hf_made_up"}
    assert {request.authorization for request in other.requests} == {None}
    assert any("/tree/" in request.path for request in other.requests)
    assert WEIGHTS in other.downloads()


def test_the_token_file_and_the_cache_variables_are_read(hub, client, tmp_path):
    (tmp_path / "huggingface").mkdir()
    (tmp_path / "huggingface" / "token").write_bytes(b"hf_from_file\r\n")
    folder = client.folder(HF_HOME="", XDG_CACHE_HOME=str(tmp_path))
    assert folder.is_relative_to(tmp_path / "huggingface" / "hub")
    assert {request.authorization for request in hub.requests} == {"Bearer hf_from_file"}
    folder = client.folder(HF_HUB_CACHE="~/models", HOME=str(tmp_path))
    assert folder.is_relative_to(tmp_path / "models")


def test_a_cached_model_needs_no_hub(hub, client):
    assert "is not in the cache" in client.error(HF_HUB_OFFLINE="1")
    folder = client.folder()
    hub.requests.clear()
    assert client.folder(HF_HUB_OFFLINE="1") == folder
    assert client.folder(f"{NAME}@{hub.commit}") == folder
    assert hub.requests == []
    hub.stop()
    assert client.folder() == folder
    assert f"Using the cached {NAME}" in client.log
    assert re.match("UNAVAILABLE: .*the connection to .* failed", client.error("owner/other"))


def test_a_new_commit_takes_over_only_once_it_is_whole(hub, client):
    old = client.folder(f"{NAME}@refs/pr/1")
    hub.commit, hub.files[WEIGHTS], hub.faults[WEIGHTS] = "2" * 40, b"new", ["gated"]
    assert client.folder(f"{NAME}@refs/pr/1") == old
    assert (
        f"Using the cached {NAME}: its update failed: {WEIGHTS}: the model is gated" in client.log
    )
    assert client.folder(f"{NAME}@refs/pr/1", HF_HUB_OFFLINE="1") == old
    assert contents(client.folder(f"{NAME}@refs/pr/1")) == wanted(hub)
    assert client.commit == "2" * 40
    assert hub.downloads().count("config.json") == 1


@pytest.mark.parametrize(
    "header", ["Retry-After: 1", 'RateLimit: "api";r=9;t=999, "resolvers";r=0;t=1']
)
def test_a_rate_limit_is_waited_out(hub, client, header):
    hub.faults[WEIGHTS] = [header]
    start = time.monotonic()
    assert contents(client.folder()) == wanted(hub)
    assert time.monotonic() - start >= 1
    assert "asks to wait 1 s" in client.log


@pytest.mark.parametrize("after", ["86400", "Fri, 31 Dec 2100 23:59:59 GMT"])
def test_a_wait_that_is_too_long_is_named_instead(hub, client, after):
    hub.faults[WEIGHTS] = [f"Retry-After: {after}"]
    assert re.match(r"UNAVAILABLE: .*HTTP 429, and asks to wait \d{5,} s", client.error())


def test_a_cached_model_does_not_wait_for_a_rate_limited_update(hub, client):
    old = client.folder()
    hub.commit, hub.files[WEIGHTS], hub.faults[WEIGHTS] = "2" * 40, b"new", ["Retry-After: 300"]
    assert client.folder() == old


def test_a_refusal_by_the_cdn_is_tried_again_and_is_no_missing_model(hub, client):
    cdn = LocalHub(hub.files)
    hub.other_url = cdn.url
    try:
        cdn.faults[WEIGHTS] = ["expired"] * 6
        assert re.match("UNAVAILABLE: .*redirects to answered HTTP 403", client.error())
        assert contents(client.folder()) == wanted(hub)
    finally:
        cdn.stop()


def test_no_token_is_sent_if_the_user_has_said_so(hub, client):
    client.folder(HF_TOKEN="hf_made_up", HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert {request.authorization for request in hub.requests} == {None}


@pytest.mark.parametrize("suffix", ["", "@" + "1" * 40])
def test_a_cache_that_was_filled_file_by_file_is_completed(hub, client, suffix):
    for name in ["config.json", "tokenizer.json", WEIGHTS]:
        options = {"cache_dir": client.cache, "endpoint": hub.url, "token": False}
        huggingface_hub.hf_hub_download(NAME, name, **options)
    client.folder(NAME + suffix, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    assert "has no generation_config.json" in client.log
    hub.faults["generation_config.json"] = ["gated"]
    assert "generation_config.json" in client.error(NAME + suffix)
    assert contents(client.folder(NAME + suffix)) == wanted(hub)
    assert hub.downloads().count(WEIGHTS) == 1


def theirs(hub, client, **options):
    options |= {"cache_dir": client.cache, "endpoint": hub.url, "token": False}
    return Path(huggingface_hub.snapshot_download(NAME, allow_patterns=[*wanted(hub)], **options))


def test_huggingface_hub_reads_our_cache(hub, client):
    folder = client.folder()
    assert theirs(hub, client, local_files_only=True) == theirs(hub, client) == folder
    assert sorted(hub.downloads()) == sorted(wanted(hub))
    scan = huggingface_hub.scan_cache_dir(client.cache)
    assert [set(repo.refs) for repo in scan.repos] == [{"main"}]
    assert scan.warnings == []


def test_we_read_the_cache_of_huggingface_hub(hub, client):
    folder = theirs(hub, client)
    assert client.folder(HF_HUB_OFFLINE="1") == client.folder() == folder
    shutil.rmtree(folder.parent.parent / "trees", ignore_errors=True)  # As older versions leave it.
    assert client.folder(HF_HUB_OFFLINE="1") == folder
    (folder / WEIGHTS).unlink()
    assert "not whole" in client.error(HF_HUB_OFFLINE="1")
    assert contents(client.folder()) == wanted(hub)
    assert sorted(hub.downloads()) == sorted(wanted(hub))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("owner/modle", "NOT_FOUND: owner/modle: there is no such folder, and .* no such model"),
        (f"{NAME}@v2", "NOT_FOUND: .*no such revision"),
        (f"{NAME}@../x", 'INVALID_ARGUMENT: .*"../x" is not a branch'),
        (f"{NAME}@", 'INVALID_ARGUMENT: .*"" is not a branch'),
        ("./models/smol", "NOT_FOUND: ./models/smol: there is no such folder"),
        ("llama3:8b", "NOT_FOUND: .*OWNER/NAME"),
        ("model.Q4_K_M.gguf", "NOT_FOUND: .*no such file.*OWNER/NAME:TAG"),
        (f"{NAME}:Q4_K_M", "NOT_FOUND: .*GGUF files, but the model has none"),
        (__file__, "INVALID_ARGUMENT: .*this is a file"),
        ("", "INVALID_ARGUMENT: .*empty"),
    ],
)
def test_a_wrong_name_is_explained(client, model, message):
    assert re.match(message, client.error(model))


def test_pickled_weights_are_refused_before_any_download(hub, client):
    hub.files["m.bin"] = hub.files.pop(WEIGHTS)
    assert "save_pretrained" in client.error()
    assert hub.downloads() == []


PARTS = ["Q6_K/m-Q6_K-00001-of-00002.gguf", "Q6_K/m-Q6_K-00002-of-00002.gguf"]
GGUF_FILES = ["m-BF16.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "m.f16.gguf", "mmproj-F16.gguf"]


@pytest.mark.parametrize(
    ("suffix", "files"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":q4_k_xl", ["m-UD-Q4_K_XL.gguf"]),
        (":F16@main", ["m.f16.gguf"]),
        (":m-BF16.gguf", ["m-BF16.gguf"]),
        (":Q6_K", PARTS),
    ],
)
def test_a_tag_fetches_only_its_gguf_files(hub, client, suffix, files):
    del hub.files[WEIGHTS]
    hub.files |= {name: b"GGUF" + name.encode() for name in GGUF_FILES + PARTS}
    path = client.folder(NAME + suffix)
    assert path.read_bytes() == hub.files[files[0]]
    assert hub.downloads() == files
    assert client.folder(NAME + suffix, HF_HUB_OFFLINE="1") == path
    assert re.search('tag "Q4_K".*m-Q4_K_M.gguf', client.error(f"{NAME}:Q4_K"))


def test_safetensors_are_preferred_unless_there_is_a_tag(hub, client):
    hub.files |= {"m-Q8_0.gguf": b"GGUF", PARTS[0]: b"GGUF"}
    assert (client.folder() / WEIGHTS).exists()
    assert client.folder(f"{NAME}:Q8_0").name == "m-Q8_0.gguf"
    assert f"{PARTS[1]} is missing" in client.error(f"{NAME}:Q6_K")


def test_a_folder_is_used_as_it_is(hub, client, tmp_path):
    assert client.folder(tmp_path) == tmp_path
    assert client.commit == ""
    (tmp_path / "model.gguf").touch()
    (tmp_path / "mmproj-model.gguf").touch()
    (tmp_path / "imatrix_unsloth.gguf").touch()
    assert client.folder(tmp_path) == tmp_path / "model.gguf"
    (tmp_path / "other-Q8_0-imatrix.gguf").touch()
    assert "name one of model.gguf, other-Q8_0-imatrix.gguf" in client.error(tmp_path)
    assert hub.requests == []


def test_a_cache_that_cannot_be_written_is_named(client):
    assert re.search("cannot write .*HF_HOME", client.error(HF_HOME=__file__))
