"""The oncoagent recipe's generator through the real stages, with a loopback server in its teacher's place."""

import json
import re

import yaml

from support.project import ProjectFolder
from support.teacher import asked
from tiertune.jobs.data import Curate
from tiertune.workflow.scaffold import write_project


def answer(body):
    """Keeps to the brief, but for one case in four, which has the wrong age."""
    if "Rubric" in asked(body):
        return json.dumps({"reason": "Plausible.", "pass": True})
    brief = dict(re.findall(r"^([A-Z][\w ]+): (.+)$", asked(body), re.MULTILINE))
    sex, age = re.fullmatch(r"(\w+), aged (\d+) to \d+", brief["Patient"]).groups()
    history = (
        f"A {age if body['seed'] % 4 else 99}-year-old {sex} had {brief['Came to attention through']}. "
        f"Other illness: {brief['Other major illness']}. {brief['Main imaging']} shows it. "
        f"{'The blood counts are normal. ' * 10}Sample {body['seed']}. {brief['Question']}"
    )
    reasoning = "The findings agree with one another, and so they settle the question. " * 6
    conclusion = f"This is {brief['Setting']} {brief['Cancer']}. Refer."
    return json.dumps({"history": history, "reasoning": reasoning, "conclusion": conclusion})


def test_cases_that_keep_to_their_cells_reach_the_corpus_with_their_reasoning(tmp_path, teacher):
    write_project(tmp_path, "oncoagent")
    project, teacher.answer = ProjectFolder(tmp_path), answer
    cases = yaml.safe_load((file := project / "recipes/oncoagent/cases.yaml").read_bytes())
    cases["teacher"]["url"], cases["rows"] = teacher.url, 100
    file.write_text(yaml.safe_dump(cases, sort_keys=False))
    file = project / "config.yaml"
    file.write_text(file.read_text().replace("# synthetic_cases:", "synthetic_cases:"))
    with project.config() as config:
        del config["container"]
        config["data"] = {"sources": {"cases": config["data"]["sources"]["synthetic_cases"]}}

    project.build(Curate, "all")

    made = project.json("results/data/summary.json")["sources"]["cases"]["synthetic"]
    assert made["refusals"] == {"another age": made["replies"] - 100}
    assert all(rows["kept"] for values in made["coverage"].values() for rows in values.values())
    rows = project.jsonl("results/data/train.jsonl")
    assert len(rows) == 100
    assert all(row["messages"][-1]["reasoning_content"].startswith("The findings agree") for row in rows)
