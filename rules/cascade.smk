from tiertune.jobs.cascade import Certify


rule cascade:
    input:
        predictions=FedBy("evaluate"),
    output:
        receipt="results/store/receipts/cascade.all.json",
        thresholds="results/cascade/cascade.json",
        page="results/cascade/report.html",
    shell:
        RunStage(Certify)
