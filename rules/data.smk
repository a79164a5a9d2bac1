from tiertune.jobs.data import Curate, FetchData, Ingest


rule fetch_data:
    output:
        receipt="results/store/receipts/fetch_data.{source}.json",
    shell:
        RunStage(FetchData)


rule ingest:
    input:
        download=FedBy("fetch_data"),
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
