"""A hub on 127.0.0.1, with a second port for large files as the real one has a CDN, that misbehaves on request."""

import hashlib
import json
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

LARGE = 10_000  # Bytes from which a file is in LFS, and is served from the second port.


@dataclass
class Fault:
    """Changes the answer to the first `times` requests whose path holds `where`."""

    where: str
    times: int = 1_000_000
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    ignore_range: bool = False
    omit_length: bool = False
    drop_after: int | None = None  # Bytes of the body.
    stall_after: int | None = None
    silent: bool = False  # Sends not even a status.
    barrier: threading.Barrier | None = None  # Answers only once that many requests wait together.


@dataclass
class Request:
    on_hub: bool
    method: str
    path: str
    range: str | None
    authorization: str | None
    served: int = 0  # Bytes in the body of a successful answer.


@dataclass
class Answer:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


def git_hash(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def etag(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest() if len(data) >= LARGE else git_hash(data)


def entry(name: str, data: bytes) -> dict[str, object]:
    lfs = {"lfs": {"oid": etag(data), "size": len(data), "pointerSize": 130}} if len(data) >= LARGE else {}
    return {"type": "file", "path": name, "size": len(data), "oid": git_hash(data), **lfs}


def refusal(status: int, code: str) -> Answer:
    return Answer(status, {"X-Error-Code": code})


def contents(data: bytes, byte_range: str | None) -> Answer:
    if byte_range is None:
        return Answer(body=data)
    start, _, end = byte_range.removeprefix("bytes=").partition("-")
    first, last = int(start), min(int(end or len(data)), len(data) - 1)
    if first >= len(data):
        return Answer(416)
    return Answer(206, {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1])


class MockHub:
    """Serves one repository: a model, or datasets/OWNER/NAME."""

    def __init__(self, repository: str) -> None:
        self.repository = repository
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.entry_overrides: dict[str, dict[str, object]] = {}
        self.page_size = 1000
        self.gate_token: str | None = None
        self.faults: list[Fault] = []
        self.requests: list[Request] = []
        self.closing = threading.Event()
        self.servers = [Server(self), Server(self)]
        self.url, self.cdn_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)

    def close(self) -> None:
        self.closing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, files: dict[str, bytes], ref: str = "main") -> str:
        commit = git_hash(repr(files).encode())
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def downloads(self) -> list[str]:
        """The names of the files asked of the hub, in order."""
        gets = [request.path for request in self.requests if request.method == "GET" and "/resolve/" in request.path]
        return [unquote(path.split("/resolve/")[1].split("/", 1)[1]) for path in gets]

    def take_fault(self, path: str) -> Fault:
        for fault in self.faults:
            if fault.where in path and fault.times > 0:
                fault.times -= 1
                return fault
        return Fault("")

    def answer(self, request: Request, byte_range: str | None) -> Answer:
        url = urlsplit(request.path)
        if url.path.startswith("/cdn/"):
            commit, name = url.path.removeprefix("/cdn/").split("/", 1)
            return contents(self.commits[commit][unquote(name)], byte_range)
        path = url.path.removeprefix("/api" if self.repository.count("/") == 2 else "/api/models")
        if not path.startswith(f"/{self.repository}/"):
            return refusal(401, "RepoNotFound")
        action, revision, *rest = path.removeprefix(f"/{self.repository}/").split("/", 2)
        commit = self.refs.get(unquote(revision), revision)
        if commit not in self.commits:
            return refusal(404, "RevisionNotFound")
        admitted = self.gate_token is None or request.authorization == f"Bearer {self.gate_token}"
        if action == "revision":
            return Answer(body=json.dumps({"id": self.repository, "sha": commit}).encode())
        if action == "tree":
            return self.page(commit, url.path, int(parse_qs(url.query).get("cursor", ["0"])[0]), admitted)
        if not admitted:
            return refusal(403 if request.authorization else 401, "GatedRepo")
        return self.resolve(commit, unquote(rest[0]), byte_range)

    def page(self, commit: str, path: str, first: int, admitted: bool) -> Answer:
        entries: list[dict[str, object]] = [{"type": "directory", "path": "folder", "size": 0, "oid": "0" * 40}]
        for name, data in sorted(self.commits[commit].items()):
            hidden = len(data) >= LARGE and not admitted
            mask = {"lfs": {"oid": "*" * 64, "size": len(data), "pointerSize": 130}} if hidden else {}
            entries.append({**entry(name, data), **mask, **self.entry_overrides.get(name, {})})
        end = first + self.page_size
        link = {"Link": f'<{self.url}{path}?recursive=true&cursor={end}>; rel="next"'} if end < len(entries) else {}
        return Answer(headers=link, body=json.dumps(entries[first:end]).encode())

    def resolve(self, commit: str, name: str, byte_range: str | None) -> Answer:
        data = self.commits[commit].get(name)
        if data is None:
            answer = refusal(404, "EntryNotFound")
        elif len(data) >= LARGE:
            location = f"{self.cdn_url}/cdn/{commit}/{quote(name)}"
            linked = {"X-Linked-Etag": f'"{etag(data)}"', "X-Linked-Size": str(len(data))}
            answer = Answer(302, {"Location": location, **linked}, b"Found.")
        else:
            answer = contents(data, byte_range)
            answer.headers["ETag"] = f'"{etag(data)}"'
        answer.headers["X-Repo-Commit"] = commit
        return answer


class Server(ThreadingHTTPServer):
    def __init__(self, hub: MockHub, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub = hub
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        hub = self.server.hub
        on_hub = self.server is hub.servers[0]
        request = Request(on_hub, self.command, self.path, self.headers["Range"], self.headers["Authorization"])
        hub.requests.append(request)
        fault = hub.take_fault(self.path)
        if fault.barrier is not None:
            fault.barrier.wait()
        if fault.silent:
            hub.closing.wait()
            return
        answer = hub.answer(request, None if fault.ignore_range else request.range)
        body = answer.body if fault.body is None else fault.body
        request.served = len(body) if answer.status < 300 else 0
        self.send_response(fault.status or answer.status)
        length = {} if fault.omit_length else {"Content-Length": str(len(body))}
        for name, value in {**answer.headers, **length, **fault.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        end = fault.stall_after if fault.drop_after is None else fault.drop_after
        self.close_connection = end is not None or fault.omit_length
        if self.command == "GET":
            self.wfile.write(body[:end])
        if fault.stall_after is not None:
            hub.closing.wait()

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass
