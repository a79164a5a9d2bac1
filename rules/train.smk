from tiertune.jobs.models import FetchModel
from tiertune.jobs.scores import Score
from tiertune.jobs.tokens import Encode
from tiertune.jobs.training import Publish, Train


rule fetch_model:
    input:
        parent=FedBy("publish"),
        merged_parent=FedBy("merge"),
    output:
        receipt="results/store/receipts/fetch_model.{tier}.json",
    shell:
        RunStage(FetchModel)


rule encode:
    input:
        corpus=FedBy("curate"),
        model=FedBy("fetch_model"),
    output:
        receipt="results/store/receipts/encode.{tier}.json",
        dropped="results/{tier}/dropped.jsonl",
    shell:
        RunStage(Encode)


rule score:
    input:
        tokens=FedBy("encode"),
        model=FedBy("fetch_model"),
        teacher_or_parent=FedBy("publish"),
    output:
        receipt="results/store/receipts/score.{tier}.json",
    shell:
        RunStage(Score, on_device=True)


rule train:
    input:
        tokens=FedBy("encode"),
        model=FedBy("fetch_model"),
        parent=FedBy("publish"),
        scores=FedBy("score"),
        checked_first=FedBy("fetch_benchmarks"),
    output:
        receipt="results/store/receipts/train.{tier}.json",
    shell:
        RunStage(Train, on_device=True)


rule publish:
    input:
        weights=FedBy("train"),
    output:
        receipt="results/store/receipts/publish.{tier}.json",
        final=directory("results/{tier}/final"),
    shell:
        RunStage(Publish)


use rule train as train_trial with:
    output:
        receipt="results/store/receipts/train.{tier}.trial.json",


use rule publish as publish_trial with:
    output:
        receipt="results/store/receipts/publish.{tier}.trial.json",
        trial=directory("results/{tier}/trial"),
