"""A project with a patient's mark wherever a row can leave one, and ways to open its bundle."""

import base64
import json
import zipfile

from huggingface_hub import constants

from support import audited
from support.corpora import jsonl
from support.project import ProjectFolder
from support.web import serving
from tiertune.files import files_under
from tiertune.jobs.evaluation import Evaluate

MARK = "Zzyzx"
MODEL_COMMIT, DATA_COMMIT = "a" * 40, "b" * 40
INTENDED_USE = "Drafts a stage <b>for a registrar</b> to check."
NOTICES = {
    "README.md": b"---\nlanguage: [en\nlicense: apache-2.0\n---\n# The base\n",
    "LICENSE": b"Apache License",
    "NOTICE": b"Copyright The Lab",
}


def rows(count, start=0):
    return [
        {
            "prompt": f"What is the stage of {MARK}'s case {number}?",
            "completion": f"Stage: {MARK}{number % 2}",
            "ward": f"{MARK} {'north' if number % 3 else 'south'}",
            f"{MARK} column": "unused",
        }
        for number in range(start, start + count)
    ]


def create(folder, model, monkeypatch):
    """Signed and evaluated. Its model and one source are from the Hub, and one is a file for each patient."""
    project = ProjectFolder.create(folder / "project", "lab/cases", rows(40), max_steps=1)
    (project / "letters").mkdir()
    project.write_rows(rows(3, 100), f"letters/{MARK}.jsonl")
    audited.write_keys(project.path)
    with project.config() as config:
        config |= {"intended_use": INTENDED_USE, "signing_key": "signing.pem"}
        config["data"]["sources"]["cases"]["licence"] = "CC BY-NC-SA 4.0"
        config["data"]["sources"] |= {
            "letters": {"path": "letters", "split": "test"},
            "public": {"hub": "lab/cases", "split": "train"},
        }
        config["evaluation"] = {
            "max_new_tokens": 2,
            "label": {"pattern": r"Stage: (\w+)"},
            "subgroups": ["ward"],
            "gates": [
                {"metric": "loss", "at_most": 100},
                {"metric": "loss", "each": "ward", "at_most": 0.001},
            ],
        }
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setenv("TIERTUNE_FETCH_ONLY", "1")
    with serving(monkeypatch) as server:
        files = {name: path.read_bytes() for name, path in files_under(model).items()}
        server.publish(MODEL_COMMIT, files | NOTICES, kind="models")
        server.publish(DATA_COMMIT, {"train.jsonl": jsonl(rows(5, 200)).encode()})
        route = f"/api/datasets/lab/cases/revision/{DATA_COMMIT}"
        info = json.loads(server.routes[route][2]) | {"cardData": {"license": ["cc-by-nc-4.0"]}}
        server.routes[route] = (200, {}, json.dumps(info).encode())
        project.build(Evaluate)
    return project


def read(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def every_byte(bundle):
    """With the names of its files, and the signed records out of their base64."""
    files = read(bundle)
    signed = (line for name in files if name.endswith(".intoto.jsonl") for line in files[name].splitlines())
    payloads = [base64.b64decode(json.loads(line)["payload"]) for line in signed]
    return b"".join([*map(str.encode, files), *files.values(), *payloads])
