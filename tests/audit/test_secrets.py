"""A URL's password and signed query are used for the download, and written nowhere."""

import base64
import json
import logging
import runpy
import shutil
import sys
from unittest import mock

import httpx
import pytest

from support import audited, bundles
from support.audited import FINAL, answer, builds, command
from support.project import CHECKOUT, ProjectFolder
from support.web import Handler, serving, sha256
from tiertune.chain import restating
from tiertune.chain.plan import Plan
from tiertune.config import load_config
from tiertune.jobs.data import Curate, FetchData
from tiertune.jobs.training import Publish
from tiertune.logs import start_logging
from tiertune.urls import scrubbed, without_secrets

SECRET = "HUSH"
SIGNED = f"https://ward:{SECRET}pw@files.invalid/cases.jsonl?X-Amz-Signature={SECRET}sig"


def leaks(project):
    """Signed records are in base64, which would hide a secret from a plain search."""

    def content(path):
        lines = path.read_bytes().splitlines() if path.name.endswith(".intoto.jsonl") else ()
        return path.read_bytes() + b"".join(base64.b64decode(json.loads(line)["payload"]) for line in lines)

    files = (path for top in ("results", ".snakemake") for path in (project / top).rglob("*"))
    return [path for path in files if path.is_file() and SECRET.encode() in content(path)]


def set_address(project, url):
    """The copy is at its path, so nothing is downloaded."""
    with project.config() as config:
        checksum = sha256((project / "cases.jsonl").read_bytes())
        config["data"]["sources"]["cases"] |= {"url": url, "sha256": checksum}


@pytest.fixture(scope="module")
def earlier_release(tmp_path_factory, tiny_llama):
    """Built and signed as releases did that recorded the config whole, and keyed a download on it."""
    project = ProjectFolder.create(tmp_path_factory.mktemp("whole"), tiny_llama, max_steps=1)
    set_address(project, SIGNED)
    audited.write_keys(project.path)
    with project.config() as config:
        config["signing_key"] = "signing.pem"
    with (
        mock.patch("tiertune.chain.provenance.split_secrets", lambda config: (config, {})),
        mock.patch("tiertune.chain.plan.secrets_on_record", lambda _: None),
        mock.patch("tiertune.jobs.data.without_secrets", str),
    ):
        project.build(Publish)
    assert project / FINAL / "provenance/train.tier1.json" in leaks(project)
    return project


@pytest.fixture
def earlier(earlier_release, tmp_path):
    return audited.copy(earlier_release, tmp_path / "earlier")


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("https://me:HUSH@host:8443/a/b.csv?sig=HUSH#HUSH", "https://host:8443/a/b.csv"),
        ("https://HUSH@host/b.csv", "https://host/b.csv"),
        ("https://me@ward.org:HUSH@host/b.csv", "https://host/b.csv"),
        ("https://me:HUSH/HUSH#HUSH?[HUSH]@host/b.csv?to=a@HUSH", "https://host/b.csv"),
        ("https://me:HUSH", "https://me"),
        ("http://me:HUSH@[::1]:80?HUSH", "http://[::1]:80"),
        ("https://host/npm/cases@1.0/b.csv", "https://host/npm/cases@1.0/b.csv"),
    ],
)
def test_an_address_keeps_only_its_scheme_host_and_path(url, kept):
    assert without_secrets(url) == kept
    assert scrubbed(f"No answer ('{url}'). Why? Ask a@b.") == f"No answer ('{kept}'). Why? Ask a@b."


def test_the_server_gets_the_secrets_and_no_file_or_line_does(project, monkeypatch):
    asked, written_meanwhile = [], []

    class Listening(Handler):
        def do_GET(self):
            asked.append((self.path, self.headers["Authorization"]))
            written_meanwhile.extend(leaks(project))  # What a kill would leave.
            super().do_GET()

    body = (project / "cases.jsonl").read_bytes()
    (project / "cases.jsonl").unlink()
    with serving(monkeypatch) as server:
        server.RequestHandlerClass = Listening
        server.routes["/cases"] = (302, {"Location": f"/stored?token={SECRET}"}, b"")
        server.routes["/stored"] = (200, {}, body)
        server.mishaps["/stored"] = [(503, {})]
        url = server.url.replace("//", f"//me:{SECRET}@") + f"/cases?sig={SECRET}"
        given = json.dumps({"sources": {"cases": {"url": url, "sha256": sha256(body)}}})
        done = project.snakemake("results/data/summary.json", "--config", f"data={given}")
    assert (f"/cases?sig={SECRET}", "Basic " + base64.b64encode(b"me:HUSH").decode()) in asked
    assert "Trying again" in done.stdout
    assert (SECRET in done.stdout, written_meanwhile, leaks(project)) == (False, [], [])


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"url": "http://me:HUSH/x@127.0.0.1/a", "sha256": "0" * 64}, "%2F"),
        ({"url": "http://me:a[HUSH]@127.0.0.1/a", "sha256": "0" * 64}, "%5B"),
        ({"url": [f"https://host/{'a' * 100}?s=HUSH"]}, "valid string"),
        ({"max_rows": f"https://host/{'a' * 100}?s=HUSH"}, "valid integer"),
        ({"path": SIGNED}, "does not exist"),
        ({f"url:{SIGNED}": None}, "unknown key"),
    ],
)
def test_no_complaint_quotes_a_secret(project, capsys, monkeypatch, settings, complaint):
    with project.config() as config:
        config["data"]["sources"]["cases"] = {"path": "absent.jsonl"} | settings
    script = str(CHECKOUT / "scripts" / ("fetch_data.py" if "sha256" in settings else "ingest.py"))
    monkeypatch.chdir(project.path)
    monkeypatch.setattr(sys, "argv", [script, "cases"])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    start_logging()
    with mock.patch.dict("os.environ"), pytest.raises(SystemExit):
        runpy.run_path(script, run_name="__main__")
    said = capsys.readouterr().err
    assert (complaint in said, SECRET in said, leaks(project)) == (True, False, [])


def test_other_settings_lose_a_password_and_keep_a_plain_link_or_a_template(project, capsys):
    plain, template = "See https://host/terms?page=2.", "Call https://host/find?key={prompt}"
    with project.config() as config:
        config |= {"container": "docker://me:HUSH@registry/image", "intended_use": plain}
        config["data"]["sources"]["cases"] |= {"licence": f"Ours ({SIGNED})", "system": template}
    start_logging()
    config = load_config(project / "config.yaml")
    source = config.data.sources["cases"]
    assert (config.container, config.intended_use) == ("docker://registry/image", plain)
    assert (source.licence, source.system) == ("Ours (https://files.invalid/cases.jsonl)", template)
    assert "data.sources.cases.licence: the password or key" in capsys.readouterr().err


def test_a_librarys_log_and_a_crash_show_no_secret(monkeypatch, capsys, caplog):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    start_logging()
    with caplog.at_level(logging.INFO, "httpx"):
        answered = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(403))).get(SIGNED)
    with pytest.raises(httpx.HTTPStatusError, match=SECRET) as crash:
        answered.raise_for_status()
    sys.excepthook(crash.type, crash.value, None)
    for said in (caplog.text, capsys.readouterr().err):
        assert "https://files.invalid/cases.jsonl" in said and SECRET not in said


def test_older_records_are_refused_until_they_are_published_again_without_training(earlier, monkeypatch):
    monkeypatch.setattr("tiertune.export.hub.upload", lambda *_, **__: "pushed")
    [old_model] = (earlier / "results/store/publish").glob("*/")
    old_copy = shutil.copytree(earlier / FINAL, earlier / "results/tier1/old")
    trained, weights = builds(earlier, "train").keys(), audited.lasting_bytes(earlier, FINAL)
    for leaving in (("push", FINAL, "team/model"), ("bundle", FINAL, "out.zip")):
        status, said = command(earlier, *leaving)
        assert status == 1 and "data.sources.cases.url" in said and f"`snakemake --cores 1 {FINAL}`" in said
        assert SECRET not in said and not (earlier / "out.zip").exists()
    assert "do not share it" in command(earlier, "verify", FINAL)[1]
    monkeypatch.chdir(earlier.path)
    assert SECRET not in said + Plan().reason(earlier.job(FetchData, "cases"))

    with mock.patch("tiertune.training.launch.train", side_effect=AssertionError("trained again")):
        earlier.build(Publish)
    assert (builds(earlier, "train").keys(), audited.lasting_bytes(earlier, FINAL)) == (trained, weights)
    assert command(earlier, "push", FINAL, "team/model") == (0, "pushed\n")
    assert command(earlier, "bundle", FINAL, "out.zip")[0] == 0
    assert SECRET.encode() not in bundles.every_byte(earlier / "out.zip")
    report = answer(earlier, "verify", FINAL, "--public-key", "signing.pub")
    assert report["ok"] and "train.tier1" in report["notes"][0]["note"]
    assert "a secret was taken out" in command(earlier, "verify", old_copy)[1]
    assert SECRET not in command(earlier, "diff", old_model, FINAL)[1]

    shutil.rmtree(old_copy)
    command(earlier, "store", "--free")
    assert leaks(earlier) == []
    assert answer(earlier, "verify")["ok"]


def test_a_kill_while_a_record_is_written_again_costs_no_build(earlier, capsys):
    shutil.rmtree(earlier / FINAL)  # Else the build would be mended from it.
    with mock.patch.object(restating, "commit", side_effect=SystemExit(137)), pytest.raises(SystemExit):
        earlier.build(Curate, "all")
    earlier.build(Curate, "all")
    assert "made again" not in capsys.readouterr().err


def test_a_parents_older_records_are_refused_with_their_own_way_out(earlier, project):
    project.set_tier(start_from=str(earlier / FINAL), max_steps=1)
    project.build(Publish)
    status, said = command(project, "push", FINAL, "team/model")
    assert status == 1 and "in its own project" in said


def test_a_new_signature_reruns_nothing_and_reproduce_needs_none(earlier, rebuilding_here, monkeypatch):
    earlier.build(Publish)
    set_address(earlier, SIGNED.replace("sig", "next-week"))
    monkeypatch.chdir(earlier.path)
    assert Plan().reason(earlier.job(Publish)) is None
    assert answer(earlier, "reproduce", FINAL)["ok"]


def test_reproduce_asks_for_the_file_that_only_a_secret_would_fetch(earlier, monkeypatch):
    monkeypatch.setattr(
        "tiertune.cli.audit.snakemake", lambda _, folder, **__: ProjectFolder(folder).build(Publish)
    )
    with serving(monkeypatch) as server:
        server.routes["/cases"] = (403, {}, b"")
        set_address(earlier, f"{server.url}/cases?sig={SECRET}")
        earlier.build(Publish)
        (earlier / "cases.jsonl").unlink()
        _, said = command(earlier, "reproduce", FINAL)
    assert "(records keep none), or put a copy at cases.jsonl" in said
