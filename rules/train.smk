from tiertune.jobs.models import TRIAL, FetchModel
from tiertune.jobs.scores import Score
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train


rule fetch_model:
    input:
        this.inputs(FetchModel),
    output:
        receipt="results/store/receipts/fetch_model.{tier}.json",
    log:
        "results/logs/fetch_model.{tier}.log",
    params:
        reason=this.reason(FetchModel),
        command=this.command(FetchModel),
    message:
        "{params.reason}"
    shell:
        "exec {params.command}"


rule encode:
    input:
        this.inputs(Encode),
    output:
        receipt="results/store/receipts/encode.{tier}.json",
        dropped="results/{tier}/dropped.jsonl",
    log:
        "results/logs/encode.{tier}.log",
    params:
        reason=this.reason(Encode),
        command=this.command(Encode),
    message:
        "{params.reason}"
    shell:
        "exec {params.command}"


rule score:
    input:
        this.inputs(Score),
    output:
        receipt="results/store/receipts/score.{tier}.json",
    log:
        "results/logs/score.{tier}.log",
    params:
        reason=this.reason(Score),
        command=this.command(Score),
    message:
        "{params.reason}"
    shell:
        "exec {params.command}"


rule train:
    input:
        this.inputs(Train),
    output:
        receipt="results/store/receipts/train.{tier}.json",
    log:
        "results/logs/train.{tier}.log",
    params:
        reason=this.reason(Train),
        command=this.command(Train),
    message:
        "{params.reason}"
    shell:
        "exec {params.command}"


rule publish:
    input:
        this.inputs(Publish),
    output:
        receipt="results/store/receipts/publish.{tier}.json",
        final=directory("results/{tier}/final"),
    log:
        "results/logs/publish.{tier}.log",
    params:
        reason=this.reason(Publish),
        command=this.command(Publish),
    message:
        "{params.reason}"
    shell:
        "exec {params.command}"


use rule train as train_trial with:
    input:
        this.inputs(Train, TRIAL),
    output:
        receipt="results/store/receipts/train.{tier}.trial.json",
    log:
        "results/logs/train.{tier}.trial.log",
    params:
        reason=this.reason(Train, TRIAL),
        command=this.command(Train, TRIAL),


use rule publish as publish_trial with:
    input:
        this.inputs(Publish, TRIAL),
    output:
        receipt="results/store/receipts/publish.{tier}.trial.json",
        trial=directory("results/{tier}/trial"),
    log:
        "results/logs/publish.{tier}.trial.log",
    params:
        reason=this.reason(Publish, TRIAL),
        command=this.command(Publish, TRIAL),
