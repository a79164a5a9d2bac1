"""A small project with something of everything that an audit meets, and ways to question it."""

import contextlib
import csv
import io
import json
import os
import re
import shutil
import sys
from unittest import mock

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support.project import ProjectFolder, staging_rows
from tiertune.cli.main import main

FINAL = "results/tier1/final"
REPORT = "results/tier1/eval/report.json"
SAVE_STEPS = 4

NOTES = [
    ("Which note is about the liver?", "The first"),
    ("Which note has no answer at all?", ""),
    ("Which note is far too long? " + "Count the nodes again. " * 200, "This one"),
    ("Which note is about the lung?", "The last"),
]


def create(path, model):
    """Two sources, with a row that is rejected and one that is dropped. The model lies in the project."""
    project = ProjectFolder.create(
        path,
        "model",
        staging_rows(100),
        batch_size=2,
        gradient_accumulation=2,
        lora_r=32,
        lora_alpha=32,
        save_steps=SAVE_STEPS,
    )
    shutil.copytree(model, project / "model")
    with (project / "notes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("prompt", "completion"), *NOTES])
    with project.config() as config:
        config["data"]["sources"]["notes"] = {"path": "notes.csv", "split": "train"}
        config["data"]["max_rejected_fraction"] = 0.5
        config["evaluation"] = {"max_generated_rows": 2, "max_new_tokens": 4}
    return project


def copy(project, path):
    return ProjectFolder(shutil.copytree(project.path, path, symlinks=True))


def write_keys(folder, name="signing"):
    """Returns the paths of the private and the public key."""
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private, public = folder / f"{name}.pem", folder / f"{name}.pub"
    private.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    public.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    return private, public


def command(folder, *arguments, stderr=True):
    """The exit status and the output of `tiertune ARGUMENTS`, run in this process for speed."""
    output = io.StringIO()
    with (
        contextlib.chdir(getattr(folder, "path", folder)),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output if stderr else io.StringIO()),
        mock.patch.object(sys, "argv", ["tiertune", *map(os.fspath, arguments)]),
    ):
        try:
            main()
        except SystemExit as end:
            return end.code, output.getvalue()
    return 0, output.getvalue()


def answer(folder, *arguments):
    return json.loads(command(folder, *arguments, "--json")[1])


def builds(project, stage):
    """Each finished build of a stage, with when its statement was written: equal if none was made again."""
    statements = (project / "results/store" / stage).glob("?" * 20 + "/provenance.json")
    return {path.parent.name: path.stat().st_mtime_ns for path in statements}


def jobs_run(done):
    return set(re.findall(r"^(?:Job \d+:|\[\d+/\d+\]) ([\w-]+\.[\w.-]+)", done.stdout, re.MULTILINE))


def lasting_bytes(project, *folders):
    """The files that are promised to be the same bytes: all but those that hold times and hosts."""
    varying = ("training_metadata.json", "SHA256SUMS", ".snakemake_timestamp")
    files = {
        str(path.relative_to(project.path)): path.read_bytes()
        for folder in folders or ("results/data", FINAL)
        for path in (project / folder).rglob("*")
        if path.is_file() and path.name not in varying and path.parent.name != "provenance"
    }
    assert files
    return files


def flip_byte(path, position=None):
    """Keeps the size and the mtime."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2 if position is None else position] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
