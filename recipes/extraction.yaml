# Three JSON fields from pathology notes, which are synthetic and not for clinical use.
# The model learns one hospital's wording. The last gate tests it on another's, and stops the export:
#   snakemake --cores 1 results/tier1/merged
project: extraction

data:
  eval_fraction: 0.2
  sources:
    notes: &notes
      path: recipes/extraction/notes.csv
      system: Extract side, size_mm and histology as JSON.
      prompt: "{note}"
      response: '{{"side": "{side}", "size_mm": {size_mm}, "histology": "{histology}"}}'
      ignore_columns: [patient_id, notice]
      licence: Apache-2.0
    other_hospital:
      <<: *notes
      path: recipes/extraction/other_hospital.csv
      split: test

tiers:
  tier1:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    method: lora
    max_seq_length: 256
    batch_size: 4
    gradient_accumulation: 1
    learning_rate: 1e-3
    num_epochs: 1

evaluation:
  max_new_tokens: 48
  json_fields: [side, size_mm, histology]
  subgroups: [sex, age]
  gates:
    - {metric: all_fields, bound: interval, at_least: 0.8}
    - {metric: all_fields, each: sex, at_least: 0.9}
    - {metric: all_fields, source: other_hospital, at_least: 0.9}
