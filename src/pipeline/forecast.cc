#include "pipeline/forecast.h"

#include <cmath>
#include <optional>

#include "base/stopwatch.h"
#include "kernels/convert.h"
#include "kernels/matmul.h"
#include "methods/scale_search.h"

namespace tare {
namespace {

constexpr double kDiskBytesPerSecond = 1e9;
constexpr double kCachedBytesPerSecond = 5e9;
// Norms, activations and attention, beside the products, at the usual window of 512 tokens.
constexpr double kForwardOverhead = 1.3;

// Seconds per weight.
struct Rates {
  double product_per_token;
  double loading;
  double rounding;
};

Rates measure_rates(const Plan& plan, DType compute) {
  constexpr int64_t kSide = 1024;
  constexpr int64_t kRoundedRows = 256;
  constexpr int kRuns = 3;
  constexpr double kWeights = kSide * kSide;
  Buffer floats;
  Buffer narrow;
  const Matrix values = floats.matrix(kSide, kSide);
  for (int64_t i = 0; i < kSide * kSide; ++i) values.data[i] = static_cast<float>((i * 37 % 101) - 50);
  const FloatRows weights = convert(values, compute, narrow);

  Arena arena;
  std::optional<PackedMatrix> packed;
  Buffer out;
  QuantizedTensor codes;
  WeightedEncoder weighted;
  const auto load = [&] {
    arena.reset();
    packed.emplace(weights, arena);
  };
  const auto multiply = [&] {
    if (packed) packed->multiply(weights.with_rows({0, kTokensAtOnce}), out.matrix(kTokensAtOnce, kSide));
  };
  const auto round = [&] {
    const Treatment& treatment = plan.treatments.begin()->second;
    const Format& format = treatment.scheme->weights;
    const FloatRows part = weights.with_rows({0, kRoundedRows});
    const GroupMember member{amax(part), [&](const auto& visit) { visit(part); }};
    const WeightRounding rounding =
        (treatment.method->searches ? round_by_least_error : round_by_max)({member}, format)[0];
    BlockGram gram{treatment.method->gram_block(format)};
    gram.sums.resize(kSide * gram.block, 1);
    if (gram.block > 0 && kSide % gram.block == 0) {
      weighted.encode(part, rounding, gram, codes);
    } else if (kSide % format.block_cols(kSide) == 0) {
      encode(part, rounding, codes);
    }
  };
  const double loading = best_seconds(kRuns, load);
  return {best_seconds(kRuns, multiply) / kWeights / kTokensAtOnce, loading / kWeights,
          best_seconds(kRuns, round) / (kRoundedRows * kSide)};
}

// Per token: the quantized model's own pass, a part of both passes for each site, and the sums, which are taken in F32.
double solving_products(const Step& step, DType compute) {
  constexpr double kPasses = 3.3;
  auto sums = static_cast<double>(step.common);
  for (const Site& site : step.parts.sites) {
    if (site.role != Role::kExpert) sums += 0.6 * std::pow(static_cast<double>(site.linears[0].cols), 2);
  }
  return (kPasses * kForwardOverhead * static_cast<double>(step.per_token())) +
         (sums * (compute == DType::kBf16 ? 2.5 : 1.25));
}

}  // namespace

double estimate_seconds(const Checkpoint& source, const Plan& plan, const Workload& workload, DType compute,
                        int64_t output_bytes, int64_t spilled_bytes) {
  const Rates rates = measure_rates(plan, compute);
  double seconds = static_cast<double>(output_bytes) / kDiskBytesPerSecond;
  for (const Decision& decision : plan.decisions) {
    const auto bytes = static_cast<double>(decision.tensor.bytes());
    seconds += bytes / kDiskBytesPerSecond;
    if (decision.scheme == nullptr) continue;
    seconds += (2 * bytes / kCachedBytesPerSecond) +
               (static_cast<double>(element_count(decision.tensor.shape)) * rates.rounding);
  }
  if (workload.tokens == 0) return seconds;
  for (const Step& step : steps_of(source.model)) {
    seconds += static_cast<double>(step.stored) * rates.loading;
    seconds += static_cast<double>(step.per_token()) * static_cast<double>(workload.tokens) * rates.product_per_token *
               kForwardOverhead;
    if (plan.solves()) {
      seconds += solving_products(step, compute) * static_cast<double>(workload.tokens) * rates.product_per_token;
    }
    const int64_t visits = 1 + (step.experts != nullptr ? step.experts->routing.chosen : 0);  // Each reads and writes.
    seconds += 2 * static_cast<double>(visits * spilled_bytes) / kCachedBytesPerSecond;
  }
  return seconds;
}

}  // namespace tare
