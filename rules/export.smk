# Snakemake deletes a rule's outputs before it runs. So one rule makes an export in the store, and only when
# that has succeeded does a second put it in the place of the earlier one.

from tiertune.jobs.export import Convert, Merge


rule merge:
    input:
        this.inputs(Merge),
    output:
        stored=temp(touch(".snakemake/tiertune/stored/merge.{tier}")),
    log:
        "results/logs/merge.{tier}.log",
    params:
        reason=this.reason(Merge),
        command=this.command(Merge),
    message:
        "{params.reason}"
    shell:
        "exec {params.command} --store-only"


rule publish_merged:
    input:
        this.inputs(Merge, after=rules.merge.output),
    output:
        receipt="results/store/receipts/merge.{tier}.json",
        merged=directory("results/{tier}/merged"),
    log:
        "results/logs/publish_merged.{tier}.log",
    params:
        command=this.command(Merge, only_copies=True),
    message:
        "merge.{wildcards.tier}: its build is copied from the store"
    shell:
        "exec {params.command}"


rule convert:
    input:
        this.inputs(Convert),
    output:
        stored=temp(touch(".snakemake/tiertune/stored/convert.{tier}")),
    log:
        "results/logs/convert.{tier}.log",
    params:
        reason=this.reason(Convert),
        command=this.command(Convert),
    message:
        "{params.reason}"
    shell:
        "exec {params.command} --store-only"


rule publish_gguf:
    input:
        this.inputs(Convert, after=rules.convert.output),
    output:
        receipt="results/store/receipts/convert.{tier}.json",
        gguf="results/{tier}/model.gguf",
        check="results/{tier}/model.gguf.json",
    log:
        "results/logs/publish_gguf.{tier}.log",
    params:
        command=this.command(Convert, only_copies=True),
    message:
        "convert.{wildcards.tier}: its build is copied from the store"
    shell:
        "exec {params.command}"
