// Opens checkpoints for `eval` and `generate`, with the KV cache and attention window that the options ask for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hub/hub.h"
#include "io/fingerprint.h"
#include "layouts/checkpoint.h"
#include "tare/tare.h"

namespace tare {

struct RunnableModel {
  Checkpoint checkpoint;
  DecodingOptions decoding;
  const CacheScheme* cache;  // This is null if the KV cache runs unquantized.
  std::string engine;        // If an engine is simulated, this names it, as in "vLLM on L4".
  std::vector<std::string> engine_changes;

  // Adds to a resume fingerprint the model's files, and how the engine changes its arithmetic.
  void add_to(Fingerprint& fingerprint) const;
};

RunnableModel open_runnable(const ModelRequest& request, const DecodingOptions& options,
                            std::vector<std::string>& warnings);

// Gives the eos_token_id values of config.json and generation_config.json.
std::vector<int32_t> eos_tokens(const Checkpoint& checkpoint);

// The model under evaluation, and with --against its source.
struct ModelPair {
  RunnableModel model;
  std::optional<RunnableModel> source;

  const Path& tokenizer_folder() const;
  const Model& with_shorter_context() const;
};

// The source must tokenize like the model. It decodes like it too, but with its own KV cache and no speculation.
ModelPair open_models(const EvaluateOptions& options, std::vector<std::string>& warnings);

}  // namespace tare
