# Raw datasets -> one corpus -> a model per tier -> eval reports and exports.
#
# Each rule in rules/ is a stage. RunStage(Train) runs scripts/train.py, which logs to results/logs/ and
# leaves a receipt. FedBy("train") is the receipts of those `train` jobs that the config calls for, if any.

from snakemake.utils import min_version

from tiertune.workflow.invocation import Invocation
from tiertune.workflow.stages import FedBy, RunStage

min_version("9.27")

this = Invocation(workflow, ancient)


container: this.container


wildcard_constraints:
    source=r"[\w-]+",
    tier=r"[\w-]+",


onstart:
    this.start()


onsuccess:
    this.finish()


rule all:
    default_target: True
    input:
        expand("results/{tier}/final", tier=this.project.config.tiers),
        "results/report.html",
        ["results/cascade/cascade.json"] if this.project.config.cascade else [],


rule fetch:
    input:
        this.downloads,


include: "rules/data.smk"
include: "rules/train.smk"
include: "rules/evaluate.smk"
include: "rules/cascade.smk"
include: "rules/export.smk"


this.connect_rules()
