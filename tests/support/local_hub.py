"""A Hugging Face hub on loopback that holds one model and fails on request."""

import hashlib
import json
import threading
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

NAME = "owner/model"
PAGE_SIZE = 4


@dataclass
class Request:
    path: str
    authorization: str | None
    range: str | None


def _entry(path: str, content: bytes) -> dict[str, Any]:
    blob_id = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
    entry = {"type": "file", "path": path, "size": len(content), "oid": blob_id}
    if path.endswith(".safetensors"):
        sha256 = hashlib.sha256(content).hexdigest()
        entry |= {"oid": "0" * 40, "lfs": {"oid": sha256, "size": len(content), "pointerSize": 134}}
    return entry


class LocalHub(ThreadingHTTPServer):
    """Serves from the start. `faults[path]` lists what goes wrong with its next requests."""

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files
        self.commit = "1" * 40
        self.revisions = {"main", "refs/pr/1"}
        self.faults: dict[str, list[str]] = defaultdict(list)
        self.entry_changes: dict[str, dict[str, Any]] = defaultdict(dict)
        self.other_url: str | None = None  # Where files and further pages are sent.
        self.requests: list[Request] = []
        self.stalled = threading.Event()
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def stop(self) -> None:
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def downloads(self) -> list[str]:
        return [r.path.split("/", 5)[5] for r in self.requests if "/resolve/" in r.path]


class _Handler(BaseHTTPRequestHandler):
    server: LocalHub

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_GET(self) -> None:
        hub, url = self.server, urlsplit(self.path)
        path = unquote(url.path)
        if self.command == "GET":
            hub.requests.append(Request(path, self.headers["Authorization"], self.headers["Range"]))
        if path.startswith(f"/api/models/{NAME}/tree/"):
            self._list(int(parse_qs(url.query).get("cursor", ["0"])[0]))
        elif path.startswith(f"/api/models/{NAME}/revision/") or path == f"/api/models/{NAME}":
            self._describe(path.partition("/revision/")[2] or "main")
        elif path.startswith(f"/{NAME}/resolve/") and hub.other_url:
            self._reply(302, {"Location": hub.other_url + self.path})
        elif path.startswith(f"/{NAME}/resolve/"):
            self._send_file(path.split("/", 5)[5])
        else:
            self._reply(401, {"X-Error-Message": "Invalid username or password."})

    def _reply(self, status: int, headers: dict[str, str], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def _describe(self, revision: str) -> None:
        hub = self.server
        if revision in hub.revisions or revision == hub.commit:
            self._reply(200, {}, json.dumps({"id": NAME, "sha": hub.commit}).encode())
        else:
            self._reply(404, {"X-Error-Code": "RevisionNotFound"})

    def _list(self, cursor: int) -> None:
        hub, end = self.server, cursor + PAGE_SIZE
        entries = [_entry(path, data) | hub.entry_changes[path] for path, data in hub.files.items()]
        link = f'<{hub.other_url or hub.url}{urlsplit(self.path).path}?cursor={end}>; rel="next"'
        headers = {"Link": link} if end < len(entries) else {}
        self._reply(200, headers, json.dumps(entries[cursor:end]).encode())

    def _send_file(self, path: str) -> None:
        hub = self.server
        fault = hub.faults[path].pop(0) if hub.faults[path] else None
        if fault == "busy":
            return self._reply(503, {"RateLimit": '"resolvers";r=499;t=280'})
        if fault == "expired":
            return self._reply(403, {}, b"<Error>Request has expired</Error>")
        if fault and ": " in fault:
            return self._reply(429, dict([fault.split(": ")]))
        if fault == "gated":
            return self._reply(401, {"X-Error-Code": "GatedRepo"})
        content = hub.files[path]
        entry = _entry(path, content)
        headers = {"ETag": f'"{entry.get("lfs", entry)["oid"]}"', "X-Repo-Commit": hub.commit}
        start = 0
        if self.headers["Range"] and fault != "no-resume":
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        body = content[start:]
        if fault in ("cut", "stall"):
            headers["Content-Length"] = str(len(body))
        if fault in ("cut", "stall", "short"):
            body = body[: len(body) // 2]
        if fault in ("corrupt", "long"):
            body = body[::-1] if fault == "corrupt" else body + b"!"
        self._reply(206 if start else 200, headers, body)
        if fault == "stall":
            hub.stalled.set()
            hub.stopped.wait(60)
