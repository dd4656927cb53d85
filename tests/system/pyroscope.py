"""A stand-in for Pyroscope's /ingest on loopback: its documented rules, and faults on demand."""

import collections
import http.server
import re
import ssl
import threading
import time
import urllib.parse

from pprof_file import Profile

Ingested = collections.namedtuple("Ingested", "service labels since until profile size")


class Refusal(Exception):
    pass


def insist(condition, status, why):
    if not condition:
        raise Refusal(status, why)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        fault = server.faults.popleft() if server.faults else server.standing_fault
        server.attempts.append((time.monotonic(), fault))
        if fault in ("hang", "drop"):
            self.close_connection = True
            if fault == "hang":
                self.rfile.read(1)
            return
        try:
            insist(fault is None, fault, "an injected fault")
            server.ingest(self.path, self.headers, body)
            status, why = 200, ""
        except Refusal as refusal:
            status, why = refusal.args
            if fault is None:
                server.refusals.append(refusal.args)
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "1")
        self.send_header("Content-Length", len(why))
        self.end_headers()
        self.wfile.write(why.encode())


class Pyroscope(http.server.ThreadingHTTPServer):
    """Each request takes the next of `faults`, else `standing_fault`: None, a status, "hang" or
    "drop". The port is held from the start, but refuses connections until start()."""

    def __init__(self, max_bytes=4 << 20, max_samples=16000, headers=None, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.max_bytes, self.max_samples, self.headers = max_bytes, max_samples, headers or {}
        self.faults, self.standing_fault = collections.deque(), None
        self.attempts, self.refusals, self.ingested = [], [], []
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_address[1]}"
        self.started = False
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def start(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        self.started = True
        return self

    def __exit__(self, *exception):
        if self.started:
            self.shutdown()
        self.server_close()

    def ingest(self, target, headers, body):
        url = urllib.parse.urlsplit(target)
        query = dict(urllib.parse.parse_qsl(url.query, errors="strict"))
        insist(url.path == "/ingest", 404, "no such route")
        insist(all(headers[name] == value for name, value in self.headers.items()), 401, "who?")
        insist(query["format"] == "pprof", 400, "unknown format")
        name = re.fullmatch(r"([A-Za-z0-9_./-]+)\{((?:[\w.]+=[^,{}=]+,?)*)\}", query["name"])
        insist(name, 400, "malformed name")
        labels = dict(pair.split("=") for pair in name[2].split(",") if pair)
        since, until, profile = int(query["from"]), int(query["until"]), Profile(body)
        insist(since < until, 400, "an empty span")
        insist(profile.time_ns / 1e9 > time.time() - 3600, 400, "too old")
        insist(profile.size <= self.max_bytes, 413, "too large")
        insist(len(profile.samples) <= self.max_samples, 422, "too many samples")
        insist(not any("-" in kind for kind, _ in profile.types), 400, "bad sample type")
        for sample in profile.samples:
            keys = {"__name__", "service_name", *labels, *sample.labels}
            insist(len(keys) <= 30, 400, "too many labels")
            insist(all(re.fullmatch(r"[A-Za-z0-9_.]+", key) for key in keys), 400, "bad label")
        self.ingested.append(Ingested(name[1], labels, since, until, profile, len(body)))

    def cpu_profiles(self):
        """As the real one does, it takes any sample type with "cpu" in it for CPU time."""
        return [item for item in self.ingested
                if any("cpu" in kind for kind, _ in item.profile.types)]

    def cpu_samples(self, **labels):
        return sum(item.profile.count(**labels) for item in self.cpu_profiles())
