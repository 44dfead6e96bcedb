// Resolves the options of `quantize` into a recipe, and checks them as far as that is possible without a model.
#pragma once

#include <optional>

#include "engines/engine.h"
#include "layouts/checkpoint.h"
#include "pipeline/options/text_options.h"
#include "tare/tare.h"

namespace tare {

// Says when the model's own text takes the place of the built-in one.
enum class OwnTextUse : uint8_t { kIfAffordable, kAlways, kNever };
// Returns the file that --calib names, or "" if it names one of tare's texts.
std::string calibration_file(const std::string& option);

struct QuantizeRequest {
  explicit QuantizeRequest(const QuantizeOptions& given);
  // Gives the request for other options. The recipe file may have been a pipe, so it is read again only if they name
  // another scheme or recipe.
  QuantizeRequest with(const QuantizeOptions& changed) const;

  // A model of an unknown family cannot be run. That is an Error if a scale or a method needs data, or text was given.
  void require_runnable(const Field& config) const;
  bool runs(const Model& model) const { return text && !model.layers.empty(); }

  // Whether a scheme or a target asks for GGUF. MXFP4 and NVFP4 by themselves do not.
  bool wants_gguf() const;

  // Returns how much of its own text a model is distilled on.
  int64_t distill_tokens() const { return options.distill_tokens != 0 ? options.distill_tokens : 1'000'000; }

  // Without a tokenizer the built-in text is of no use. The job then runs without data, or fails if a scale needs it.
  void do_without_tokenizer(const Path& folder);
  // Takes the defaults of release 0.1, so that a run which it began ends as one consistent model: `best` includes the
  // transforms, INT4 keeps its scheme's own group size, and the text is its first windows with nothing added.
  void adopt_first_defaults(const Field& config);
  // Names the options with which the job would run no model and still have no scale left at 1.
  std::string advice_without_calibration() const;

  QuantizeOptions options;
  Recipe named;  // This is what --algo, --recipe or --formats gives, before the other options override it.
  Recipe recipe;
  const Layout* layout = nullptr;  // If this is null, tare chooses.
  Engines targets;                 // Each has to load the output.
  const Gpu* gpu = nullptr;
  int64_t shard_bytes;
  std::optional<TextOptions> text;  // There is no calibration text if no model is run.
  bool adds_text = true;            // A text that is too short or repetitive for GPTQ is topped up.
  OwnTextUse own_text = OwnTextUse::kIfAffordable;

 private:
  QuantizeRequest(QuantizeOptions given, Recipe named_by_them);
};

}  // namespace tare
