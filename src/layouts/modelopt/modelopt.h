// NVIDIA ModelOpt's "unified Hugging Face" checkpoint.
#pragma once

#include <memory>

#include "io/field.h"
#include "io/tensor_set.h"
#include "layouts/layout.h"
#include "model/inventory.h"

namespace tare::modelopt {

const Layout& layout();

// The `quantization` object of hf_quant_config.json.
Json quantization(const Plan& plan);

bool is_used_by(const Path& folder, const Field& config);
std::vector<std::string> exclusions(const Path& folder, const Field& config);
// Quantized weights are decoded to `float_type`.
std::unique_ptr<WeightSource> open(TensorSet shards, const Field& config, const Inventory& inventory, DType float_type);

}  // namespace tare::modelopt
