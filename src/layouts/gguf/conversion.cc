#include "layouts/gguf/conversion.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/strings.h"
#include "formats/ggml.h"
#include "kernels/rounding.h"
#include "layouts/gguf/planning.h"

namespace tare {
namespace {

bool uses_zero_points(const PackedLinear& linear) {
  QuantizedTensor codes;
  return linear.scheme.weights.zero_point && std::ranges::any_of(linear.matrix.bands(), [&](Range rows) {
           linear.read_codes(rows, codes);
           return std::ranges::any_of(codes.zeros.bytes(), [](std::byte zero) { return zero != std::byte{0}; });
         });
}

const Scheme& type_holding(const PackedLinear& linear, bool has_zero_points) {
  const auto refuse = [&](const std::string& cause) {
    return Error({.file = linear.codes_tensor().file,
                  .place = linear.codes_tensor().name,
                  .cause = "the gguf layout cannot hold it, since " + cause,
                  .remedy = kOtherLayout});
  };
  const Format& format = linear.scheme.weights;
  if (std::ranges::any_of(linear.read_scales().pre_quant_scale, [](float factor) { return factor != 1; }))
    throw refuse("its inputs are scaled at run time");
  if (linear.is_shuffled()) throw refuse("its groups are in activation order");
  for (const Scheme& type : ggml_types()) {
    const Format& own = type.weights;
    const bool holds_integers = own.scale_bits == 0 && own.element == format.element && own.element.integer &&
                                own.minimum == has_zero_points && format.block != 0 && format.block_rows == 1 &&
                                format.block_cols(linear.matrix.cols) % own.block == 0;
    if (holds_integers || (own.is_microscaled() && same_grid(own, format))) return type;
  }
  throw refuse("none of its types has the grid of " + describe(format));
}

}  // namespace

Plan plan_gguf_conversion(const Checkpoint& source) {
  const GgufModel model = require_gguf_model(source);
  Plan plan;
  plan.float_type = source.float_type;
  for (const TypeGroup& group : type_groups(model, source)) {
    const auto linears =
        mapped(group.sites, [&](const Site& site) { return source.weights->packed_linear(site.linears[0]); });
    if (contains(linears, nullptr)) continue;
    const bool has_zero_points =
        std::ranges::any_of(linears, [](const PackedLinear* own) { return uses_zero_points(*own); });
    const auto types = mapped(linears, [&](const PackedLinear* own) { return &type_holding(*own, has_zero_points); });
    if (std::ranges::count(types, types[0]) != std::ssize(types) ||
        group.block_limit % find_ggml_type(types[0]->name)->block != 0)
      continue;
    for (const Site& site : group.sites)
      plan.treatments.emplace(site.linears[0].module, Treatment{plan.add_scheme(*types[0])});
  }
  std::vector<std::string> decoded;
  for (const auto& [module, linear] : source.weights->packed().linears) {
    if (plan.treatment_of(linear->matrix) == nullptr) decoded.push_back(module);
  }
  if (!decoded.empty())
    plan.warnings.push_back("stored as floats, since their codes do not fit llama.cpp's tensors: " +
                            some_of(compact_names(decoded)));
  const MatrixSpec embedding = source.model.embedding_matrix();
  if (plan.treatment_of(embedding) != nullptr) plan.tables.push_back({Role::kEmbedding, {embedding}});
  complete_gguf_plan(plan, model, source);
  return plan;
}

void regroup(const Format& format, QuantizedTensor& codes) {
  std::vector<float> groups;
  widen_scales(codes.format.scale, codes.scales.bytes(), groups);
  const int64_t across = codes.format.blocks_across(codes.cols);
  const int64_t width = codes.format.block_cols(codes.cols);
  const int64_t count = codes.rows * codes.cols / format.block;
  auto* scales = codes.scales.array<float>(count);
  auto* minima = codes.minima.array<float>(format.minimum ? count : 0);
  for (int64_t block = 0; block < count; ++block) {
    const int64_t first = block * format.block;
    const int64_t group = (first / codes.cols * across) + (first % codes.cols / width);
    scales[block] = groups[group];
    if (!format.minimum) continue;
    const auto zero = codes.format.zero_point ? std::to_integer<int8_t>(codes.zeros.bytes()[group]) : int8_t{0};
    minima[block] = (format.implied_zero() - static_cast<float>(zero)) * groups[group];
  }
  codes.format = format;
  codes.format.scale = DType::kF32;
}

}  // namespace tare
