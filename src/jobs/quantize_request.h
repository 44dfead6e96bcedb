#pragma once

#include <optional>

#include "jobs/text_options.h"
#include "layouts/checkpoint.h"
#include "tare/tare.h"

namespace tare {

// The options of `quantize`, checked as far as they can be without a model.
struct QuantizeRequest {
  explicit QuantizeRequest(const QuantizeOptions& options);

  // A model that is not run need not be of a known family.
  Opening opening(bool separate_experts) const {
    const bool must_run = text && recipe.needs_model(false);
    return {.unknown = must_run ? Unknown::kRefuse : Unknown::kInfer,
            .as_floats = true,
            .separate_experts = separate_experts};
  }
  bool runs(const Model& model) const { return text && !model.layers.empty(); }

  // `best` gives the built-in text up, unless a scale needs it.
  void do_without_tokenizer();

  Recipe recipe;
  const Layout* layout = nullptr;  // Null where tare chooses.
  const Engine* target = nullptr;
  int64_t shard_bytes;
  std::optional<TextOptions> text;  // To calibrate on; none if no model is run.
};

}  // namespace tare
