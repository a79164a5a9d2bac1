# Snakemake deletes a rule's outputs before it runs. So one rule makes an export in the store, and only when
# that has succeeded does a second put it in the place of the earlier one.

from tiertune.jobs.export import Convert, Merge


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
