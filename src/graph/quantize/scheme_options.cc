#include "graph/quantize/scheme_options.h"

#include <fmt/format.h>

#include <array>
#include <bit>

#include "base/named.h"
#include "base/option_errors.h"
#include "graph/onnx/onnx_file.h"
#include "graph/onnx/opsets.h"
#include "graph/onnx/simplify.h"
#include "graph/quantize/build_steps.h"
#include "graph/quantize/recipe.h"

namespace tare {
namespace {

constexpr int64_t kUsualSamples = 128;
constexpr int kUsualBlock = 128;
constexpr int kLongestBlock = 256;
// Layers are raised until each output has this cosine on the samples that are held back.
constexpr double kAgreement = 0.99;

struct GraphAlgo {
  std::string_view name;
  std::optional<Format> blocks;
};

constexpr auto kGraphAlgos =
    std::to_array<GraphAlgo>({{"W8A8", std::nullopt},
                              {"INT8", std::nullopt},
                              {"W8A16", Format{.element = kInt8, .block = kUsualBlock}},
                              {"W4A16", Format{.element = kInt4, .block = kUsualBlock, .zero_point = true}}});

BuildConfig config_with_paths(const QuantizeOptions& options) {
  if (options.output.empty()) refuse_option("--output", "it is required", "name the folder to write, with -o");
  const Path output = options.output;
  const bool is_model = is_onnx_name(options.output);
  const Path folder = !is_model ? output : (output.has_parent_path() ? output.parent_path() : ".");
  return {
      {JsonObject{{"output_dir", folder.string()}, {"output_name", is_model ? output.filename().string() : ""}}, ""}};
}

}  // namespace

GraphRequest::GraphRequest(const QuantizeOptions& options)
    : scheme{.exclude = options.exclude},
      calib(options.calib == "none" ? "" : options.calib),
      samples(options.calib_samples > 0 ? options.calib_samples : kUsualSamples),
      config(config_with_paths(options)) {
  const GraphAlgo* named = find_named(kGraphAlgos, options.algo.empty() ? "W8A8" : options.algo);
  if (named == nullptr) refuse_choice("--algo", options.algo, names_of(kGraphAlgos));
  algo = named->blocks ? named->name : kGraphAlgos[0].name;
  scheme.blocks = named->blocks;
  if (const int64_t size = options.group_size; size != 0) {
    if (!scheme.blocks)
      refuse_option("--group-size", "W8A8 has one scale for each output", "give --algo W4A16 or W8A16");
    if (size < kShortestBlock || size > kLongestBlock || !std::has_single_bit(static_cast<uint64_t>(size)))
      refuse_choice("--group-size", std::to_string(size), "16, 32, 64, 128, 256");
    scheme.blocks->block = static_cast<int>(size);
  }
  if (calib == "self" || calib == "builtin") {
    refuse_option("--calib", "an ONNX model has no samples of its own",
                  "name a file or a folder with its inputs, or give none");
  }
  const std::string method = options.method.empty() ? (calib.empty() ? "mse" : "best") : options.method;
  recipe = build_recipe({.method = method, .target_cosine = kAgreement}, config);
  // A residual stream is not rounded here.
  recipe.steps &= ~kResidualSmoothing;
  if (calib.empty() && recipe.has(kSolver | kSmoothing))
    refuse_option("--method", fmt::format("{} needs samples", method), "give --calib, or --method mse");
  if (calib.empty() && options.calib_samples > 0)
    refuse_option("--calib-samples", "there are no samples", "give --calib");
}

OnnxModel float_graph(const SourceModel& source, const Samples& samples, const GraphRequest& request,
                      std::vector<std::string>& warnings) {
  // Only static scales need more than the opset that has DynamicQuantizeLinear.
  constexpr int64_t kDynamicOpset = 11;
  const bool keeps_opset = (request.calib.empty() || request.scheme.blocks) && source.model.opset() >= kDynamicOpset;
  OnnxModel model =
      prepare_model(source, keeps_opset ? source.model.opset() : kPerAxisOpset, samples, request.config, warnings)
          .model;
  split_fused(model);
  split_gemms(model);
  add_biases(model);
  fold_channel_factors(model);
  prune(model);
  return model;
}

}  // namespace tare
