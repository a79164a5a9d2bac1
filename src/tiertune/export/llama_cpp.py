"""llama.cpp's programs, as children that end with this process."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import gguf
import httpx

from tiertune.errors import RUN_AGAIN, UserError
from tiertune.files import Json
from tiertune.jobs.llama_cpp import LlamaCpp

_PR_SET_PDEATHSIG = 1
_LONGEST_SOCKET_FOLDER = 70
_LISTED_TOKENS = 32


def write_quantized(programs: LlamaCpp, source: Path, target: Path, kind: str, threads: int) -> None:
    with _child([programs.quantize, source, target, kind, str(threads)]) as (process, output):
        if process.wait():
            raise UserError(f"llama-quantize could not write {kind}. It said: {_last_words(output)}")


def describe_file(path: Path, source: Path, kind: str) -> Json:
    """Where a matrix's rows do not divide into the kind's blocks, llama.cpp quietly takes another type."""
    tensors = gguf.GGUFReader(path).tensors
    weights: Counter[str] = Counter()
    for tensor in tensors:
        weights[tensor.tensor_type.name] += int(tensor.n_elements)
    block, _ = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind.removesuffix("_M")]]
    widths = {int(tensor.shape[0]) for tensor in tensors if tensor.tensor_type.name != "F32"}
    unfit = sorted(width for width in widths if width % block)
    return {
        "kind": kind,
        "bytes": path.stat().st_size,
        "unquantized_bytes": source.stat().st_size,
        "bits_per_weight": 8 * sum(int(tensor.n_bytes) for tensor in tensors) / weights.total(),
        "weights_by_type": dict(weights.most_common()),
        "fallback": {"block": block, "widths": unfit} if unfit else None,
    }


class Server:
    """Says what a GGUF file expects after some tokens. Nothing that it raises quotes them."""

    def __init__(self, client: httpx.Client, process: "subprocess.Popen[bytes]") -> None:
        self._client, self._process = client, process
        self._vocabulary_size: int = self._ask("/v1/models")["data"][0]["meta"]["n_vocab"]
        self._is_whole = cache(self._spells_whole_characters)
        self._whole_token = next(filter(self._is_whole, range(self._vocabulary_size)))
        self.start_row()

    def start_row(self) -> None:
        """Nothing computed so far is used again, so that no row's figures depend on another row."""
        self._known: dict[int, dict[int, float]] = {}
        self._last: Sequence[int] | None = None

    def likeliest(self, tokens: Sequence[int]) -> int:
        known = self._known.get(_key(tokens)) or self._read(tokens, self._whole_token, _LISTED_TOKENS)
        return max(known, key=known.__getitem__)

    def log_probability(self, tokens: Sequence[int], token: int) -> float:
        known = self._known.get(_key(tokens), {})
        if token in known:
            return known[token]
        if self._is_whole(token):
            return self._read(tokens, token, _LISTED_TOKENS)[token]
        # The server gives no figures for a step that writes a part of a character.
        return self._read(tokens, self._whole_token, self._vocabulary_size, keep=token)[token]

    def _read(
        self, tokens: Sequence[int], written: int, listed: int, keep: int | None = None
    ) -> dict[int, float]:
        """The server has no call that scores a text. But it can be made to write any one token, and then
        reports that token's log-probability and the likeliest ones', from before the bias.
        """
        [step] = self._ask(
            "/completion",
            prompt=list(tokens),
            n_predict=1,
            n_probs=listed,
            temperature=0,
            logit_bias=[[written, 1e6]],
            # Given the same tokens again, it would abort as it rewinds a recurrent model by one.
            cache_prompt=self._last not in (None, list(tokens)),
            response_fields=["completion_probabilities"],
        )["completion_probabilities"]
        self._last = list(tokens)
        if step["logprob"] is None:
            raise UserError("In llama.cpp the file's logits are not finite, so it cannot be scored.")
        known = self._known.setdefault(_key(tokens), {})
        for rank, entry in enumerate([step, *step["top_logprobs"]]):
            if rank <= _LISTED_TOKENS or entry["id"] == keep:
                known.setdefault(entry["id"], entry["logprob"])
        return known

    def _spells_whole_characters(self, token: int) -> bool:
        return "\N{REPLACEMENT CHARACTER}" not in self._ask("/detokenize", tokens=[token])["content"]

    def _ask(self, path: str, **body: object) -> Any:
        try:
            answer = self._client.post(path, json=body) if body else self._client.get(path)
        except httpx.TransportError:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            raise UserError(
                f"llama-server stopped answering (exit status {self._process.poll()}), perhaps for lack of "
                f"memory. {RUN_AGAIN}"
            ) from None
        if answer.status_code == httpx.codes.BAD_REQUEST and "exceed_context_size" in answer.text:
            raise UserError(
                "A row and its answer are longer than the model's context, and llama.cpp stops there. "
                "Lower `evaluation.max_new_tokens` or the tier's `max_seq_length`."
            )
        if answer.is_error:
            raise UserError(
                f"llama-server answered {path} with status {answer.status_code}. "
                "tiertune is tested with build b9222 of llama.cpp."
            )
        return answer.json()


@contextmanager
def serve(programs: LlamaCpp, model: Path, *, context: int, threads: int) -> Iterator[Server]:
    """On a Unix socket, in a folder that no other user may enter. It takes the GPU, if its build can."""
    place = (
        tempfile.gettempdir() if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_SOCKET_FOLDER else "/tmp"
    )
    with tempfile.TemporaryDirectory(dir=place) as folder:
        socket = f"{folder}/llama.sock"
        command: list[str | Path] = [programs.server, "--model", model, "--host", socket, "--offline"]
        command += ["--ctx-size", str(context), "--threads", str(threads), "--parallel", "1"]
        command += ["--cache-ram", "0", "--ctx-checkpoints", "0", "--no-warmup", "--no-webui"]
        transport = httpx.HTTPTransport(uds=socket)
        with (
            _child(command) as (process, output),
            httpx.Client(
                transport=transport, base_url="http://llama", timeout=None, trust_env=False
            ) as client,
        ):
            while not _is_ready(client):
                if process.poll() is not None:
                    raise UserError(f"llama-server could not load the file. It said: {_last_words(output)}")
                time.sleep(0.05)
            yield Server(client, process)


def _is_ready(client: httpx.Client) -> bool:
    try:
        return client.get("/health").is_success
    except httpx.TransportError:
        return False


def _key(tokens: Sequence[int]) -> int:
    """The prefixes themselves would take memory by the square of a row's length."""
    return hash(tuple(tokens))


@contextmanager
def _child(command: Sequence[str | Path]) -> Iterator[tuple["subprocess.Popen[bytes]", IO[bytes]]]:
    """What it prints may quote a row, and goes to a file that has no name."""
    # These variables could change its arithmetic, or have it log what it is sent.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    on_linux = sys.platform == "linux"
    follow = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL) if on_linux else None
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            preexec_fn=follow,
        ) as process,
    ):
        try:
            yield process, output
        finally:
            process.kill()


def _last_words(output: IO[bytes]) -> str:
    output.seek(0)
    return " ".join(output.read().decode(errors="replace").split()[-60:]) or "nothing"
