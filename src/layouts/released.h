// The quantized forms that models are released in, which tare decodes to BF16 as it reads them: FP8 in tiles, as
// DeepSeek's, and GPT-OSS's MXFP4.
#pragma once

#include "io/field.h"
#include "io/tensor_set.h"

namespace tare {

// Replaces each quantized tensor and its scales by one that reads as BF16. False if `quantization`, config.json's
// quantization_config, names neither form.
bool decode_released(const Field& quantization, TensorSet& tensors);

}  // namespace tare
