"""SOURCE OUT TEXT SAMPLES LENGTH PRESET OBSERVER [GROUP]: llm-compressor's GPTQ, after SmoothQuant for W8A8."""

import sys

import torch
from calibration import first_windows, load_model
from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.transform import SmoothQuantModifier
from llmcompressor.modifiers.transform.smoothquant.utils import LayerMap

# Its own table does not have OPT's names.
OPT_PAIRS = [
    LayerMap(["re:.*q_proj", "re:.*k_proj", "re:.*v_proj"], "re:.*self_attn_layer_norm"),
    LayerMap(["re:.*fc1"], r"re:.*layers\.\d+\.final_layer_norm"),
]

source, out, text, samples, length, preset, observer, *group = sys.argv[1:]
tokenizer, windows = first_windows(source, text, int(samples), int(length))
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
model = load_model(source)
scheme = preset_name_to_scheme(preset, ["Linear"])
scheme.weights.observer = observer
if group:
    scheme.weights.group_size = int(group[0])
recipe = [GPTQModifier(config_groups={"group_0": scheme}, ignore=["lm_head"])]
if preset == "W8A8":
    pairs = OPT_PAIRS if model.config.model_type == "opt" else None
    recipe.insert(0, SmoothQuantModifier(smoothing_strength=0.8, mappings=pairs))
data = Dataset.from_dict({"input_ids": windows.tolist(), "attention_mask": torch.ones_like(windows).tolist()})
oneshot(model, processor=tokenizer, dataset=data, recipe=recipe, num_calibration_samples=len(windows))
model.save_pretrained(out, save_compressed=True)
tokenizer.save_pretrained(out)
