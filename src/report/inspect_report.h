// The JSON and the summary of `tare inspect`, with one function for each kind of file.
#pragma once

#include <span>
#include <string>

#include "engines/claims.h"
#include "eval/references.h"
#include "graph/config/config.h"
#include "graph/onnx/onnx_file.h"
#include "io/gguf_files.h"
#include "tare/tare.h"

namespace tare {

// `claims` is null if the checkpoint has `faults`, which leave its size and its engines unknown.
Report describe_checkpoint(const std::string& path, const Checkpoint& checkpoint, std::span<const TensorInfo> stored,
                           const Claims* claims, int64_t faults);
// `implied` holds the tensors that the config implies, and is null if tare cannot tell them.
Report describe_config(const std::string& path, std::span<const Declaration> declarations, const Checkpoint* implied,
                       const Claims& claims, std::vector<std::string> warnings);
Report describe_quant_config(const std::string& path, const Declaration& declaration, const Claims& claims);
Report describe_gguf(const std::string& path, const GgufFiles& files, const Checkpoint& checkpoint,
                     const Claims& claims);
// `problem` is what keeps tare from opening them as a model.
Report describe_gguf(const std::string& path, const GgufFiles& files, const Problem& problem);
// Only the tensors' names are known. `bytes` is negative if the index does not give it.
Report describe_index(const std::string& path, std::span<const TensorInfo> tensors, int64_t shards, int64_t bytes);
Report describe_shard(const std::string& path, std::span<const TensorInfo> tensors);
Report describe_recipe(const std::string& path, const Recipe& recipe);
Report describe_references(const std::string& path, const ReferenceTable& table);
Report describe_onnx(const std::string& path, const OnnxModel& model);
Report describe_build_config(const std::string& path, const BuildConfig& config);

}  // namespace tare
