"""A project folder, driven as a user drives one."""

import contextlib
import json
import os
import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import yaml

import tiertune
from support.warm import run_warm
from tiertune.chain.plan import Plan
from tiertune.chain.project import Project
from tiertune.config import load_config
from tiertune.files import read_json, read_jsonl

CHECKOUT = Path(__file__).parents[2]
QUICK_TIER = {
    "lora_r": 4,
    "lora_alpha": 8,
    "max_seq_length": 256,
    "batch_size": 4,
    "gradient_accumulation": 2,
    "learning_rate": 0.01,
    "num_epochs": 2,
    "threads": 1,
}


def staging_rows(count=40):
    stages = ("I", "II", "III", "IV")
    return [
        {"prompt": f"What is the stage of case {number}?", "completion": f"Stage: {stages[number % 4]}"}
        for number in range(count)
    ]


@dataclass(frozen=True)
class ProjectFolder:
    path: Path

    @classmethod
    def create(cls, path, model, rows=None, **tier):
        """One source, `cases`, in `cases.jsonl`, and one tier, `tier1`."""
        path.mkdir(parents=True, exist_ok=True)
        folder = cls(path)
        folder.write_rows(staging_rows() if rows is None else rows)
        folder.write_config(
            {
                "data": {"eval_fraction": 0.2, "sources": {"cases": {"path": "cases.jsonl"}}},
                "tiers": {"tier1": {"model": str(model), **QUICK_TIER, **tier}},
            }
        )
        return folder

    def __truediv__(self, name):
        return self.path / name

    def write_rows(self, rows, name="cases.jsonl"):
        (self / name).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")

    def write_config(self, config):
        (self / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")

    @contextlib.contextmanager
    def config(self):
        """Edit config.yaml as a dict."""
        config = yaml.safe_load((self / "config.yaml").read_bytes())
        yield config
        self.write_config(config)

    def set_tier(self, name="tier1", **settings):
        with self.config() as config:
            config["tiers"].setdefault(name, {}).update(settings)

    def json(self, name):
        return read_json(self / name)

    def jsonl(self, name):
        return list(read_jsonl(self / name))

    def snakemake_command(self, *arguments):
        snakefile = [] if (self / "Snakefile").exists() else ["--snakefile", str(tiertune.SNAKEFILE)]
        return [sys.executable, "-m", "snakemake", *snakefile, "--cores", "1", *arguments]

    def snakemake(self, *arguments, **options):
        """The finished process, with stdout and stderr together in `stdout`."""
        return self._run(self.snakemake_command(*arguments), stderr=subprocess.STDOUT, **options)

    def tiertune(self, *arguments, **options):
        return self._run([sys.executable, "-m", "tiertune", *arguments], stderr=subprocess.PIPE, **options)

    def job(self, stage, name="tier1"):
        """The job as the config now has it. Its paths are relative, so use it under `chdir`."""
        with contextlib.chdir(self.path):
            return stage(Project(load_config(Path("config.yaml"))), name)

    def build(self, stage, name="tier1"):
        """Run the due scripts up to this job in this process, which spares each its imports.

        Returns the job's folder in the store. A user's mistake ends in `SystemExit`.
        """
        target = self.job(stage, name)
        with contextlib.chdir(self.path), mock.patch.dict(os.environ), mock.patch.object(sys, "excepthook"):
            for job in (*target.upstream(), target):
                if Plan().reason(job):
                    script = str(tiertune.SNAKEFILE.parent / "scripts" / f"{job.stage}.py")
                    with mock.patch.object(sys, "argv", [script, job.name]):
                        runpy.run_path(script, run_name="__main__")
            return self.path / target.folder

    def _run(self, command, *, stderr, check=True, env=None, **options):
        """A command with variables or options of its own gets a new Python."""
        if env or options:
            piped = {"text": True, "stdout": subprocess.PIPE, "stderr": stderr}
            done = subprocess.run(command, cwd=self.path, env=os.environ | (env or {}), **piped, **options)
        else:
            done = run_warm(command, cwd=self.path, stderr=stderr)
        assert not check or done.returncode == 0, done.stdout + (done.stderr or "")
        return done
