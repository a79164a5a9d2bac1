# The production recipe: OncoAgent's two tiers on one MI300X, from public sources alone.
# The first run pins each Hub dataset and model to a commit, in tiertune.lock.
# HF_TOKEN and LOG_LEVEL come from the environment or from .env.
project: OncoAgent
seed: 42

# Every rule runs in this Apptainer image; `make sif DIR=...` builds it. `make image-run` does not need it.
container: tiertune-rocm.sif

data:
  eval_fraction: 0.1
  # Two datasets of OncoAgent's corpus are left out: zhengyun21/PMC-Patients has no answers, and the fields
  # of ravistech/clinical-trial-llm-cancer-v4 could not be confirmed.
  sources:
    pubmedqa:
      hub: qiaojin/PubMedQA
      subset: pqa_labeled
      licence: MIT
      prompt: "{context.contexts}\n\nQuestion: {question}\nAnswer yes, no or maybe, then explain."
      response: "Answer: {final_decision}\n\n{long_answer}"
      ignore_columns:
        [pubid, context.labels, context.meshes, context.reasoning_required_pred, context.reasoning_free_pred]
      keywords: oncology
    medical_o1:
      hub: FreedomIntelligence/medical-o1-reasoning-SFT
      subset: en
      licence: Apache-2.0
      prompt: "{Question}"
      reasoning: "{Complex_CoT}"
      response: "{Response}"
      keywords: oncology
    asclepius:
      hub: starmpcc/Asclepius-Synthetic-Clinical-Notes
      licence: CC-BY-NC-SA-4.0  # Not for commercial use.
      prompt: "{note}\n\n{question}"
      response: "{answer}"
      ignore_columns: [patient_id, task]
      group_by: note
      keywords: oncology
    # Take the # off the next line for 97,000 synthetic cases. Qwen3.6-27B writes them in many GPU hours.
    # synthetic_cases: {generate: recipes/oncoagent/cases.yaml, split: train}
    # Or OncoAgent's own generated cases (history, reasoning, conclusion), if you have the file:
    # generated_cases:
    #   path: data/generated_cases.jsonl
  # Any row that holds one of PubMedQA's 500 official test questions is kept out of training.
  benchmarks:
    pubmedqa_test:
      hub: qiaojin/PubMedQA
      subset: pqa_labeled
      prompt: "{question}"
      eval_ids:
        url: https://raw.githubusercontent.com/pubmedqa/pubmedqa/1cbae8e92f72f20c8d3747cbb3bf5bc53554d997/data/test_ground_truth.json
        sha256: 939fe566f09017d13b1ca64d2ddfee0bc2374b366048152997669cccedc44d51
        field: pubid

# With no `target_modules`, LoRA adapts every attention and feed-forward projection of the text model, and
# it never trains a bias.
tiers:
  tier1:
    model: Qwen/Qwen3.5-9B
    lora_r: 16
    lora_alpha: 32
    batch_size: 8
    gradient_accumulation: 2
    learning_rate: 2e-4
    num_epochs: 3
    save_steps: 500
    resources: {memory_gb: 96, hours: 24}
    method: qlora
    precision: bf16
    max_seq_length: 2048
    lora_dropout: 0
    optimizer: adamw_8bit
    scheduler: cosine
    warmup_fraction: 0.03
    weight_decay: 0.01
    max_grad_norm: 1.0
    keep_checkpoints: 3
  tier2:
    model: Qwen/Qwen3.6-27B
    lora_r: 32
    lora_alpha: 64
    batch_size: 4
    gradient_accumulation: 4
    learning_rate: 1e-4
    num_epochs: 1
    save_steps: 250
    resources: {memory_gb: 192, hours: 24}
    method: qlora
    precision: bf16
    max_seq_length: 2048
    lora_dropout: 0
    optimizer: adamw_8bit
    scheduler: cosine
    warmup_fraction: 0.03
    weight_decay: 0.01
    max_grad_norm: 1.0
    keep_checkpoints: 3

evaluation:
  max_scored_rows: 2000
  max_generated_rows: 200
  max_new_tokens: 1024
  forgetting: true
  memorisation: true
  benchmarks: [medqa_4options, medmcqa, pubmedqa]  # These need the `benchmarks` extra.
