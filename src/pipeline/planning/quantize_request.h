#pragma once

#include <optional>

#include "engines/engine.h"
#include "layouts/checkpoint.h"
#include "pipeline/options/text_options.h"
#include "tare/tare.h"

namespace tare {

// The options of `quantize`, checked as far as they can be without a model.
struct QuantizeRequest {
  explicit QuantizeRequest(const QuantizeOptions& given);
  // With other options. Unless they name another scheme, the recipe is not read again, since it may have been a pipe.
  QuantizeRequest with(const QuantizeOptions& changed) const;

  // A model of an unknown family cannot be run. That is an Error if a scale or a method needs it, or text was given.
  void require_runnable(const Field& config) const;
  bool runs(const Model& model) const { return text && !model.layers.empty(); }

  // `best` gives the built-in text up, unless a scale needs it.
  void do_without_tokenizer(const Path& folder);
  // Those of release 0.1, so that a run which it began ends as one model: `best` transforms, INT4 has its scheme's
  // own groups, and no text is added.
  void adopt_first_defaults(const Field& config);
  // The options that would make this a job which runs no model, and has no scale of 1 for want of it.
  std::string advice_without_calibration() const;

  QuantizeOptions options;
  Recipe named;  // By --algo, --recipe or --formats, before the other options override it.
  Recipe recipe;
  const Layout* layout = nullptr;  // Null where tare chooses.
  Engines targets;                 // Each has to load the output.
  const Gpu* gpu = nullptr;
  int64_t shard_bytes;
  std::optional<TextOptions> text;  // To calibrate on; none if no model is run.
  bool adds_text = true;            // To one that is too short or alike for the solver.

 private:
  QuantizeRequest(QuantizeOptions given, Recipe named_by_them);
};

}  // namespace tare
