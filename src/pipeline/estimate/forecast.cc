#include "pipeline/estimate/forecast.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/ranks.h"
#include "base/stopwatch.h"
#include "eval/metrics.h"
#include "kernels/algebra.h"
#include "kernels/convert.h"
#include "kernels/device_matrix.h"
#include "kernels/matmul.h"
#include "methods/scale_search.h"

namespace tare {
namespace {

constexpr double kDiskBytesPerSecond = 1e9;
constexpr double kCachedBytesPerSecond = 5e9;

// Each factor turns the time of some matrix products into their time with the work around them.
struct Overheads {
  double forward;  // It adds norms, activations and attention, at the usual window of 512 tokens.
  double sums;     // It applies to accumulating the Hessian and the cross-covariance.
  double gram;     // A symmetric Hessian takes this share of a full square's products.
};

// F32 products take twice as long, so the same work around them counts half. Their Gram matrix is an exact triangle.
Overheads overheads_of(DType compute) {
  return compute == DType::kF32 ? Overheads{1.15, 1.1, 0.5} : Overheads{1.3, 1.2, 0.6};
}

// Each rate is in seconds per weight.
struct Rates {
  double product_per_token;
  double loading;
  double rounding;
  double wide_product;  // This is product_per_token in F32.
};

Rates measure_rates(const Plan& plan, DType compute) {
  const bool has_gpu = current_device() != nullptr;
  const int64_t side = has_gpu ? 4096 : 1024;  // A smaller product would leave most of a GPU idle.
  const int64_t rounded_rows = side / 4;
  const auto count = static_cast<double>(side * side);
  std::array<Buffer, 5> memory;
  const Matrix numbers = memory[0].matrix(side, side);
  for (int64_t i = 0; i < side * side; ++i) numbers.data[i] = static_cast<float>((i * 37 % 101) - 50);
  const ConstMatrix values = to_device(numbers, memory[1]);
  const FloatRows weights = convert(numbers, operand_type(compute), memory[2]);
  const FloatRows inputs = to_device(weights, memory[3]);
  Arena arena;
  std::optional<PackedMatrix> packed;
  std::optional<DeviceMatrix> uploaded;
  QuantizedTensor codes;
  WeightedEncoder weighted;
  const auto load = [&] {
    if (has_gpu) return uploaded.emplace(side, compute, false).append(weights);
    arena.reset();
    packed.emplace(weights, compute, arena);
  };
  const auto multiply = [&] {
    const FloatRows in = inputs.with_rows({0, kTokensAtOnce});
    const Matrix out = memory[4].device_matrix(kTokensAtOnce, side);
    has_gpu ? uploaded->multiply(in, out) : packed->multiply(in, out);
  };
  const auto multiply_wide = [&] {
    tare::multiply(values.with_rows({0, rounded_rows}), values, memory[4].device_matrix(rounded_rows, side));
  };
  const auto round = [&] {
    const Treatment& treatment = plan.treatments.begin()->second;
    const Format& format = treatment.scheme->weights;
    const FloatRows part = weights.with_rows({0, rounded_rows});
    const GroupMember member{amax(part), [&](const auto& visit) { visit(part); }};
    const WeightRounding rounding =
        (treatment.method.searches ? round_by_least_error : round_by_max)({member}, format)[0];
    BlockGram gram{treatment.method.gram_block(format)};
    gram.sums.resize(side * gram.block, 1);
    if (gram.block > 0 && side % gram.block == 0) {
      weighted.encode(part, rounding, gram, codes);
    } else if (side % format.block_cols(side) == 0) {
      encode(inputs.with_rows({0, rounded_rows}), rounding, codes);
    }
  };
  const auto seconds = [](const std::function<void()>& work) {
    return best_seconds(3, [&] {
      work();
      synchronize_device();
    });
  };
  const double loading = seconds(load);
  return {seconds(multiply) / count / kTokensAtOnce, loading / count,
          seconds(round) / static_cast<double>(rounded_rows * side),
          seconds(multiply_wide) / count / static_cast<double>(rounded_rows)};
}

bool repairs(const Plan& plan, const Site& site) {
  return plan.takes(site, kRepair) || (site.split == Split::kInputs && plan.takes(site, kResidualRepair));
}

// Counts GPTQ's products per token: the quantized stream's pass, and the Hessians. Only an MoE branch is run again for
// its sites.
double solving_products(const Step& step, const Plan& plan, const Overheads& overheads) {
  const double passes = step.experts != nullptr ? 2.4 : 1.1;
  double products = passes * overheads.forward * static_cast<double>(step.per_token());
  for (const Site& site : step.parts.sites) {
    if (!plan.takes(site, kSolver)) continue;
    const auto inputs = static_cast<double>(site.linears[0].cols);
    const auto outputs = static_cast<double>(outputs_of(site));
    double share = 1;  // This share of the tokens reaches the site.
    if (site.role == Role::kExpert && step.experts != nullptr) {
      share = static_cast<double>(step.experts->routing.chosen) /
              static_cast<double>(site.linears[0].stacked > 0 ? 1 : step.experts->count);
    }
    const double targets = repairs(plan, site) ? std::min(inputs, outputs) : 0;
    products += share * overheads.sums * inputs * ((overheads.gram * inputs) + targets);
  }
  return products;
}

// Counts the F32 products that do not depend on the tokens: the Cholesky factor, the repair and solve_rows.
double factoring_products(const Step& step, const Plan& plan) {
  constexpr double kPerWeight = 2000;  // The scale search and the copies take as long as this many F32 products.
  double products = 0;
  for (const Site& site : step.parts.sites) {
    if (!plan.takes(site, kSolver)) continue;
    const auto inputs = static_cast<double>(site.linears[0].cols);
    const auto solvers = static_cast<double>(std::max<int64_t>(site.linears[0].stacked, 1));
    const double repairing = site.split == Split::kInputs ? 1 : 2;
    const double per_weight =
        (0.5 + (repairs(plan, site) ? repairing : 0) + (plan.takes(site, kSecondSweep) ? 1.5 : 0)) * inputs;
    products +=
        (solvers * std::pow(inputs, 3) / 6) + (static_cast<double>(site.weight_count()) * (per_weight + kPerWeight));
  }
  return products;
}

// Estimates the seconds that a GPU waits: for each kernel to be queued, and for weights that calibration reads again.
double device_overhead(const Step& step, const Workload& workload, bool solves, const Rates& rates) {
  constexpr double kSecondsPerBatch = 200e-6;  // A pass starts some forty kernels, and waits for a few.
  const double passes = solves ? 4 : 1;
  const int64_t visits = workload.tokens * (1 + (step.experts != nullptr ? step.experts->routing.chosen : 0));
  return (passes * kSecondsPerBatch * static_cast<double>(visits) / kTokensAtOnce) +
         ((passes - 1) * static_cast<double>(step.stored) * (rates.loading + (2 / kCachedBytesPerSecond)));
}

}  // namespace

double estimate_seconds(const Checkpoint& source, const Plan& plan, const Workload& workload, DType compute,
                        const OtherWork& other) {
  const Rates rates = measure_rates(plan, compute);
  const Overheads overheads = overheads_of(compute);
  double seconds = (static_cast<double>(other.output_bytes) / kDiskBytesPerSecond) +
                   (other.products * rates.product_per_token * overheads.forward);
  for (const Decision& decision : plan.decisions) {
    const auto bytes = static_cast<double>(decision.tensor.bytes());
    seconds += bytes / kDiskBytesPerSecond;
    if (decision.scheme == nullptr) continue;
    seconds += (2 * bytes / kCachedBytesPerSecond) +
               (static_cast<double>(element_count(decision.tensor.shape)) * rates.rounding);
  }
  if (workload.tokens == 0) return seconds;
  const bool solves = plan.solves();  // The call looks at every linear.
  for (const Step& step : steps_of(source.model)) {
    seconds += static_cast<double>(step.stored) * rates.loading;
    if (current_device() != nullptr) seconds += device_overhead(step, workload, solves, rates);
    seconds += static_cast<double>(step.per_token()) * static_cast<double>(workload.tokens) * rates.product_per_token *
               overheads.forward;
    if (solves) {
      seconds +=
          solving_products(step, plan, overheads) * static_cast<double>(workload.tokens) * rates.product_per_token;
      seconds += factoring_products(step, plan) * rates.wide_product;
    }
    const int64_t visits = 1 + (step.experts != nullptr ? step.experts->routing.chosen : 0);  // Each reads and writes.
    seconds += 2 * static_cast<double>(visits * other.spilled_bytes) / kCachedBytesPerSecond;
  }
  return seconds;
}

double forward_overhead(DType compute) { return overheads_of(compute).forward; }

double head_slowness(const Checkpoint& source, DType compute) {
  constexpr double kWideHead = 2.5;  // F32 products take this many times as long as BF16 ones.
  return head_compute(*source.weights, source.model.head(), compute) == compute ? 1 : kWideHead;
}

double measuring_products(const Checkpoint& source, int64_t tokens, DType compute) {
  constexpr double kLoading = 100;        // Reading, decoding and packing a weight take as long as so many tokens.
  constexpr double kInputRounding = 1.1;  // One of the two models may round its inputs.
  const MatrixSpec head = source.model.head();
  auto stored = static_cast<double>(head.rows * head.cols);
  double per_token = head_slowness(source, compute) * stored;
  for (const Step& step : steps_of(source.model)) {
    stored += static_cast<double>(step.stored);
    per_token += kInputRounding * static_cast<double>(step.per_token());
  }
  return 2 * ((kLoading * stored) + (per_token * static_cast<double>(tokens)));
}

double job_products(const Checkpoint& source, const Plan& plan, int64_t calibrated, DType compute) {
  constexpr double kRounding = 500;  // Loading, rounding and writing a weight take as long as so many tokens.
  const Overheads overheads = overheads_of(compute);
  const bool solves = plan.solves();  // The call looks at every linear.
  double job = 0;
  for (const Step& step : steps_of(source.model)) {
    const double solving = solves ? solving_products(step, plan, overheads) / overheads.forward : 0;
    job += (kRounding * static_cast<double>(step.stored)) + factoring_products(step, plan) +
           ((static_cast<double>(step.per_token()) + solving) * static_cast<double>(calibrated));
  }
  return job;
}

int64_t affordable_tokens(const Checkpoint& source, const Plan& plan, int64_t calibrated, DType compute) {
  constexpr double kShare = 0.1;
  constexpr double kFewest = 32;
  constexpr double kMost = 16384;  // `eval` takes this many by default.
  const double job = job_products(source, plan, calibrated, compute);
  const double fixed = measuring_products(source, 0, compute);
  const double per_token = measuring_products(source, 1, compute) - fixed;
  const double budget = kShare * job / static_cast<double>(world().count());  // One rank measures.
  return static_cast<int64_t>(std::clamp((budget - fixed) / per_token, kFewest, kMost));
}

}  // namespace tare
