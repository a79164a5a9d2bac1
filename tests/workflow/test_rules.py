"""What rules/ tells its reader is what the jobs do."""

import contextlib
import re
from pathlib import Path

import pytest

import tiertune
from support.audited import jobs_run
from support.project import CHECKOUT
from tiertune.jobs.cascade import Certify
from tiertune.jobs.evaluation import Compare
from tiertune.jobs.quantized import GateQuantized

RULES = "\n".join(path.read_text() for path in sorted(CHECKOUT.glob("rules/*.smk")))


@pytest.fixture
def every_stage(project, tiny_llama):
    """A config in which every edge occurs. Returns its jobs."""
    with project.config() as config:
        config["data"]["sources"]["remote"] = {"hub": "org/rows"}
        config["evaluation"] = {"benchmarks": ["medqa"], "gates": [{"metric": "loss", "at_most": 1}]}
        made = {"teacher": {"model": str(tiny_llama)}, "prompt": "{examples}", "rows": 1}
        config["data"]["sources"]["made"] = {"generate": made | {"examples": {"source": "cases"}}}
        config["cascade"] = {"tiers": ["tier1", "full"]}
        config["export"] = {"quantize": ["Q8_0"]}
    project.set_tier("taught", model=str(tiny_llama), objective="distill", teacher="tier1")
    project.set_tier("preferring", start_from="tier1", objective="dpo")
    project.set_tier("on_merged", model="results/tier1/merged")
    project.set_tier("full", model=str(tiny_llama), method="full")
    project.set_tier("on_full", start_from="full")
    with contextlib.chdir(project.path):
        last = [project.job(Compare, "all"), project.job(Certify, "all")]
        last += GateQuantized.all_of(last[0].project)
        yield {job for end in last for job in (*end.upstream(), end)}


def test_the_rules_name_each_edge_between_jobs_and_no_other(every_stage):
    named = {
        (earlier, rule)
        for rule, body in re.findall(r"^rule (\w+):\n((?: .*\n)+)", RULES, re.MULTILINE)
        for earlier in re.findall(r'FedBy\("(\w+)"\)', body)
    }
    assert named == {(need.stage, job.stage) for job in every_stage for need in (*job.needs(), *job.checks())}


def test_the_rules_outputs_are_what_the_jobs_publish(project, every_stage):
    summary = project.snakemake("--summary", *(str(job.receipt_path) for job in every_stage)).stdout
    outputs = {Path(name) for name in re.findall(r"^results/\S+", summary, re.MULTILINE)}
    published = {path for job in every_stage for path in (job.receipt_path, *job.published().values())}
    published.remove(Path("results/data/images"))  # Most corpora have none.
    # A folder's rule may name the files in it instead.
    assert {path if path in published else path.parent for path in outputs} == published


def test_fetch_trains_no_tier_that_another_starts_from(project, every_stage):
    jobs = jobs_run(project.snakemake("--dry-run", "fetch"))
    assert {job.partition(".")[0] for job in jobs} == {"fetch_data", "fetch_model", "fetch_benchmarks"}


def test_a_need_that_its_rule_does_not_name_still_goes_first(project):
    (project / "Snakefile").write_text(f"""
from tiertune.jobs.data import Ingest
from tiertune.jobs.models import FetchModel
Ingest.needs = lambda job: [FetchModel(job.project, "tier1")]
include: "{tiertune.SNAKEFILE}"
""")
    plan = project.snakemake("--dry-run", "results/data/train.jsonl").stdout
    assert re.findall(r"Job \d+: (\S+):", plan) == ["fetch_model.tier1", "ingest.cases", "curate.all"]


def test_no_private_attribute_of_snakemake_is_used():
    files = [CHECKOUT / "Snakefile", *CHECKOUT.glob("rules/*"), *CHECKOUT.glob("src/tiertune/workflow/*.py")]
    lines = (line for path in files for line in path.read_text().splitlines())
    assert [line for line in lines if re.search(r"(?<!\bself)\._[a-z]", line)] == []
