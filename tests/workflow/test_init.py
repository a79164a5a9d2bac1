import re
import shutil
import subprocess
import sys

import pytest
import yaml
from jsonschema import validate

from support.audited import command
from support.project import CHECKOUT, ProjectFolder
from tiertune.config import load_config
from tiertune.config.schema import MODELINE, schema
from tiertune.errors import UserError
from tiertune.files import files_under, read_json
from tiertune.jobs.data import Curate
from tiertune.workflow.scaffold import recipes, write_project


def contents(folder):
    return {name: path.read_bytes() for name, path in files_under(folder).items()}


@pytest.mark.parametrize("recipe", recipes())
def test_a_new_project_has_a_valid_config_and_the_data_that_ships_for_it(tmp_path, recipe):
    write_project(tmp_path, recipe)
    for source in load_config(tmp_path / "config.yaml").data.sources.values():
        if source.path and list(CHECKOUT.glob(source.path)) and source.path.startswith("recipes/"):
            assert list(tmp_path.glob(source.path))
    assert (tmp_path / "config.yaml").read_bytes() == MODELINE.encode() + recipes()[recipe].read_bytes()
    assert {"Snakefile", "profiles/default/config.yaml", "profiles/slurm/config.yaml"} <= contents(
        tmp_path
    ).keys()


def test_the_bare_command_plans_the_starter_in_a_new_folder(tmp_path):
    project = ProjectFolder(tmp_path)
    project.tiertune("init", ".")
    plan = project.snakemake("-n", "results/tier1/final").stdout
    assert re.search(r"train\.tier1: it has not", plan)


def test_the_production_recipe_runs_every_rule_in_the_rocm_image(tmp_path):
    write_project(tmp_path, "oncoagent")
    assert load_config(tmp_path / "config.yaml").container == "tiertune-rocm.sif"
    plan = ProjectFolder(tmp_path).snakemake("-n", "-p").stdout
    commands = re.findall("Shell command: (?!None)(.*)", plan)
    assert len(commands) > 10
    assert all("tiertune-enter" in command for command in commands)


def test_init_again_writes_nothing_and_can_switch_an_unedited_recipe(tmp_path):
    write_project(tmp_path, "starter")
    assert write_project(tmp_path, "starter") == []
    assert write_project(tmp_path, "pubmedqa") == [tmp_path / "config.yaml"]


@pytest.mark.parametrize("name", ["config.yaml", "Snakefile", "profiles/slurm/config.yaml"])
def test_an_edited_file_stops_init_before_it_writes_anything(tmp_path, name):
    write_project(tmp_path, "starter")
    with (tmp_path / name).open("a") as file:
        file.write("# mine\n")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"would overwrite .*{name}"):
        write_project(tmp_path, "oncoagent")
    assert contents(tmp_path) == before


def test_an_unknown_recipe_or_a_file_for_a_folder_is_named(tmp_path):
    with pytest.raises(UserError, match=r"no recipe 'onco'.*oncoagent"):
        write_project(tmp_path, "onco")
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="file is a file"):
        write_project(tmp_path / "file" / "project", "starter")


def test_init_in_the_checkout_keeps_its_snakefile_and_an_edited_starter(tmp_path):
    for name in ("src", "profiles", "recipes"):
        shutil.copytree(CHECKOUT / name, tmp_path / name)
    shutil.copy(CHECKOUT / "Snakefile", tmp_path)
    edited = recipes()["starter"].read_bytes() + b"# mine\n"
    (tmp_path / "config.yaml").write_bytes(edited)

    def init(recipe):
        line = [sys.executable, "-m", "tiertune", "init", ".", "--recipe", recipe]
        subprocess.run(line, cwd=tmp_path, env={"PYTHONPATH": "src"}, check=True, capture_output=True)
        return (tmp_path / "config.yaml").read_bytes()

    assert init("oncoagent") == (CHECKOUT / "recipes/oncoagent.yaml").read_bytes()
    assert (tmp_path / "Snakefile").read_bytes() == (CHECKOUT / "Snakefile").read_bytes()
    assert init("starter") == edited


def table(header):
    return header + "\n" + "".join(f"What about case {number}?,Reply {number}\n" for number in range(20))


@pytest.mark.parametrize("name", ["notes.csv", "2024.csv", "project/data/no: #1 [x].csv", "患者\u2028.csv"])
def test_init_with_data_gives_a_project_for_that_file_alone(tmp_path, name):
    (tmp_path / "project/data").mkdir(parents=True)
    (tmp_path / "local").mkdir()
    (tmp_path / name).write_text(table("question,answer"))
    status, said = command(tmp_path, "init", "project", "--data", name, "--model", "local")
    assert status == 0 and "20 as chat" in said and "Next: cd project" in said

    project = ProjectFolder(tmp_path / "project")
    assert not (project / "recipes").exists()
    text = (project / "config.yaml").read_text()
    named = re.match(r"# yaml-language-server: \$schema=(.*)", text)[1]
    validate(yaml.safe_load(text), project.json(named))
    assert project.json(named) == schema()
    assert yaml.safe_load(text)["tiers"]["tier1"]["model"] == str(tmp_path / "local")
    assert (str(tmp_path) in text.partition("tiers:")[0]) != name.startswith("project/")
    assert read_json(project.build(Curate, "all") / "summary.json")["read"] == 20


@pytest.mark.parametrize(
    ("header", "told"),
    [
        ("Findings,Stage", "not recognised.\nIts columns are: Findings, Stage. Fill in `prompt`"),
        ("text,Stage", "20 as plain text.\nNot used: Stage."),
    ],
)
def test_init_names_the_columns_that_need_templates_and_its_lines_then_work(tmp_path, header, told):
    (tmp_path / "rows.csv").write_text(table(header))
    assert told in command(tmp_path, "init", ".", "--data", "rows.csv")[1]
    project, config = ProjectFolder(tmp_path), (tmp_path / "config.yaml").read_text()
    for column in header.split(","):
        config = re.sub(r'# (\w+: "{)COLUMN', rf"\1{column}", config, count=1)
    (tmp_path / "config.yaml").write_text(config)
    project.build(Curate, "all")
    assert project.jsonl("results/data/train.jsonl")[0]["messages"][-1]["content"].startswith("Reply")


def test_init_takes_no_row_for_the_header_of_a_table_with_an_unnamed_index(tmp_path):
    (tmp_path / "rows.csv").write_text(",Findings,Stage\n0,small mass,I\n1,large mass,II\n")
    said = command(tmp_path, "init", ".", "--data", "rows.csv")[1]
    assert "Its columns are: column 1, Findings, Stage." in said and "Next:" not in said
    assert "mass" not in said + (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("rows.csv", table("Is it so?,Reply 0"), "columns: [question, answer]"),
        ("rows.txt", "".join(f"This is text {number}.\n" for number in range(30)), "row_per: line"),
    ],
    ids=["no header", "lines"],
)
def test_init_writes_the_config_in_which_a_missing_setting_belongs(tmp_path, name, text, key):
    (tmp_path / name).write_text(text)
    status, said = command(tmp_path, "init", ".", "--data", name)
    assert status == 0 and "cannot be read yet" in said and "`" + key.partition(":")[0] in said
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace(f"path: {name}\n", f"path: {name}\n      {key}\n"))
    assert read_json(ProjectFolder(tmp_path).build(Curate, "all") / "summary.json")["train"] > 15


@pytest.mark.parametrize(
    ("label", "told", "problem_type"),
    [('"wet"', "For a classifier, set `task`", None), ('["wet", "torn"]', "multi-label", "multi_label")],
)
def test_init_says_what_becomes_of_labels(tmp_path, label, told, problem_type):
    rows = (f'{{"text": "Parcel {number} arrived.", "label": {label}}}\n' for number in range(20))
    (tmp_path / "rows.jsonl").write_text("".join(rows))
    said = command(tmp_path, "init", ".", "--data", "rows.jsonl")[1]
    assert "20 as chat.\n" in said and told in said
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("# task:", "task:"))
    tier = load_config(config).tiers["tier1"]
    assert (tier.task, tier.problem_type) == ("classification", problem_type)


def test_init_names_a_missing_image_and_offers_no_template_for_it(tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer,image\nWhat is it?,A lung,scan.png\n")
    said = command(tmp_path, "init", ".", "--data", "rows.csv")[1]
    assert "rows.csv, line 2: scan.png is not there" in said and "`prompt`" not in said


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--data", "absent.csv"], "--data: absent.csv does not exist"),
        (["--data", "scan.pdf"], "it is a PDF"),
        (["--data", "empty.csv"], "no rows"),
        (["--data", "scan.pdf", "--recipe", "starter"], "either --recipe"),
        (["--model", "a/b"], "either --recipe"),
    ],
)
def test_init_writes_nothing_for_data_that_it_cannot_read(tmp_path, arguments, told):
    (tmp_path / "scan.pdf").write_text("%PDF-1.7")
    (tmp_path / "empty.csv").touch()
    status, said = command(tmp_path, "init", "project", *arguments)
    assert status == 1 and told in said and not (tmp_path / "project").exists()
