# Snakemake deletes a rule's outputs before it runs. So one rule makes an export in the store, and only when
# that has succeeded does a second put it in the place of the earlier one.

from tiertune.jobs.export import Convert, Merge
from tiertune.jobs.quantized import GateQuantized, Quantize
from tiertune.workflow.programs import LlamaCppFirst


wildcard_constraints:
    kind=r"\w+",


rule merge:
    input:
        final=FedBy("publish"),
        passed=FedBy("gate"),
    output:
        stored=temp(touch(".snakemake/tiertune/stored/merge.{tier}.done")),
    shell:
        RunStage(Merge, on_device=True, store_only=True)


rule publish_merged:
    input:
        stored=rules.merge.output.stored,
    output:
        receipt="results/store/receipts/merge.{tier}.json",
        merged=directory("results/{tier}/merged"),
    shell:
        RunStage(Merge)


rule convert:
    input:
        merged=FedBy("merge"),
    output:
        stored=temp(touch(".snakemake/tiertune/stored/convert.{tier}.done")),
    shell:
        RunStage(Convert, on_device=True, store_only=True)


rule publish_gguf:
    input:
        stored=rules.convert.output.stored,
    output:
        receipt="results/store/receipts/convert.{tier}.json",
        gguf="results/{tier}/model.gguf",
        check="results/{tier}/model.gguf.json",
    shell:
        RunStage(Convert)


rule quantize:
    input:
        gguf=FedBy("convert"),
        predicted=FedBy("predict"),
        llama_cpp=LlamaCppFirst(workflow, this.project),
    output:
        receipt="results/store/receipts/quantize.{tier}.{kind}.json",
    shell:
        RunStage(Quantize, on_device=True)


rule gate_quantized:
    input:
        scored=FedBy("quantize"),
        trained=FedBy("evaluate"),
    output:
        stored=temp(touch(".snakemake/tiertune/stored/gate_quantized.{tier}.{kind}.done")),
    shell:
        RunStage(GateQuantized, store_only=True)


rule publish_quantized:
    input:
        stored=rules.gate_quantized.output.stored,
    output:
        receipt="results/store/receipts/gate_quantized.{tier}.{kind}.json",
        gguf="results/{tier}/model.{kind}.gguf",
        scores="results/{tier}/model.{kind}.gguf.json",
    shell:
        RunStage(GateQuantized)
