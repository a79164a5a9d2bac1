"""An OpenAI-compatible server on loopback, and a project that generates its rows with it."""

import json
import random
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tiertune.files import read_json, read_jsonl
from tiertune.jobs.generation import GENERATED, SUMMARY, Generate

WORDS = ("mass", "node", "scan", "pain", "fever", "biopsy", "margin", "lesion", "cough", "left", "right")
VARIABLES = {"cancer": ["prostate", "ovarian", "lung"], "sex": ["female", "male"]}
EXCLUDE = [{"cancer": "prostate", "sex": "female"}, {"cancer": "ovarian", "sex": "male"}]
PROMPT = "Write a case of {cancer} cancer in a {sex} patient, as JSON with history, reasoning and conclusion."


def asked(body):
    return body["messages"][-1]["content"]


def case(body):
    """A case that the request alone decides, and that is like no other."""
    draw = random.Random(f"{body['seed']} {asked(body)}")
    history, reasoning, conclusion = (" ".join(draw.choices(WORDS, k=size)) for size in (16, 6, 4))
    return json.dumps(
        {"history": f"Case {body['seed']}: {history}", "reasoning": reasoning, "conclusion": conclusion}
    )


def completion(text, finish="stop", **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    usage = {"prompt_tokens": 20, "completion_tokens": len((text or "").split())}
    return {"model": "served-name", "choices": [choice], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(body)
            server.keys.add(self.headers.get("Authorization"))
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(server.delay)
        answer = server.answer(body) if self.path == "/v1/chat/completions" else (404, {}, "no such path")
        with server.lock:
            server.in_flight -= 1
        if answer is None:
            self.close_connection = True
            return
        answer = completion(answer) if isinstance(answer, str) else answer
        status, headers, text = answer if isinstance(answer, tuple) else (200, {}, json.dumps(answer))
        with suppress(OSError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(text.encode())} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Teacher(ThreadingHTTPServer):
    """`answer(body)` gives a reply's text, a `completion`, `(status, headers, text)`, or None to hang up."""

    request_queue_size = 256

    def __init__(self, answer, delay):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.answer, self.delay = f"http://127.0.0.1:{self.server_port}/v1", answer, delay
        self.requests, self.keys, self.lock = [], set(), threading.Lock()
        self.in_flight = self.most_in_flight = 0

    def handle_error(self, *_):
        """A client that is killed resets its connections."""


@contextmanager
def teaching(answer=case, delay=0):
    with Teacher(answer, delay) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def add_generated_source(project, teacher, name="synthetic", source=None, **settings):
    """`teacher` is a server, or the keys of a teacher. `source` has the keys beside `generate`."""
    teacher = teacher if isinstance(teacher, dict) else {"url": teacher.url, "model": "lab/teacher"}
    matrix = {} if "variables" in settings else {"variables": VARIABLES, "exclude": EXCLUDE, "rows": 12}
    with project.config() as config:
        generate = {"teacher": teacher, "prompt": PROMPT} | matrix | settings
        config["data"]["sources"][name] = {"generate": generate} | (source or {})


def set_generation(project, name="synthetic", teacher=None, **settings):
    with project.config() as config:
        generate = config["data"]["sources"][name]["generate"]
        generate.update(settings)
        generate["teacher"].update(teacher or {})


def generated(project, name="synthetic"):
    """Builds the source, and returns its rows and its summary."""
    build = project.build(Generate, name)
    return list(read_jsonl(build / GENERATED)), read_json(build / SUMMARY)


def set_check(project, body, name="synthetic"):
    (project / "checks.py").write_text(f"def is_sound(row, variables):\n    {body}\n")
    set_generation(project, name, check="checks.py:is_sound")
