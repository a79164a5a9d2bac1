# The starter recipe: two small models learn to stage colon cancer, on a laptop's CPU.
# Its cases are synthetic and not for clinical use. docs/config.md lists every key.
seed: 42

data:
  eval_fraction: 0.14
  # To train on your own data, replace these sources. A `path` is a file, folder or glob.
  sources:
    # Common shapes, such as OpenAI messages and Alpaca, are recognised as they are.
    chats:
      path: recipes/starter/chats.jsonl
      ignore_columns: [notice]  # Any other column that is not used gives a warning.
      licence: Apache-2.0
    instructions:
      path: recipes/starter/instructions.json
      licence: Apache-2.0
    # Any other columns become a chat through templates.
    registry:
      path: recipes/starter/registry.csv
      prompt: "{Findings} What is the stage group?"
      response: "{Rationale}\nStage: {Stage group}"
      ignore_columns: [Notice]
      licence: Apache-2.0

# Each tier becomes results/NAME/final. Add one by adding an entry.
tiers:
  tier1:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    max_seq_length: 512
    batch_size: 4
    gradient_accumulation: 1
    learning_rate: 1e-3
    num_epochs: 2
  tier2:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    max_seq_length: 512
    batch_size: 4
    gradient_accumulation: 1
    learning_rate: 1e-3
    num_epochs: 3

evaluation:
  max_new_tokens: 64
  # Scores the stage in each answer. Remove it if your own answers have no label.
  label:
    pattern: 'Stage:? (0|(?:IV|I{1,3})[ABC]?)\b'
