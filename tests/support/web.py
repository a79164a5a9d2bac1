"""A web server on loopback that can pass for the Hub, and can fail as real ones do."""

import hashlib
import json
import socket
import struct
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

_sleep = time.sleep


def sha256(body):
    return hashlib.sha256(body).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.asked.append(path)
        missing = "EntryNotFound" if path.startswith(tuple(server.commits)) else "RepoNotFound"
        status, headers, body = server.routes.get(path, (404, {"X-Error-Code": missing}, b""))
        headers = {"ETag": sha256(body)} | headers
        mishap = server.mishaps[path].pop(0) if server.mishaps[path] and self.command == "GET" else None
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        server.starts[path] += [start] if self.command == "GET" else []
        start *= server.takes_ranges
        if isinstance(mishap, tuple):
            (status, headers), body = mishap, b""
        elif start >= len(body) > 0:
            status, body = 416, b""
        elif start and status == 200:
            status, headers = 206, headers | {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
        self.send_response(status)
        for name, value in ({"Content-Length": len(body[start:])} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self._send(server.sent_instead.get(path, body)[start:], mishap)

    do_HEAD = do_POST = do_GET

    def _send(self, body, mishap):
        self.wfile.write(body[:100] if mishap in ("cut", "reset") else body)
        if mishap == "reset":
            _sleep(0.1)  # A reset discards what the client has not read.
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """A path's `mishaps` befall its next GETs: a status with headers, or "cut" or "reset" after 100 bytes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes, self.sent_instead, self.asked, self.commits, self.waits = {}, {}, [], [], []
        self.mishaps, self.starts, self.takes_ranges = defaultdict(list), defaultdict(list), True

    def publish(self, commit, files, configs=None, kind="datasets", revision="main"):
        """Make `commit` the head of lab/cases."""
        lfs = {name: {"size": len(body), "pointerSize": 130} for name, body in files.items()}
        siblings = [
            {"rfilename": name, "size": len(body), "lfs": lfs[name] | {"sha256": sha256(body)}}
            for name, body in files.items()
        ]
        info = {"id": "lab/cases", "sha": commit, "siblings": siblings, "cardData": {"configs": configs}}
        tree = [{"type": "file", "path": name, "size": len(body), "oid": "0"} for name, body in files.items()]
        answers = {f"/revision/{commit}": info, f"/revision/{revision}": info}
        if kind == "datasets":  # Some mirrors of models list no tree.
            answers[f"/tree/{commit}"] = tree
        answers |= {f"/paths-info/{commit}": []} | ({"": info} if revision == "main" else {})
        for path, answer in answers.items():
            self.routes[f"/api/{kind}/lab/cases{path}"] = (200, {}, json.dumps(answer).encode())
        folder = f"{'/datasets' * (kind == 'datasets')}/lab/cases/resolve/{commit}/"
        self.commits += [folder, f"/api/{kind}/lab/cases/tree/{commit}/"]
        for name, body in files.items():
            self.routes[folder + name] = (200, {"X-Repo-Commit": commit}, body)


@contextmanager
def serving(monkeypatch):
    """This process's Hub client is pointed at it, and every wait is noted in `waits` and not waited."""
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setattr("time.sleep", server.waits.append)
        try:
            yield server
        finally:
            server.shutdown()
