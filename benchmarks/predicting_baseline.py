"""What a careful user would write in place of `tiertune predict`.

python benchmarks/predicting_baseline.py MODEL CHATS.json OUT.json MAX_NEW_TOKENS BATCH_SIZE
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer


@torch.inference_mode()
def main(folder: str, source: str, out: str, max_new_tokens: str, batch_size: str) -> None:
    chats, size = json.loads(Path(source).read_bytes()), int(batch_size)
    classifies = AutoConfig.from_pretrained(folder).architectures[0].endswith("Classification")
    kind = AutoModelForSequenceClassification if classifies else AutoModelForCausalLM
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    model = kind.from_pretrained(folder, dtype=dtype).to(device)
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="right" if classifies else "left")
    if classifies:
        prompts = tokenizer(["\n\n".join(turn["content"] for turn in chat) for chat in chats]).input_ids
    else:
        prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True).input_ids

    order, answers = sorted(range(len(prompts)), key=lambda row: -len(prompts[row])), dict[int, str]()
    for rows in (order[start : start + size] for start in range(0, len(order), size)):
        batch = tokenizer.pad({"input_ids": [prompts[row] for row in rows]}, return_tensors="pt").to(device)
        if classifies:
            texts = [model.config.id2label[number] for number in model(**batch).logits.argmax(1).tolist()]
        else:
            written = model.generate(**batch, do_sample=False, max_new_tokens=int(max_new_tokens))
            texts = tokenizer.batch_decode(written[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
        answers.update(zip(rows, texts, strict=True))
    Path(out).write_text(json.dumps([answers[row].strip() for row in sorted(answers)]), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
