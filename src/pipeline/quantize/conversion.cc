#include "pipeline/quantize/conversion.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "base/name_pattern.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"
#include "layouts/gguf/conversion.h"

namespace tare {
namespace {

// A config may declare zero points or an order that the tensors make no use of, and then more layouts hold them.
struct Needs {
  bool zero_points = false;
  bool shuffled = false;
};

Needs scan_needs(const PackedSet& packed) {
  Needs needs;
  QuantizedTensor codes;
  for (const auto& linear : packed.linears | std::views::values) {
    const Format& format = linear->scheme.weights;
    if (!needs.shuffled && linear->part(Content::kGroups) != nullptr) needs.shuffled = linear->is_shuffled();
    for (const Range rows : linear->matrix.bands()) {
      if (needs.zero_points || !format.zero_point) break;
      linear->read_codes(rows, codes);
      needs.zero_points = std::ranges::any_of(codes.zeros.bytes(), [](std::byte zero) { return zero != std::byte{0}; });
    }
  }
  return needs;
}

bool has_pre_scale(const PackedLinear& linear) {
  return std::ranges::any_of(linear.read_scales().pre_quant_scale, [](float factor) { return factor != 1; });
}

// Passes codes on unchanged, and converts their scales to the types of the new layout.
class Converter {
 public:
  Converter(const Plan& plan, const Layout& layout, const ResultSink& sink)
      : plan_(plan), layout_(layout), sink_(sink) {}

  // The record holds the largest change to a scale since the last call.
  RoundingRecord take_record() {
    const ScaleChange change = std::exchange(change_, {});
    return change.relative > 0 ? RoundingRecord{.errors = {{change.module, change.relative}}} : RoundingRecord();
  }

  // Returns the largest magnitude that its scales allow.
  float carry_weights(const PackedLinear& linear) {
    const MatrixSpec& matrix = linear.matrix;
    const Format& format = plan_.treatment_of(matrix)->scheme->weights;
    float top = 0;
    for (const Range rows : matrix.bands()) {
      linear.read_codes(rows, codes_);
      if (format.rule == ScaleRule::kGgml) regroup(format, codes_);
      if (format.minimum) {
        widen_scales(DType::kF32, codes_.minima.bytes(), scales_);
        check_scales(DType::kF16, scales_, matrix.module);
      }
      widen_scales(codes_.format.scale, codes_.scales.bytes(), scales_);
      top = std::max(top, amax(as_rows(scales_.data(), 1, std::ssize(scales_))));
      if (format.block == 0) check_scales(format.scale, {static_cast<float>(codes_.tensor_scale)}, matrix.module);
      if (format.block != 0 && format.scale != codes_.format.scale) {
        check_scales(format.scale, scales_, matrix.module);
        const FloatRows stored = convert(as_rows(scales_.data(), 1, std::ssize(scales_)), format.scale, converted_);
        std::ranges::copy(stored.bytes(), codes_.scales.resize(std::ssize(stored.bytes())).begin());
      }
      if (format.zero_point && !codes_.format.zero_point) {
        std::ranges::fill(codes_.zeros.resize(codes_.block_count()), std::byte{0});
      }
      codes_.format = format;
      sink_({.weights = {{&matrix, rows.first, &codes_}}});
    }
    return top * format.element.largest;
  }

  void carry_scales(const PackedLinear& linear, float group_peak) {
    const MatrixSpec& matrix = linear.matrix;
    LinearScales scales = linear.read_scales();
    if (scales.weight_peak == 0) scales.weight_peak = group_peak;
    for (const Part& part : layout_.parts(
             {matrix, *plan_.treatment_of(matrix)->scheme, plan_.float_type, !scales.pre_quant_scale.empty()})) {
      if (part.reciprocal || part.optional) continue;
      if (part.content == Content::kInputScale) {
        check_scales(part.tensor.dtype, {static_cast<float>(scales.input)}, matrix.module);
      }
      if (part.content == Content::kPreScale) check_scales(part.tensor.dtype, scales.pre_quant_scale, matrix.module);
    }
    sink_({.linear_scales = {{&matrix, std::move(scales)}}});
  }

  void carry_cache(const CacheSpec& cache, const CacheRounding& rounding) {
    check_scales(layout_.cache_scales(cache, plan_.float_type)[0].dtype, {rounding.keys.scale, rounding.values.scale},
                 parent_of(cache.keys));
    sink_({.cache_scales = {{&cache, rounding.keys.scale, rounding.values.scale}}});
  }

 private:
  // Records how much the scales change when they are stored as `dtype`, and refuses any that it cannot hold.
  void check_scales(DType dtype, const std::vector<float>& scales, const std::string& module) {
    std::vector<float> rounded = scales;
    round_to(dtype, rounded);
    for (size_t i = 0; i < scales.size(); ++i) {
      if (!std::isfinite(rounded[i]) || (rounded[i] == 0 && scales[i] != 0)) {
        throw Error({.place = module,
                     .cause = fmt::format("its scale {} is outside the range of {}", scales[i], dtype_name(dtype)),
                     .remedy = kOtherLayout});
      }
      const double relative = scales[i] != 0 ? std::abs((rounded[i] / static_cast<double>(scales[i])) - 1) : 0;
      if (relative > change_.relative) change_ = {relative, module};
    }
  }

  const Plan& plan_;
  const Layout& layout_;
  const ResultSink& sink_;
  QuantizedTensor codes_;
  std::vector<float> scales_;
  Buffer converted_;
  ScaleChange change_;
};

std::unordered_map<std::string_view, const Site*> sites_by_module(const Inventory& inventory) {
  std::unordered_map<std::string_view, const Site*> sites;
  for (const Site& site : inventory.sites) {
    for (const MatrixSpec& linear : site.linears) sites.emplace(linear.module, &site);
  }
  return sites;
}

// Only the linears in the plan are listed, since it drops any that the model does not use.
std::vector<std::vector<const PackedLinear*>> linears_by_layer(const Plan& plan, const StoredWeights& weights) {
  std::map<int64_t, std::vector<const PackedLinear*>> numbered;
  for (const Decision& decision : plan.decisions) {
    if (decision.scheme == nullptr || !decision.matrix) continue;
    numbered[NamePattern(decision.matrix->module).layer].push_back(weights.packed_linear(*decision.matrix));
  }
  const auto layers = numbered | std::views::values;
  return {layers.begin(), layers.end()};
}

}  // namespace

Plan plan_conversion(const Checkpoint& source, const Layout& layout, bool is_first_release) {
  if (layout.is_gguf()) return plan_gguf_conversion(source);
  const PackedSet& packed = source.weights->packed();
  const auto sites = sites_by_module(source.inventory);
  Plan plan;
  plan.float_type = layout.kept_type(source.float_type);
  std::vector<MatrixSpec> extra_linears;
  const Needs needs = scan_needs(packed);
  for (const auto& [module, linear] : packed.linears) {
    Scheme scheme = linear->scheme;
    scheme.weights.zero_point = scheme.weights.zero_point && needs.zero_points;
    scheme.weights.shuffled = needs.shuffled && linear->part(Content::kGroups) != nullptr;
    Treatment treatment{.scheme = plan.add_scheme(fit_scheme(scheme, layout, plan.float_type)),
                        .pre_scaled = has_pre_scale(*linear)};
    if (const auto site = sites.find(module); site == sites.end()) {
      extra_linears.push_back(linear->matrix);
    } else {
      const auto rule = is_first_release ? &Layout::first_pre_scale : &Layout::pre_scale;
      treatment.pre_scaled |= (layout.*rule)(*site->second, *treatment.scheme) == Storage::PreScale::kAlways;
    }
    plan.treatments.emplace(module, treatment);
  }
  if (layout.holds_codes()) plan.cache = source.cache();
  complete_plan(plan, layout, source.subject(), extra_linears);
  // Another tool may have stored scales where tare would not.
  for (const CacheSpec& cache : source.inventory.caches) {
    const bool stored = !cache.has_scales && cache.keys != cache.values && packed.key_scale(cache) != nullptr;
    if (stored && plan.cache != nullptr) plan.caches.push_back(cache);
  }
  return plan;
}

ScaleChange carry_codes(const Plan& plan, const Checkpoint& source, const Layout& layout, const ResultSink& sink,
                        Resume& resume, const ProgressSink& progress_sink) {
  const StoredWeights& weights = *source.weights;
  const auto sites = sites_by_module(source.inventory);
  const auto group_of = [&](const PackedLinear& linear) {
    const std::string& module = linear.matrix.module;
    return sites.contains(module) ? sites.at(module)->linears[0].module : module;
  };
  const auto bytes_of = [](const PackedLinear* linear) { return static_cast<double>(linear->codes_tensor().bytes()); };
  const std::vector<std::vector<const PackedLinear*>> layers = linears_by_layer(plan, weights);
  double total = 0;
  double done = 0;
  for (int64_t layer = 0; layer < std::ssize(layers); ++layer) {
    for (const PackedLinear* linear : layers[layer]) total += bytes_of(linear);
    if (layer < resume.layers()) done = total;
  }
  Progress progress(progress_sink, "converting", total, done);
  Converter converter(plan, layout, sink);
  for (int64_t layer = resume.layers(); layer < std::ssize(layers); ++layer) {
    std::unordered_map<std::string, float> peaks;
    for (const PackedLinear* linear : layers[layer]) {
      float& peak = peaks[group_of(*linear)];
      peak = std::max(peak, converter.carry_weights(*linear));
      progress.advance(bytes_of(linear));
    }
    for (const PackedLinear* linear : layers[layer]) converter.carry_scales(*linear, peaks[group_of(*linear)]);
    if (layer + 1 < std::ssize(layers)) resume.save(converter.take_record(), layer + 1);
  }
  for (const CacheSpec& cache : plan.caches) {
    if (const std::optional<CacheRounding> rounding = weights.cache_rounding(cache)) {
      converter.carry_cache(cache, *rounding);
    }
  }
  resume.settle(converter.take_record());
  progress.finish();
  const std::vector<LayerError>& changes = resume.record().errors;
  const auto largest = std::ranges::max_element(changes, {}, &LayerError::second);
  return largest != changes.end() ? ScaleChange{largest->second, largest->first} : ScaleChange();
}

}  // namespace tare
