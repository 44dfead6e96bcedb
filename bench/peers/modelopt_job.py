"""SOURCE OUT TEXT SAMPLES LENGTH CONFIG [GROUP]: ModelOpt's job with one of its configs, on the first windows."""

import copy
import sys

import modelopt.torch.quantization as mtq
from calibration import first_windows, load_model
from modelopt.torch.export import export_hf_checkpoint


def set_group(node: object, size: int) -> None:
    if isinstance(node, dict) and -1 in node:
        node[-1] = size
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else []:
        set_group(child, size)


source, out, text, samples, length, name, *group = sys.argv[1:]
tokenizer, windows = first_windows(source, text, int(samples), int(length))
config = copy.deepcopy(getattr(mtq, name))
if group:
    set_group(config, int(group[0]))
model = load_model(source)
# One window at a time and without the logits, which is ModelOpt at its smallest and does no work that tare skips.
mtq.quantize(model, config, lambda m: [m(w[None], use_cache=False, logits_to_keep=1) for w in windows])
export_hf_checkpoint(model, export_dir=out)
tokenizer.save_pretrained(out)
