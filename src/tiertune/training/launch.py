"""Starts training in this process, or in one process per rank under torchrun."""

import ctypes
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tiertune.config import Tier
from tiertune.errors import UserError, exit_on_user_error
from tiertune.files import write_json
from tiertune.logs import start_logging
from tiertune.startup import collect_garbage_rarely
from tiertune.training.spec import TrainSpec
from tiertune.training.stopping import stop_requests

SPEC = "spec.json"
_PR_SET_PDEATHSIG = 1


def train(spec: TrainSpec, log_file: Path) -> None:
    if spec.tier.ranks == 1:
        _train_here(spec)
    else:
        write_json(spec.scratch / SPEC, spec.model_dump(mode="json"))
        run_ranks(spec.tier, spec.scratch, log_file)


def node_rank(tier: Tier) -> int:
    if tier.nodes == 1:
        return 0
    rank = os.environ.get("NODE_RANK") or os.environ.get("SLURM_NODEID")
    if rank is None or "MASTER_ADDR" not in os.environ:
        raise UserError(f"`nodes: {tier.nodes}` needs NODE_RANK and MASTER_ADDR to be set on every node.")
    return int(rank)


def run_ranks(tier: Tier, scratch: Path, log_file: Path, module: str = __name__) -> None:
    """This node's ranks. None starts before every node has joined, so the spec is written by then."""
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    if tier.nodes > 1:
        address, port = os.environ["MASTER_ADDR"], os.environ.get("MASTER_PORT", "29500")
        meeting = [f"--node-rank={node_rank(tier)}", f"--master-addr={address}", f"--master-port={port}"]
    sizes = [f"--nnodes={tier.nodes}", f"--nproc-per-node={tier.gpus}"]
    # On a signal that it handles, torchrun kills the ranks after 30 seconds, even in the middle of a save.
    options = [*meeting, *sizes, "--signals-to-handle=SIGQUIT"]
    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
    try:
        with stop_requests(_stop_ranks):
            torchrun.main([*options, "-m", module, str(scratch / SPEC), str(log_file)])
    except (ChildFailedError, SignalException):
        raise UserError(f"Training stopped before its end; {log_file} says why.") from None


def _stop_ranks() -> None:
    ranks = psutil.Process().children()
    if not ranks:
        raise UserError("Told to stop while no rank was running. The same command resumes.")
    for rank in ranks:
        with suppress(psutil.NoSuchProcess):
            rank.terminate()


def import_backend(spec: TrainSpec) -> None:
    if spec.tier.backend == "unsloth":
        from tiertune.training.unsloth_import import import_unsloth

        import_unsloth(spec.scratch)


def _train_here(spec: TrainSpec) -> None:
    import_backend(spec)
    from tiertune.training.fit import fit

    fit(spec)


@contextmanager
def as_a_rank() -> Iterator[bytes]:
    """For a module that `run_ranks` starts. Yields its spec, and ends the process."""
    if sys.platform == "linux":
        # torchrun puts each rank in a session of its own, where a kill of the run would not reach it.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    collect_garbage_rarely()
    start_logging(Path(sys.argv[2]))
    if int(os.environ["RANK"]):
        logging.getLogger("tiertune").setLevel(logging.ERROR)
    with exit_on_user_error():
        yield Path(sys.argv[1]).read_bytes()
    # FSDP keeps the group's threads alive, and one that wakes while Python shuts down aborts the process.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    with as_a_rank() as given:
        _train_here(TrainSpec.model_validate_json(given))
