// One row for each layout, in the order in which they are tried for a job that names none, and on a config file.
// TARE_LAYOUT(x) stands for the function x_layout(), which the layout's own file defines.
TARE_LAYOUT(mxfp4)
TARE_LAYOUT(fp8)
TARE_LAYOUT(compressed_tensors)
TARE_LAYOUT(awq)
TARE_LAYOUT(gptq)
TARE_LAYOUT(modelopt)
TARE_LAYOUT(llm_awq)
TARE_LAYOUT(gguf)
TARE_LAYOUT(bitsandbytes)
TARE_LAYOUT(plain)
