# The trained starter answers new staging questions, the staging rules check each answer, and a fresh model
# trains on those that pass. The cases are synthetic and not for clinical use; recipes/starter has their rules.
# First train the starter in a project of its own, then:
#   cp -r ../starter/results/tier1/final teacher
# To see what the check is worth, train without it first, and copy results/tier1/final to `unchecked`.
# Then put it back, and set `evaluation.production: unchecked`. The replies are reused.
project: self-training

data:
  sources:
    answers:
      generate:
        teacher: {model: teacher, temperature: 0.8, max_new_tokens: 64}
        variables: recipes/self-training/questions.csv
        prompt: "{question}"
        check: recipes/self-training/checks.py:follows_the_rules
        attempts: 4
      split: train
      licence: Apache-2.0
    true_answers:
      path: recipes/self-training/test.csv
      ignore_columns: [notice]
      split: test
      licence: Apache-2.0

tiers:
  tier1:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    method: lora
    max_seq_length: 512
    batch_size: 4
    gradient_accumulation: 1
    learning_rate: 1e-3
    num_epochs: 2

evaluation:
  max_new_tokens: 48
  label:
    pattern: 'Stage:? (0|(?:IV|I{1,3})[ABC]?)\b'
