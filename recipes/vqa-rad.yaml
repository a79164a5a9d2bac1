# A small vision model on VQA-RAD's questions about radiology images. It trains on a CPU.
# The data is by Lau, Gayen, Ben Abacha and Demner-Fushman, Scientific Data 2018, whose clinicians wrote the
# questions and answers. docs/images.md gives the results.
# Copy trainset.json, testset.json and images/ from data/ of github.com/Awenbocc/med-vqa into data/vqa_rad/.
project: vqa-rad

data:
  # The publisher's test images are in its training questions too. Here an image is on one side only.
  eval_fraction: 0.25
  sources:
    vqa_rad:
      path: data/vqa_rad/*.json
      image: "images/{image_name}"
      prompt: "{question} Answer briefly."
      response: "{answer}"
      ignore_columns: [qid, image_organ, question_type, phrase_type]

tiers:
  tier1:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    method: lora
    max_image_pixels: 262144  # One tile of 512 x 512, which is 64 tokens.
    max_seq_length: 256
    batch_size: 8
    gradient_accumulation: 1
    learning_rate: 5e-4
    max_steps: 20

evaluation:
  max_scored_rows: 100
  max_new_tokens: 12
  subgroups: [answer_type]
  # The label is the whole answer, in any case and without a full stop.
  label: {pattern: '^\s*(.+?)[.\s]*$'}
