from tiertune.jobs.evaluation import Compare, Evaluate, FetchBenchmarks, Gate, Predict


rule fetch_benchmarks:
    output:
        receipt="results/store/receipts/fetch_benchmarks.all.json",
    shell:
        RunStage(FetchBenchmarks)


rule predict:
    input:
        weights=FedBy("train"),
        tokens=FedBy("encode"),
        model=FedBy("fetch_model"),
        parent=FedBy("publish"),
        benchmarks=FedBy("fetch_benchmarks"),
    output:
        receipt="results/store/receipts/predict.{tier}.json",
    shell:
        RunStage(Predict, on_device=True)


rule evaluate:
    input:
        predictions=FedBy("predict"),
        final=FedBy("publish"),
    output:
        receipt="results/store/receipts/evaluate.{tier}.json",
        report="results/{tier}/eval/report.json",
        page="results/{tier}/eval/report.html",
        predictions="results/{tier}/eval/predictions.jsonl",
    shell:
        RunStage(Evaluate)


rule gate:
    input:
        report=FedBy("evaluate"),
    output:
        receipt="results/store/receipts/gate.{tier}.json",
    shell:
        RunStage(Gate)


rule compare:
    input:
        reports=FedBy("evaluate"),
    output:
        receipt="results/store/receipts/compare.all.json",
        page="results/report.html",
    shell:
        RunStage(Compare)
