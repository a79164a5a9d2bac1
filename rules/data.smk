from tiertune.jobs.data import Curate, FetchData, Ingest
from tiertune.jobs.generation import Generate


rule fetch_data:
    output:
        receipt="results/store/receipts/fetch_data.{source}.json",
    shell:
        RunStage(FetchData)


rule generate:
    input:
        local_teacher=FedBy("fetch_model"),
        examples=FedBy("ingest"),
    output:
        receipt="results/store/receipts/generate.{source}.json",
    shell:
        RunStage(Generate)


rule ingest:
    input:
        download=FedBy("fetch_data"),
        synthetic=FedBy("generate"),
    output:
        receipt="results/store/receipts/ingest.{source}.json",
    shell:
        RunStage(Ingest)


rule curate:
    input:
        rows=FedBy("ingest"),
    output:
        receipt="results/store/receipts/curate.all.json",
        train="results/data/train.jsonl",
        eval="results/data/eval.jsonl",
        test="results/data/test.jsonl",
        rejected="results/data/rejected.jsonl",
        summary="results/data/summary.json",
        report="results/data/report.html",
    shell:
        RunStage(Curate)
