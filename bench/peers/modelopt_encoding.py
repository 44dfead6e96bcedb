"""FILE ALGO: prints the seconds that ModelOpt takes from a matrix in memory to its codes and scales."""

import sys

from best_time import best_seconds
from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor
from safetensors.torch import load_file

file, algo = sys.argv[1:]
weight = load_file(file)["weight"].clone()
if algo == "NVFP4":
    print(best_seconds(3, lambda: NVFP4QTensor.quantize(weight, block_size=16)))
else:
    print(best_seconds(10, lambda: FP8QTensor.quantize(weight)))
