#include "jobs/quantize_request.h"

#include <algorithm>

#include "base/sizes.h"
#include "base/strings.h"
#include "layouts/modelopt/modelopt.h"

namespace tare {
namespace {

// Flags override the file.
Recipe recipe_of(const QuantizeOptions& options) {
  const Scheme* scheme = find_scheme(options.algo);
  if (scheme == nullptr && (!options.algo.empty() || options.recipe.empty())) {
    refuse_choice("--algo", options.algo, scheme_names());
  }
  Recipe recipe = options.recipe.empty() ? Recipe{.scheme = scheme} : read_recipe(options.recipe, scheme);
  recipe.method = find_method(options.method.empty() ? "best" : options.method);
  if (recipe.method == nullptr) refuse_choice("--method", options.method, method_names());
  if (!options.kv_cache.empty()) {
    recipe.cache = find_cache_scheme(options.kv_cache);
    if (recipe.cache == nullptr && lower_case(options.kv_cache) != "none") {
      refuse_choice("--kv-cache", options.kv_cache, cache_scheme_names() + ", none");
    }
  }
  if (!options.scope.empty()) {
    recipe.extent = find_extent(options.scope);
    if (!recipe.extent) refuse_choice("--scope", options.scope, extent_names());
  }
  for (const std::string& pattern : options.exclude) recipe.exclude.emplace_back(pattern);
  return recipe;
}

const Layout& choose_layout(const std::string& name) {
  const Layout& layout = modelopt::layout();
  if (!name.empty() && lower_case(name) != layout.name()) refuse_choice("--layout", name, std::string(layout.name()));
  return layout;
}

}  // namespace

QuantizeRequest::QuantizeRequest(const QuantizeOptions& options)
    : recipe(recipe_of(options)),
      layout(choose_layout(options.layout)),
      shard_bytes(parse_size(options.shard_size.empty() ? "5GB" : options.shard_size, "--shard-size")) {
  if (lower_case(options.calib) == "none") return;
  text = {.file = options.calib,
          .builtin = BuiltinText::kCalibration,
          .samples = options.calib_samples,
          .default_samples = 128,
          .samples_option = "--calib-samples",
          .length = options.calib_length,
          .length_option = "--calib-length"};
  text->check();
}

PlannedOutput::PlannedOutput(const QuantizeRequest& request, const Checkpoint& checkpoint)
    : source(checkpoint),
      layout(request.layout),
      plan(make_plan(request.recipe, source.model, source.inventory, *source.weights)),
      shards(plan_shards(layout.tensors(plan), request.shard_bytes)),
      warnings(source.warnings) {
  warnings.insert(warnings.end(), plan.warnings.begin(), plan.warnings.end());
  const auto rounded_before = [&](const Decision& decision) {
    return decision.matrix && source.weights->is_quantized(*decision.matrix);
  };
  if (source.decoded || std::ranges::any_of(plan.decisions, rounded_before)) {
    warnings.emplace_back("the source is already quantized, so its error adds to the errors reported here");
  }
  if (!request.text) warnings.emplace_back("no model is run (--calib none), so every input and cache scale is 1");
}

int64_t PlannedOutput::total_bytes() const {
  int64_t bytes = 0;
  for (const Shard& shard : shards) bytes += shard.data_bytes();
  return bytes;
}

}  // namespace tare
