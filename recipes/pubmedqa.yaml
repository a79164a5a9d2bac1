# PubMedQA's 1,000 labelled questions, read from the publisher's own files.
# Jin, Dhingra, Liu, Cohen and Lu, EMNLP 2019; labelled by their annotators.
seed: 42

data:
  sources:
    pubmedqa:
      # A copy already at `path` is checked and used, with no download.
      path: data/pubmedqa_labeled.json
      url: https://raw.githubusercontent.com/pubmedqa/pubmedqa/1cbae8e92f72f20c8d3747cbb3bf5bc53554d997/data/ori_pqal.json
      sha256: 8b3276be8942ebbd77f3ddcda12c1749bf0e490045a736fd8438ee40cf37a41d
      licence: MIT
      # CONTEXTS is a list, and becomes a line for each item. The verdict comes first, so that the long
      # answer cannot give it away.
      prompt: "{CONTEXTS}\n\nQuestion: {QUESTION}\nAnswer yes, no or maybe, then explain."
      response: "Answer: {final_decision}\n\n{LONG_ANSWER}"
      ignore_columns: [LABELS, MESHES, YEAR, reasoning_required_pred, reasoning_free_pred]
      # The official 500 test questions are the eval set, and the other 500 train.
      split: train
      eval_ids:
        path: data/pubmedqa_test_labels.json
        url: https://raw.githubusercontent.com/pubmedqa/pubmedqa/1cbae8e92f72f20c8d3747cbb3bf5bc53554d997/data/test_ground_truth.json
        sha256: 939fe566f09017d13b1ca64d2ddfee0bc2374b366048152997669cccedc44d51

tiers:
  tier1:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    max_seq_length: 2048
    batch_size: 4
    gradient_accumulation: 2
    learning_rate: 5e-4
    num_epochs: 1

evaluation:
  max_generated_rows: 16
  max_new_tokens: 96
  label:
    pattern: '^Answer: (yes|no|maybe)\b'
    choices: ["yes", "no", "maybe"]
    prefix: "Answer: "
