# A cascade of two encoders on BANKING77's customer queries, in 77 classes. It trains on a CPU.
# The data is by Casanueva et al., 2020. docs/cascade.md gives the results.
project: banking77

data:
  eval_fraction: 0.2  # A tighter bound needs more held-out rows.
  sources:
    queries:
      url: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/train.csv
      sha256: b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b
      path: data/banking77_train.csv
      prompt: "{text}"
      response: "{category}"
      licence: CC-BY-4.0
    official_test:
      url: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/test.csv
      sha256: d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d
      path: data/banking77_test.csv
      prompt: "{text}"
      response: "{category}"
      split: test
      licence: CC-BY-4.0

tiers:
  tier1:
    model: sentence-transformers/all-MiniLM-L6-v2
    task: classification
    method: lora
    max_seq_length: 128
    batch_size: 32
    gradient_accumulation: 1
    learning_rate: 2e-3
    num_epochs: 1
  tier2:
    model: sentence-transformers/all-MiniLM-L12-v2
    task: classification
    method: lora
    max_seq_length: 128
    batch_size: 32
    gradient_accumulation: 1
    learning_rate: 2e-3
    num_epochs: 2

cascade:
  tiers: [tier1, tier2]
  max_error: 0.05
  confidence: 0.95
