"""A Hugging Face Hub on loopback, with one repository and faults on demand."""

import base64
import contextlib
import hashlib
import json
import re
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/model"


def in_lfs(name):
    return name.endswith((".safetensors", ".bin", ".parquet"))


def git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def etag(name, content):
    return hashlib.sha256(content).hexdigest() if in_lfs(name) else git_id(content)


@dataclass
class Seen:
    """A request that arrived."""

    server: str  # "hub" or "cdn"
    path: str
    headers: Message


@dataclass
class Fault:
    """Spoils the next `times` requests whose path matches `pattern`."""

    pattern: str
    times: int = 1
    status: int | None = None  # answers with this status and these headers instead
    headers: dict | None = None
    body: bytes | None = None  # sends this instead
    cut_after: int | None = None  # sends only so many bytes of the body
    stall: bool = False  # then keeps the connection open until FakeHub.release is set
    ignore_range: bool = False


class FakeHub:
    """Like the real one, it pages listings and redirects LFS files to a second server."""

    def __init__(self, tls=None, dataset=None):
        """With `dataset`, the repository is the dataset of that name."""
        self.repo = dataset or REPO
        self.api = f"/api/{'datasets' if dataset else 'models'}/{self.repo}"
        self.page = f"/datasets/{dataset}" if dataset else f"/{REPO}"
        self.commits = {}
        self.refs = {}
        self.large_files = {}  # that were uploaded, by their hashes
        self.seen = []
        self.faults = []
        self.token = None  # if set, the repository needs it
        self.gated = False  # with a token: anyone may list the files, without their LFS hashes
        self.page_size = 1000
        self.link_base = None  # of the links to further pages
        self.edit_entry = lambda entry: entry
        self.private = None  # what the request that created it asked for
        self.pace = lambda path, body: [body]  # gives the pieces of an answer, in its own time
        self.release = threading.Event()
        self.lock = threading.Lock()
        self.servers = []
        self.url = self._listen("hub", tls)
        self.cdn_url = self._listen("cdn", tls)

    def _listen(self, role, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def close(self):
        self.release.set()
        while self.servers:
            server = self.servers.pop()
            server.shutdown()
            server.server_close()

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(b"commit %d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    @property
    def files(self):
        return self.commits[self.refs["main"]]

    def fail(self, pattern, **fault):
        self.faults.append(Fault(pattern, **fault))

    def take_fault(self, path):
        with self.lock:
            for fault in self.faults:
                if fault.times > 0 and re.search(fault.pattern, path):
                    fault.times -= 1
                    return fault
        return Fault("")

    def cdn_ranges(self):
        """The Range header of each request for an LFS file's content."""
        return [seen.headers["Range"] for seen in self.seen if seen.server == "cdn"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.hub = self.server.hub
        self.hub.seen.append(Seen(self.server.role, self.path, self.headers))
        self.fault = self.hub.take_fault(self.path)
        url = urlsplit(self.path)
        if self.fault.status:
            self.reply(self.fault.status, b"fault", self.fault.headers)
        elif match := re.fullmatch(r"/cdn/(\w+)/(.+)", url.path):
            self.send_file(self.hub.commits[match[1]][unquote(match[2])], {})
        elif url.path == self.hub.api:
            self.serve_repo("revision", "main", "")
        elif match := re.fullmatch(rf"{self.hub.api}/(revision|tree)/([^/]+)/?(.*)", url.path):
            self.folder = unquote(match[3])
            self.serve_repo(match[1], unquote(match[2]), url.query)
        elif match := re.fullmatch(rf"{self.hub.page}/resolve/([^/]+)/(.+)", url.path):
            self.serve_repo("resolve", unquote(match[1]), match[2])
        else:
            self.refuse(404, "RepoNotFound")

    do_HEAD = do_GET

    def do_POST(self):
        """What an upload without Xet needs."""
        hub = self.hub = self.server.hub
        self.fault = hub.take_fault(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = {}
        if self.path == "/api/repos/create":
            answer = {"url": hub.url + hub.page}
            if hub.commits:
                return self.reply(409, json.dumps(answer).encode())
            hub.private = {"private": True, "public": False}.get(json.loads(body).get("visibility"))
            hub.publish({".gitattributes": b"*.parquet filter=lfs"})
        elif "/preupload/" in self.path:
            answer = json.loads(body)
            for file in answer["files"]:
                file["uploadMode"] = "lfs" if in_lfs(file["path"]) else "regular"
                file["shouldIgnore"] = False
        elif self.path.endswith("/lfs/objects/batch"):
            answer = {"objects": json.loads(body)["objects"]}
            for item in answer["objects"]:
                item["actions"] = {"upload": {"href": f"{hub.cdn_url}/lfs/{item['oid']}"}}
        elif self.path.startswith("/lfs/"):
            hub.large_files[hashlib.sha256(body).hexdigest()] = body
        elif "/commit/" in self.path:
            files = dict(hub.files)
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "lfsFile":
                    files[line["value"]["path"]] = hub.large_files[line["value"]["oid"]]
                elif line["key"] == "deletedFile":
                    del files[line["value"]["path"]]
            commit = hub.publish(files)
            answer = {"commitOid": commit, "commitUrl": f"{hub.url}{hub.page}/commit/{commit}"}
        return self.reply(200, json.dumps(answer).encode())

    do_PUT = do_POST

    def serve_repo(self, action, revision, rest):
        hub = self.hub
        commit = hub.refs.get(revision, revision)
        authorization = self.headers["Authorization"]
        allowed = hub.token is None or authorization == f"Bearer {hub.token}"
        if not hub.commits or (not allowed and not hub.gated):
            self.refuse(401, "RepoNotFound")
        elif not allowed and action == "resolve":
            self.refuse(403 if authorization else 401, "GatedRepo")
        elif commit not in hub.commits:
            self.refuse(404, "RevisionNotFound")
        elif action == "revision":
            info = {"id": hub.repo, "sha": commit, "private": hub.private}
            self.reply(200, json.dumps(info).encode())
        elif action == "tree":
            self.send_listing(commit, parse_qs(rest), allowed)
        else:
            self.resolve(commit, rest)

    def send_listing(self, commit, query, allowed):
        start = int(query.get("cursor", [0])[0])
        recursive = query.get("recursive", ["true"])[0].lower() == "true"
        top = self.folder and f"{self.folder}/"
        files = {n: c for n, c in self.hub.commits[commit].items() if n.startswith(top)}
        if top and not files:
            return self.refuse(404, "EntryNotFound")
        inner = {n: top + n[len(top) :].split("/")[0] for n in files if "/" in n[len(top) :]}
        folders = [] if recursive else sorted(set(inner.values()))
        entries = [{"type": "directory", "path": path, "oid": "0" * 40} for path in folders]
        for name, content in files.items():
            if name in inner and not recursive:
                continue
            entry = {"type": "file", "path": name, "size": len(content), "oid": git_id(content)}
            if in_lfs(name):
                oid = etag(name, content) if allowed else "*" * 64
                entry["lfs"] = {"oid": oid, "size": len(content), "pointerSize": 134}
            entries.append(self.hub.edit_entry(entry))
        end = start + self.hub.page_size
        link = f"{self.hub.link_base or self.hub.url}{self.hub.api}/tree/{commit}?cursor={end}"
        headers = {"Link": f'<{link}>; rel="next"'} if end < len(entries) else {}
        return self.reply(200, json.dumps(entries[start:end]).encode(), headers)

    def resolve(self, commit, quoted_name):
        name = unquote(quoted_name)
        content = self.hub.commits[commit].get(name)
        headers = {"X-Repo-Commit": commit}
        if content is None:
            self.reply(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
        elif in_lfs(name):
            headers["X-Linked-Etag"] = f'"{etag(name, content)}"'
            headers["X-Linked-Size"] = len(content)
            headers["Location"] = f"{self.hub.cdn_url}/cdn/{commit}/{quoted_name}"
            self.reply(302, b"Found", headers)
        else:
            self.send_file(content, headers | {"ETag": f'"{etag(name, content)}"'})

    def send_file(self, content, headers):
        match = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if not match or self.fault.ignore_range:
            self.reply(200, content, headers)
        else:
            span = f"bytes {match[1]}-{len(content) - 1}/{len(content)}"
            self.reply(206, content[int(match[1]) :], headers | {"Content-Range": span})

    def refuse(self, status, code):
        self.reply(status, b"{}", {"X-Error-Code": code})

    def reply(self, status, body, headers=None):
        if self.fault.body is not None:
            body = self.fault.body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            for piece in self.hub.pace(self.path, body[: self.fault.cut_after]):
                self.wfile.write(piece)
        if self.fault.stall:
            self.hub.release.wait()
        if self.fault.cut_after is not None:
            self.close_connection = True
