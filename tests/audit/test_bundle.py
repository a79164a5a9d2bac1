import json
import shutil
import zipfile
from pathlib import Path

import pytest
import yaml
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from markdown_it import MarkdownIt
from packageurl import PackageURL

from support import audited, bundles
from support.audited import FINAL, answer, command, flip_byte
from support.bundles import DATA_COMMIT, MARK, MODEL_COMMIT, NOTICES
from support.llama_cpp import require_llama_cpp
from support.project import ProjectFolder
from tiertune.files import sha256_file
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.export import Convert, Merge
from tiertune.jobs.licences import is_non_commercial
from tiertune.jobs.model_files import stated_licence
from tiertune.jobs.quantized import GateQuantized
from tiertune.jobs.training import Publish

FIRST_RELEASE = Path(__file__).parents[1] / "fixtures/results-0.1.0.tar.xz"
KEY = ("--public-key", "signing.pub")


@pytest.fixture(scope="module")
def marked(tmp_path_factory, tiny_llama):
    with pytest.MonkeyPatch.context() as monkeypatch:
        project = bundles.create(tmp_path_factory.mktemp("marked"), tiny_llama, monkeypatch)
    assert command(project, "bundle", FINAL, "out.zip")[0] == 0
    return project


@pytest.fixture
def own(marked, tmp_path):
    return audited.copy(marked, tmp_path / "own")


@pytest.fixture
def alone(marked, tmp_path):
    """What the auditor has."""
    for name in ("out.zip", "signing.pub"):
        shutil.copy(marked / name, tmp_path)
    return tmp_path


def document(project, name):
    content = bundles.read(project / "out.zip")[name].decode()
    return json.loads(content) if name.endswith(".json") else content


def header(card):
    return yaml.safe_load(card.split("---\n")[1])


def faults(folder, *arguments):
    report = answer(folder, "verify", "out.zip", *arguments)
    assert report["ok"] == (not report["faults"])
    return [fault["path"] for fault in report["faults"]]


def zip_again(path, entries, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, content in entries:
            archive.writestr(name, content)


def test_a_bundle_verifies_anywhere_zipped_or_not(marked, alone):
    shutil.unpack_archive(alone / "out.zip", alone / "unzipped")
    for folder, path in ((alone, "out.zip"), (alone, "unzipped"), (marked, "out.zip")):
        report = answer(folder, "verify", path, *KEY)
        assert report["ok"] and report["signed_by"]
    audited.write_keys(alone, "other")
    assert faults(alone, "--public-key", "other.pub") == ["out.zip/provenance/signed.intoto.jsonl"]


def test_no_mark_of_a_patient_is_in_it(marked):
    for name in ("tier1/eval/report.json", "data/summary.json", "tier1/final/provenance/ingest.letters.json"):
        assert MARK in (marked / "results" / name).read_text()
    assert MARK.lower().encode() not in bundles.every_byte(marked / "out.zip").lower()
    letters = document(marked, "data-summary.json")["sources"]["letters"]
    assert letters["files_sha256"] == [sha256_file(marked / f"letters/{MARK}.jsonl")]
    assert "ingest.letters" in document(marked, "README.md")
    assert "provenance/ingest.letters.json (it is left out" in command(marked, "verify", "out.zip")[1]


def test_no_class_group_or_rejected_row_is_in_a_classifiers_bundle(tmp_path, tiny_llama):
    project = ProjectFolder.create(tmp_path / "project", tiny_llama, task="classification", max_steps=1)
    rows = [row | {"patient": f"{MARK}{number // 2}"} for number, row in enumerate(bundles.rows(40))]
    project.write_rows([*rows, {"prompt": MARK, "completion": ""}], f"ward {MARK}.jsonl")
    with project.config() as config:
        config["data"]["sources"]["cases"] = {"path": "ward *.jsonl", "group_by": "patient"}
    project.build(Publish)
    with project.config() as config:
        config["evaluation"] = {
            "production": str(shutil.copytree(project / FINAL, tmp_path / "last-week")),
            "subgroups": ["patient"],
            "gates": [{"metric": "loss", "of": "production", "each": "patient", "at_most": 1}],
        }
    project.set_tier(max_steps=2)  # The report then reads a list of rows that is not this model's.
    project.build(Evaluate)
    assert MARK in (project / FINAL / "training_metadata.json").read_text()
    assert answer(project, "bundle", FINAL, "out.zip")["has_results"] and faults(project) == []
    assert "| Metric | Production |" in document(project, "README.md")
    assert MARK.lower().encode() not in bundles.every_byte(project / "out.zip").lower()


def test_the_card_has_the_reports_figures_its_gates_and_the_intended_use(marked):
    report, card = marked.json("results/tier1/eval/report.json"), document(marked, "README.md")
    page = MarkdownIt().enable("table").render(card)
    assert "Drafts a stage &lt;b&gt;for a registrar&lt;/b&gt; to check." in page
    assert "Decision: **hold**" in card and "at most 100 |" in card
    for table in (report, report["tests"]["letters"]):
        assert f"| loss | {table['base']['loss']:.4g} | {table['tuned']['loss']:.4g} |" in card
    wards = report["subgroups"]["ward"]
    worst = 1 + sorted(wards).index(report["gates"][1]["subgroup"])
    assert f"each ward (worst: value {worst})" in card
    south = document(marked, "results.json")["subgroups"]["ward"]["value 2"]
    assert south["metrics"]["loss"]["tuned"] == wards[f"{MARK} south"]["tuned"]["loss"]
    assert sha256_file(marked / FINAL / "adapter_model.safetensors") in card


def test_the_bom_is_valid_and_names_the_hubs_commits(marked):
    bom, validator = document(marked, "ml-bom.cdx.json"), JsonStrictValidator(SchemaVersion.V1_6)
    assert validator.validate_str(json.dumps(bom)) is None
    assert validator.validate_str(json.dumps(bom | {"components": [{"type": "dataset", "name": "x"}]}))
    urls = [
        (part["type"], PackageURL.from_string(part["purl"])) for part in bom["components"] if "purl" in part
    ]
    assert {
        (kind, url.namespace, url.name, url.version) for kind, url in urls if url.type == "huggingface"
    } == {
        ("machine-learning-model", "lab", "cases", MODEL_COMMIT),
        ("data", "lab", "cases", DATA_COMMIT),
    }
    trained_on = bom["metadata"]["component"]["modelCard"]["modelParameters"]["datasets"]
    assert trained_on == [{"ref": "data:cases"}, {"ref": "data:public"}]


def test_cards_carry_the_licence_and_the_datasets_and_point_out_what_is_non_commercial(marked):
    for card in ((marked / FINAL / "README.md").read_text(), document(marked, "README.md")):
        assert (header(card)["license"], header(card)["datasets"]) == ("apache-2.0", ["lab/cases"])
        assert "cases has a non-commercial licence (CC BY-NC-SA 4.0)" in card
        assert "public has a non-commercial licence (cc-by-nc-4.0)" in card
        assert "| cc-by-nc-4.0 |" in card and "for a registrar" in card


def test_the_bases_notices_are_in_its_exports_and_in_no_training_key(own):
    train = own.json(f"{FINAL}/provenance/train.tier1.json")["predicate"]["buildDefinition"]
    assert not {Path(entry["name"]).name for entry in train["resolvedDependencies"]} & NOTICES.keys()
    with own.config() as config:
        del config["evaluation"]["gates"][1]
    own.build(Convert)
    for name in ("LICENSE", "NOTICE"):
        assert (own / "results/tier1/merged" / name).read_bytes() == NOTICES[name]
    merged = (own / "results/tier1/merged/README.md").read_text()
    assert (header(merged)["license"], header(merged)["datasets"]) == ("apache-2.0", ["lab/cases"])
    assert "cases has a non-commercial licence" in merged and "for a registrar" in merged
    assert answer(own, "verify")["ok"]

    for export, weights in (("merged", "merged/model.safetensors"), ("model.gguf", "model.gguf")):
        assert answer(own, "bundle", f"results/tier1/{export}", "out.zip")["has_results"]
        card = document(own, "README.md")
        assert sha256_file(own / "results/tier1" / weights) in card and "Decision: **ship**" in card
        assert "not on this export" in card and faults(own, *KEY) == []
    flip_byte(own / "results/tier1/model.gguf")
    assert "model.gguf was altered" in command(own, "bundle", "results/tier1/model.gguf", "out.zip")[1]


def test_the_notices_pass_through_a_whole_model_and_a_new_licence_retrains_nothing(
    tmp_path, tiny_llama, rebuilding_here
):
    project = ProjectFolder.create(tmp_path, "model", method="full", max_steps=1)
    shutil.copytree(tiny_llama, project / "model")
    project.set_tier("child", start_from="tier1", max_steps=1)
    project.build(Publish, "child")
    trained = audited.builds(project, "train")
    assert header((project / FINAL / "README.md").read_text())["license"] == "unknown"

    for name, content in (NOTICES | {"LICENSE.txt": b"Terms"}).items():
        (project / "model" / name).write_bytes(content)
    project.build(Merge, "child")
    assert audited.builds(project, "train") == trained
    for folder in (project / FINAL, project / "results/child/merged"):
        assert (folder / "NOTICE").read_bytes() == NOTICES["NOTICE"] and (folder / "LICENSE.txt").exists()
        assert header((folder / "README.md").read_text())["license"] == "apache-2.0"
    assert answer(project, "reproduce", FINAL)["ok"]


def test_a_child_inherits_the_warning_and_withholds_the_same_records(own, marked):
    with own.config() as config:
        config["data"]["sources"] = {"mine": {"path": "cases.jsonl"}}
        config["tiers"] = {"child": {"start_from": str(marked / FINAL), "max_steps": 1}}
        config["evaluation"] = {}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(marked.path.parent / "hub"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        own.build(Publish, "child")
    assert "cases has a non-commercial licence" in (own / "results/child/final/README.md").read_text()
    assert "has not been evaluated" in command(own, "bundle", "results/child/final", "out.zip")[1]
    assert MARK.encode() not in bundles.every_byte(own / "out.zip")
    assert faults(own, *KEY) == []
    bom = json.dumps(document(own, "ml-bom.cdx.json"))
    assert DATA_COMMIT in bom and JsonStrictValidator(SchemaVersion.V1_6).validate_str(bom) is None


def test_a_stale_report_stays_out_and_changed_gates_are_named(own):
    with own.config() as config:
        config["evaluation"]["gates"][0]["at_most"] = 1
    assert "results and gates are stale" in command(own, "bundle", FINAL, "out.zip")[1]
    assert "results and gates are stale" in document(own, "README.md")

    own.set_tier(learning_rate=0.02)
    own.build(Publish)
    said = command(own, "bundle", FINAL, "out.zip")[1]
    assert "results/tier1/eval is stale" in said and "results/tier1/eval/report.html`" in said
    assert not [name for name in bundles.read(own / "out.zip") if "results" in name or "evaluate" in name]
    assert "Decision" not in document(own, "README.md")


@pytest.mark.parametrize(
    "pattern",
    [f"{FINAL}/*.safetensors", "results/tier1/eval/report.json", "results/store/curate/*/summary.json"],
)
def test_what_was_altered_is_not_bundled(own, pattern):
    [path] = own.path.glob(pattern)
    flip_byte(path)
    status, said = command(own, "bundle", FINAL, "new.zip")
    assert status == 1 and path.name in said and not (own / "new.zip").exists()


@pytest.mark.parametrize(
    ("path", "out", "complaint"),
    [
        (FINAL, "config.yaml", "ends in .zip"),
        (FINAL, f"{FINAL}/out.zip", "is sealed"),
        ("results/tier1/eval", "new.zip", "is no model"),
        ("results/data", "new.zip", "is not one published model"),
    ],
)
def test_a_wrong_path_is_named(marked, path, out, complaint):
    status, said = command(marked, "bundle", path, out)
    assert status == 1 and complaint in said


def test_any_file_changed_dropped_or_added_is_named(alone):
    files = bundles.read(alone / "out.zip")
    for name in files:
        for harm in ({name: files[name] + b" "}, {name: None}):
            zip_again(alone / "out.zip", [entry for entry in (files | harm).items() if entry[1] is not None])
            assert f"out.zip/{name}" in faults(alone)
    for name in ("extra.txt", "provenance/extra.json"):
        zip_again(alone / "out.zip", [*files.items(), (name, "{}")])
        assert faults(alone) == [f"out.zip/{name}"]
    with pytest.warns(UserWarning, match="Duplicate name"):
        zip_again(alone / "out.zip", [*files.items(), ("README.md", "Approved.")])
    assert faults(alone) == ["out.zip/README.md"]
    zip_again(alone / "out.zip", [*files.items(), ("../outside.txt", "")])
    assert faults(alone) == ["out.zip"]


def test_a_zip_that_is_cut_off_padded_or_damaged_fails(alone):
    whole = (alone / "out.zip").read_bytes()
    for content in (b"", whole[:-1], whole[: len(whole) // 2], whole + b"more", b"more" + whole, whole * 2):
        (alone / "out.zip").write_bytes(content)
        assert faults(alone) == ["out.zip"]


def test_no_flipped_bit_passes_that_changes_a_file(alone):
    whole, files = (alone / "out.zip").read_bytes(), bundles.read(alone / "out.zip")
    for position in (*range(0, len(whole), 997), *range(len(whole) - 100, len(whole))):
        (alone / "out.zip").write_bytes(whole)
        flip_byte(alone / "out.zip", position)
        status, said = command(alone, "verify", "out.zip")
        assert (status == 1 and "out.zip" in said) or bundles.read(alone / "out.zip") == files


def test_the_same_files_zipped_again_pass_and_one_beside_them_does_not(alone):
    files = [
        (f"audit/{name}", content) for name, content in reversed(bundles.read(alone / "out.zip").items())
    ]
    zip_again(alone / "out.zip", [("audit/", ""), *files], compression=zipfile.ZIP_BZIP2)
    assert faults(alone, *KEY) == []
    zip_again(alone / "out.zip", [*files, ("notes.txt", "")])
    assert faults(alone, *KEY) == ["out.zip/notes.txt"]


def test_a_card_rewritten_with_all_its_checksums_fails_against_the_key(alone):
    shutil.unpack_archive(alone / "out.zip", folder := alone / "unzipped")
    old = {name: sha256_file(folder / name) for name in ("README.md", "provenance/bundle.tier1.json")}
    (folder / "README.md").write_text("Decision: **ship**")
    for holder in ("provenance/bundle.tier1.json", "SHA256SUMS"):
        text = (folder / holder).read_text()
        for name, digest in old.items():
            text = text.replace(digest, sha256_file(folder / name))
        (folder / holder).write_text(text)
    shutil.make_archive(alone / "out", "zip", folder)
    assert faults(alone, *KEY) == ["out.zip/provenance/bundle.tier1.json"]


def test_results_of_the_first_release_are_bundled_with_their_signatures(tmp_path):
    shutil.unpack_archive(FIRST_RELEASE, tmp_path)
    project = ProjectFolder(tmp_path)
    report = answer(project, "bundle", FINAL, "out.zip")
    assert (report["has_results"], report["signed_by"], report["warnings"]) == (True, None, [])
    assert faults(project) == []
    assert (
        "signed the model's records, but not the bundle's" in command(project, "verify", "out.zip", *KEY)[1]
    )
    assert (
        JsonStrictValidator(SchemaVersion.V1_6).validate_str(json.dumps(document(project, "ml-bom.cdx.json")))
        is None
    )
    loss = project.json("results/tier1/eval/report.json")["tuned"]["loss"]
    assert f"| {loss:.4g} |" in document(project, "README.md")
    assert not [
        text for text in (b"the liver", b"Stage: I") if text in bundles.every_byte(tmp_path / "out.zip")
    ]


@pytest.mark.system
def test_a_quantized_files_bundle_gives_its_own_gates_and_scores(own):
    require_llama_cpp()
    with own.config() as config:
        config["evaluation"]["gates"][1]["at_most"] = 100
        config["export"] = {"quantize": ["Q8_0"]}
    own.build(GateQuantized, "tier1.Q8_0")
    assert answer(own, "bundle", "results/tier1/model.Q8_0.gguf", "out.zip")["has_results"]
    report, card = own.json("results/tier1/model.Q8_0.gguf.json"), document(own, "README.md")
    for table in (report, report["tests"]["letters"]):
        assert f"| loss | {table['trained']['loss']:.4g} | {table['quantized']['loss']:.4g} |" in card
    loss = report["quantized"]["loss"]
    assert (
        document(own, "results.json")["quantized"]["gates"][0]["value"] == loss != report["trained"]["loss"]
    )
    assert "on this quantized file's own answers" in card and f'"{loss}"' in json.dumps(
        document(own, "ml-bom.cdx.json")
    )
    assert MARK.encode() not in bundles.every_byte(own / "out.zip") and faults(own, *KEY) == []


def test_the_cards_show_what_was_forgotten_and_not_whom(project):
    project.set_tier(max_steps=1)
    project.write_rows(bundles.rows(20))
    project.build(Publish)
    assert command(project, "forget", f"{MARK}'s case 17?", "--yes")[0] == 0
    project.build(Publish)
    assert command(project, "bundle", FINAL, "out.zip")[0] == 0 and faults(project) == []
    forgotten = document(project, "data-summary.json")["forgotten"]
    [receipt] = forgotten["receipts"]
    assert forgotten["rows"] == 1 and list((project / "forgotten").glob(f"{receipt}*"))
    for card in ("README.md", "training.md"):
        assert f"kept out of this corpus: 1. Receipts: `{receipt}`" in document(project, card)
    assert MARK.encode() not in bundles.every_byte(project / "out.zip")


@pytest.mark.parametrize(
    ("front", "stated"),
    [
        ("\ufeff---\r\nlicense: mit # ours\r\n---\r\n", {"license": "mit"}),
        ("---\nlicense:\n- mit\n- 'gpl-3.0'\ntags:\n- a\n---", {"license": "mit AND gpl-3.0"}),
        ("---\nlicense: other\nlicense_name: lab-1\n---", {"license": "other", "license_name": "lab-1"}),
        ("---\nlicense: [mit\n---", {}),
        ("---\nlicense: unknown\n---", {}),
        ("# Card\n---\nlicense: mit\n---", {}),
    ],
)
def test_a_cards_licence_is_read_as_people_write_it(tmp_path, front, stated):
    (tmp_path / "README.md").write_bytes(front.encode())
    assert stated_licence(tmp_path / "README.md") == stated


def test_a_non_commercial_licence_is_known_by_its_name():
    limited = [
        "cc-by-nc-4.0",
        "CC BY-NC-SA",
        "CCBYNC",
        "cc_by_nc_nd",
        "NonCommercial",
        "for research use only",
    ]
    free = ["Apache-2.0", "CC-BY-SA-4.0", "NCSA", "Licence of Acme Inc", "NCI public domain"]
    assert list(filter(is_non_commercial, limited + free)) == limited
