#include "pipeline/quantize/site_rounder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/convert.h"

namespace tare {
namespace {

void require_representable(const SquaredSums& sums, FloatRows band, const TensorInfo& tensor, const Format& format) {
  if (std::isfinite(sums.weight) && std::isfinite(sums.error)) return;
  const float top = amax(band);
  if (!std::isfinite(top)) refuse_non_finite(tensor);
  if (format.scale != DType::kF16) return;  // Only the squares overflowed.
  throw Error({.file = tensor.file,
               .place = tensor.name,
               .cause = fmt::format("its values reach {}, which is too large for scales stored as F16", top),
               .remedy = "exclude it, or choose another layout"});
}

std::vector<GroupMember> members_of(const Site& site, const Scheme& scheme, const SmoothedWeights& weights,
                                    Buffer& memory) {
  std::vector<GroupMember> group;
  for (const MatrixSpec& matrix : site.linears) {
    const TensorInfo& tensor = *weights.find(matrix.weight_name());
    const auto for_each_band = [&matrix, &weights, &memory](const std::function<void(FloatRows)>& visit) {
      for (const Range rows : matrix.bands()) visit(weights.read_scaled_rows(matrix, rows, memory));
    };
    GroupMember& member = group.emplace_back(0.0F, for_each_band, tensor.dtype);
    if (!scheme.weights.tensor_scale && !(scheme.weights.element == kInt4 && scheme.has_static_inputs())) continue;
    member.for_each_band([&](FloatRows band) {
      const float top = amax(band);
      if (!std::isfinite(top)) refuse_non_finite(tensor);
      member.amax = std::max(member.amax, top);
    });
  }
  // Engines and ModelOpt hold an expert's gate and up as one matrix. Of latent attention's two first projections,
  // SGLang reads only the first one's scale.
  if (site.role == Role::kExpert || site.role == Role::kLatentAttention) {
    const float top = std::ranges::max(group, {}, &GroupMember::amax).amax;
    for (GroupMember& member : group) member.amax = top;
  }
  return group;
}

}  // namespace

SiteRounder::SiteRounder(const Site& site, const Treatment& treatment, const SmoothedWeights& weights, BlockGram gram,
                         RoundingMemory& memory)
    : site_(site),
      weights_(weights),
      gram_(std::move(gram)),
      memory_(memory),
      group_(members_of(site, *treatment.scheme, weights, memory.band)),
      roundings_((treatment.method.searches ? round_by_least_error : round_by_max)(group_, treatment.scheme->weights)),
      sums_(group_.size()) {
  gram_.divide_columns(weights.input_divisors(site));
}

float SiteRounder::peak() const { return std::ranges::max(group_, {}, &GroupMember::amax).amax; }

void SiteRounder::round(int64_t expert, Solver* solver, const ResultSink& sink) {
  QuantizedTensor& codes = memory_.codes;
  int64_t output = 0;  // Counted over the group.
  const auto encode_band = [&](FloatRows band, const WeightRounding& rounding) {
    if (solver != nullptr) return solver->encode(band, output, rounding, codes);
    return gram_.sums.empty() ? encode(band, rounding, codes) : memory_.weighted.encode(band, rounding, gram_, codes);
  };
  for (size_t i = 0; i < group_.size(); ++i) {
    const MatrixSpec& matrix = site_.linears[i];
    for (const Range rows : matrix.bands()) {
      if (matrix.stacked > 0 && rows.first / matrix.expert_rows() != expert) continue;
      const FloatRows band = weights_.read_scaled_rows(matrix, rows, memory_.band);
      const SquaredSums own = encode_band(band, roundings_[i]);
      require_representable(own, band, *weights_.find(matrix.weight_name()), roundings_[i].format);
      sums_[i] += own;
      sink({.weights = {{&matrix, rows.first, &codes}}});
      output += rows.count;
    }
  }
}

void SiteRounder::add_errors(std::vector<LayerError>& errors) const {
  for (size_t i = 0; i < sums_.size(); ++i) {
    errors.emplace_back(site_.linears[i].module, sums_[i].weight > 0 ? std::sqrt(sums_[i].error / sums_[i].weight) : 0);
  }
}

}  // namespace tare
