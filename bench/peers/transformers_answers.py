"""FOLDER ANSWERS MAX_TOKENS: answers the ids in tare's --answers file in F32. Prints the texts, then the seconds."""

import json
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

folder, answers, max_tokens = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(folder)
stops = {"stop_strings": ["Question:"], "tokenizer": tokenizer} if int(max_tokens) > 2 else {}
texts, start = [], time.perf_counter()
with Path(answers).open(encoding="utf-8") as lines:
    for line in lines:
        ids = torch.tensor([json.loads(line)["input_ids"]])
        tokens = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=int(max_tokens), do_sample=False, **stops
        )
        text = tokenizer.decode(tokens[0, ids.shape[1] :], skip_special_tokens=True, clean_up_tokenization_spaces=False)
        texts.append(text.split("Question:")[0] if stops else text)
print(json.dumps(texts))
print(time.perf_counter() - start)
