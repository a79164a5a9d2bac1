"""A forger who can write anywhere in a project, and leaves no checksum that does not fit."""

import re
import shutil
from contextlib import contextmanager

from support.audited import answer
from tiertune.chain.store import Request
from tiertune.files import files_under, read_json, sha256_file, sha256_json, write_json

_RECORDS = ("provenance.json", "provenance.sha256", "SHA256SUMS")


@contextmanager
def forging(project):
    """Whatever files the block edits, `tiertune verify` finds no fault after it."""
    results = project / "results"
    # A file with two names would otherwise change under both.
    for path in files_under(results).values():
        shutil.copyfile(path, results / "copy")
        (results / "copy").replace(path)
    known = _digests(results)
    yield
    while True:
        changed = {
            old: new for path, new in _digests(results).items() if (old := known.get(path, new)) != new
        }
        if not changed:
            break
        known = _digests(results)
        _replace(results, changed)
        for path in results.glob("*/*/SHA256SUMS"):
            path.write_text(
                "".join(sorted(path.read_text().splitlines(True), key=lambda line: line.split()[1]))
            )
        for path in results.glob("store/*/*/provenance.json"):
            given = (definition := read_json(path)["predicate"]["buildDefinition"])["externalParameters"]
            inputs = {one["name"]: one["digest"]["sha256"] for one in definition["resolvedDependencies"]}
            key = Request(given["stage"], given["version"], given["settings"], inputs, given["found"]).key
            if key != given["key"]:
                _replace(results, {given["key"]: key, given["key"][:20]: key[:20]})
                moved = path.parent.rename(path.parent.with_name(key[:20]))
                known = {
                    moved / one.relative_to(path.parent) if one.is_relative_to(path.parent) else one: digest
                    for one, digest in known.items()
                }
    for path in results.glob("store/receipts/*.json"):
        fields = {name: value for name, value in read_json(path).items() if name != "checksum"}
        write_json(path, fields | {"checksum": sha256_json(fields)})
    assert answer(project, "verify")["faults"] == []


def _digests(results):
    return {path: sha256_file(path) for path in files_under(results).values()}


def _replace(results, replacements):
    pattern = re.compile("|".join(replacements))
    for path in files_under(results).values():
        if path.name in _RECORDS or path.parent.name in ("provenance", "receipts"):
            path.write_text(pattern.sub(lambda match: replacements[match[0]], path.read_text()))
