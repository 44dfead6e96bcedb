#include "devices/kernel_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <numeric>
#include <optional>
#include <random>

#include "base/threads.h"
#include "formats/ggml.h"
#include "kernels/block_grams.h"
#include "kernels/convert.h"
#include "kernels/device_kernels.h"

namespace tare {
namespace {

// Makes a check's inputs on the current device, and collects its results. Every matrix counts as one, with its gaps.
class Bench {
 public:
  explicit Bench(int64_t size) : rows(37 * size), size_(size) {}

  const int64_t rows;  // Most matrices have this many.

  int64_t scaled(int64_t count) const { return count * size_; }

  std::span<const float> numbers(int64_t count, float spread = 1) {
    std::vector<float>& values = numbers_.emplace_back(count);
    std::uniform_real_distribution<float> uniform(-2 * spread, 2 * spread);
    for (float& value : values) value = uniform(random_);
    return values;
  }

  Matrix matrix(int64_t height, int64_t width, float spread = 1, int64_t gap = 3) {
    const Matrix all = matrices_.emplace_back(buffer().device_matrix(height, width + gap));
    copy_into({numbers(height * all.cols, spread).data(), height, all.cols}, all);
    return all.with_cols({0, width});
  }

  template <class Index>
  std::vector<Index> order(int64_t count) {
    std::vector<Index> indices(count);
    std::iota(indices.begin(), indices.end(), 0);
    std::ranges::shuffle(indices, random_);
    return indices;
  }

  Buffer& buffer() { return buffers_.emplace_back(); }

  void keep(std::initializer_list<double> values) { results_.insert(results_.end(), values); }
  void keep(FloatRows values) { widen_into(values, matrix(values.rows, values.cols)); }

  std::vector<double> results() && {
    for (const Matrix& own : matrices_) {
      const ConstMatrix values = to_host(own, buffer());
      results_.insert(results_.end(), values.data, values.row(values.rows));
    }
    return std::move(results_);
  }

 private:
  int64_t size_;
  std::mt19937 random_;
  std::deque<std::vector<float>> numbers_;
  std::deque<Buffer> buffers_;
  std::vector<Matrix> matrices_;
  std::vector<double> results_;
};

// Not every CPU multiplies BF16, so the reference takes the same values as F32.
FloatRows bf16_operand(ConstMatrix values, Bench& bench) {
  const FloatRows narrow = convert(values, DType::kBf16, bench.buffer());
  return current_device() != nullptr ? narrow : convert(narrow, DType::kF32, bench.buffer());
}

void check_copies(Bench& bench) {
  const Matrix in = bench.matrix(bench.rows, 72);
  for (const DType dtype : {DType::kBf16, DType::kF16, DType::kF32}) {
    const FloatRows converted = convert(in, dtype, bench.buffer());
    bench.keep(converted);
    bench.keep({amax(converted)});
  }
  const std::vector<int64_t> rows = bench.order<int64_t>(bench.rows);
  gather_rows(in, rows, bench.matrix(bench.rows, 70));
  scatter_add_rows(in, rows, bench.matrix(bench.rows, 72));
  gather_columns(in, bench.order<int32_t>(72), bench.matrix(bench.rows, 72));
  copy_heads(3, {in.with_cols({4, 20}), 24}, {bench.matrix(bench.rows, 63).with_cols({0, 20}), 21});
  separate_pairs(in, 24, 16);
  permute_symmetric(bench.matrix(bench.rows, bench.rows), bench.order<int32_t>(bench.rows), 0.5F,
                    bench.numbers(bench.rows));
  set_to_zero(bench.matrix(bench.rows, 5));
}

void check_rows(Bench& bench) {
  const auto fresh = [&](int64_t width = 200) { return bench.matrix(bench.rows, width); };
  normalize(fresh(), {true, 1e-5F, 200, bench.numbers(200), bench.numbers(200)}, fresh());
  normalize(fresh(), {false, 1e-6F, 20, bench.numbers(20), {}, 1}, fresh());
  for (const Activation activation : {Activation::kSilu, Activation::kGelu, Activation::kGeluTanh, Activation::kRelu,
                                      Activation::kReluSquared, Activation::kIdentity}) {
    activate(activation, fresh(9));
    const Matrix gate = fresh(9);
    activate_gated(activation, gate, fresh(9));
  }
  const Matrix values = fresh();
  activate_clipped_pairs(values, 1.7F, 1.5F, fresh(100));
  soft_cap(values, 1.5F);
  clip(values, -0.9F, 1.2F);
  apply_sigmoid_gates(fresh(), values);
  apply_sigmoid_gates(fresh(1), values);
  scale_rows(values, bench.numbers(bench.rows));
  scale_and_shift(values, 1.5F, bench.numbers(200));
  scale_columns(values, bench.numbers(200), values);
  add_scaled(fresh(), -0.5F, values);
  const Matrix angles = fresh(32);
  rotate_heads(values, 40, angles.with_cols({0, 16}), angles.with_cols({16, 16}));
}

void check_sums(Bench& bench) {
  const Matrix values = bench.matrix(bench.rows, 150);
  std::array<std::vector<float>, 3> ends;
  std::array<std::vector<double>, 3> sums;
  ends.fill(std::vector<float>(values.cols));
  sums.fill(std::vector<double>(values.cols, 1));
  add_column_sums(values, {ends[0], ends[1], ends[2], sums[0], sums[1], sums[2]});
  for (int64_t i = 0; i < values.cols; ++i)
    bench.keep({ends[0][i], ends[1][i], ends[2][i], sums[0][i], sums[1][i], sums[2][i]});
  const Matrix other = bench.matrix(bench.rows, 150);
  for (const RowProducts& row : row_products(values, other)) bench.keep({row.first, row.second, row.mixed});

  std::vector<LogitTally> tallies(bench.rows);
  std::vector<float> picked(bench.rows);
  const std::vector<int32_t> targets = bench.order<int32_t>(values.cols);
  for (const Range tile : cut(values.cols, 130)) {
    tally_logits(values.with_cols(tile), other.with_cols(tile), tile.first, tallies);
    pick_logits(values.with_cols(tile), tile.first, targets, picked);
  }
  for (int64_t row = 0; row < bench.rows; ++row) {
    const LogitTally& own = tallies[row];
    bench.keep({own.top, static_cast<double>(own.top_token), own.total, own.gap, picked[row]});
  }
}

void check_products(Bench& bench) {
  const Matrix in = bench.matrix(bench.rows, 48);
  const Matrix weights = bench.matrix(24, 48, 0.2F);
  const Matrix out = bench.matrix(bench.rows, 24);
  multiply_by_transposed(in, weights, out);
  multiply(out, weights, bench.matrix(bench.rows, 48));
  multiply_heads(2, {in.with_cols({0, 12}), 24}, {weights.with_rows({0, 12}).with_cols({0, 8}), 12 * weights.stride},
                 {bench.matrix(bench.rows, 16).with_cols({0, 8}), 8});
  const GramRows rows{bf16_operand(in, bench), bf16_operand(bench.matrix(bench.rows, 20), bench)};
  const Matrix sums = bench.matrix(68, 48);
  add_upper_gram({&rows, 1}, rows.rows.dtype, sums.with_rows({0, 48}), sums.with_rows({48, 20}), bench.buffer());
  std::vector<float> grams(48 * 16);
  add_block_grams(in, {grams.data(), 48, 16});
  bench.keep(as_rows(grams.data(), 48, 16));
}

void check_attention(Bench& bench) {
  const int64_t tokens = bench.scaled(70);
  const std::array shapes{AttentionShape{.heads = 4, .scale = 0.25F},
                          AttentionShape{.heads = 4, .scale = 0.25F, .window = 20, .cap = 3, .sinks = bench.numbers(4)},
                          AttentionShape{.heads = 4, .scale = 0.25F, .chunk = 24, .slopes = bench.numbers(4, 0.1F)}};
  for (const CacheShape& sizes : {CacheShape{2, 16, 10}, CacheShape{1, 18, 12, true}}) {
    CachePages cache(sizes);
    for (const int64_t count : {tokens, int64_t{1}}) {
      const Matrix keys = bench.matrix(count, sizes.heads * sizes.key_size);
      cache.append(keys, bench.matrix(count, sizes.heads * sizes.value_size));
      const Matrix queries = bench.matrix(count, 4 * sizes.key_size);
      for (const AttentionShape& shape : shapes)
        attend(queries, cache, shape, bench.matrix(count, 4 * sizes.value_size));
      if (!sizes.values_in_keys) continue;
      const Matrix chosen = bench.matrix(count, 12);
      const AttentionShape sparse{.heads = 4, .scale = 0.25F, .chosen = chosen};
      choose_keys(queries, bench.matrix(count, 4), cache, sparse, chosen);
      attend(queries, cache, sparse, bench.matrix(count, 4 * sizes.value_size));
    }
    CachePages shorter = cache;
    shorter.truncate(CachePages::kTokens);
    const std::array caches{&shorter, &cache};
    const Matrix keys = bench.matrix(2, sizes.heads * sizes.key_size);
    CachePages::append_to_each(caches, keys, bench.matrix(2, sizes.heads * sizes.value_size));
    const Matrix queries = bench.matrix(2, 4 * sizes.key_size);
    for (const AttentionShape& shape : shapes)
      attend_last_tokens(queries, caches, shape, bench.matrix(2, 4 * sizes.value_size));
  }
}

void check_recurrences(Bench& bench) {
  const auto fresh = [&](int64_t width) { return bench.matrix(bench.rows, width); };
  const Matrix in = fresh(24);
  const ConstMatrix taps{bench.numbers(24 * 4).data(), 24, 4};
  const std::span<const float> bias = bench.numbers(24);
  convolve_causally(in, taps, bias, fresh(24));
  const StateSpace system{2, bench.numbers(4), bench.numbers(4), bench.numbers(4), 0.1F};
  const DeltaRule rule{2, bench.numbers(4), bench.numbers(4)};
  const DeltaRows rows{fresh(40), fresh(40), fresh(4), fresh(4)};
  for (const bool carries : {false, true}) {
    const Matrix vectors = bench.matrix(carries ? 20 : 0, 24);
    scan(system, rows.dt, rows.queries, rows.keys, fresh(24), vectors);
    const Matrix states = bench.matrix(carries ? 80 : 0, 6, 1, 0);
    apply_delta_rule(rule, rows, fresh(24), states);
    const DeltaRule by_channel{4, bench.numbers(4), bench.numbers(80)};
    const DeltaRows channels{fresh(80), fresh(80), fresh(4), fresh(80)};
    apply_delta_rule(by_channel, channels, fresh(24), states);
  }
  for (const int64_t width : {10, 20}) {
    const Matrix values = bench.matrix(12, width);
    const Matrix scores = bench.matrix(12, width);
    const ConstMatrix shifts{bench.numbers(4 * width).data(), 4, width};
    for (const int64_t runs : {2, 3}) pool_runs(values, scores, shifts, bench.matrix(runs, 10));
  }
}

void check_gradients(Bench& bench) {
  const auto fresh = [&](int64_t width = 80) { return bench.matrix(bench.rows, width); };
  const Matrix in = fresh();
  const Matrix other = fresh();
  normalize_backward(in, {true, 1e-5F, 80, bench.numbers(80)}, fresh());
  normalize_backward(in, {false, 1e-6F, 20, bench.numbers(20), {}, 1}, fresh());
  for (const Activation activation : {Activation::kSilu, Activation::kGelu, Activation::kGeluTanh, Activation::kRelu,
                                      Activation::kReluSquared, Activation::kIdentity}) {
    const Matrix gradient = fresh(9);
    activate_backward(activation, in.with_cols({0, 9}), {}, gradient, {});
    activate_backward(activation, in.with_cols({9, 9}), other.with_cols({0, 9}), gradient, fresh(9));
  }
  activate_clipped_pairs_backward(in, 1.7F, 1.5F, other.with_cols({0, 40}), fresh());
  clip_backward(in, 1.2F, fresh());
  add_block_products(in, other, 1, 32, fresh(3));
  add_block_products(in, other, 8, 1, bench.matrix(divide_up(bench.rows, 8), 80));
  for (const AttentionShape& shape :
       {AttentionShape{.heads = 3, .scale = 0.5F, .window = 20, .cap = 3, .sinks = bench.numbers(3)},
        AttentionShape{.heads = 3, .scale = 0.5F, .chunk = 24, .slopes = bench.numbers(3, 0.1F)}}) {
    const Matrix scores = bench.matrix(2 * bench.rows, bench.rows + 25);
    softmax_backward(shape, {1, {30, bench.rows}, 5}, scores, bench.matrix(scores.rows, scores.cols));
  }
  const std::span<const float> partitions = bench.numbers(bench.rows);
  kl_backward(in, partitions, bench.numbers(bench.rows), 3, fresh());
}

constexpr Format kGroupsOfInt4{.element = kInt4, .block = 64, .scale = DType::kF16, .zero_point = true};

WeightRounding plain_rounding(const Format& format) { return {format, format.tensor_scale ? 0.005 : 1}; }

void keep_codes(const QuantizedTensor& codes, Bench& bench) {
  bench.keep(decode(codes, static_cast<float>(codes.tensor_scale), DType::kF32, bench.buffer()));
}

void check_rounding(Bench& bench) {
  const Matrix values = bench.matrix(bench.rows, 192);
  for (const Format& format : {kNvfp4, kMxfp4, kFp8, kFp8Tiles, kGroupsOfInt4}) {
    QuantizedTensor codes;
    encode(convert(values, DType::kBf16, bench.buffer()), plain_rounding(format), codes);
    keep_codes(codes, bench);
    if (format.block_rows == 1) round_values(values, {format, 0.005F}, 1, bench.matrix(bench.rows, 192));
  }
  const Matrix super_blocks = bench.matrix(bench.rows, kSuperBlock);
  for (const char* type : {"Q4_K", "IQ4_XS"}) {
    QuantizedTensor codes;
    encode(convert(super_blocks, DType::kBf16, bench.buffer()), {find_ggml_scheme(type)->weights}, codes);
    keep_codes(codes, bench);
  }
}

void check_solver(Bench& bench) {
  constexpr int64_t kInputs = 128;
  const Matrix hessian = bench.buffer().device_matrix(kInputs, kInputs);
  set_to_zero(hessian);
  add_upper_gram(bf16_operand(bench.matrix(4 * kInputs, kInputs, 0.05F), bench), hessian, bench.buffer());
  const std::vector<int32_t> shuffled = bench.order<int32_t>(16);
  std::vector<int32_t> order(kInputs);
  for (int32_t i = 0; i < kInputs; ++i) order[i] = (i / 16 * 16) + shuffled[i % 16];
  permute_symmetric(hessian, order, 1, diagonal_of(hessian));
  bench.keep({factor_cholesky(hessian) ? 1.0 : 0.0});
  cholesky_solve(hessian, bench.matrix(4, kInputs));

  const Matrix weights = bench.matrix(bench.rows, kInputs);
  const Matrix inverses = bench.buffer().device_matrix(kInputs, kLongestRun);
  const Matrix batches = bench.buffer().device_matrix(kInputs, kLongestRun);
  for (const Format& format : {kNvfp4, kGroupsOfInt4}) {
    std::vector<ColumnRun> runs;
    for (const Range run : cut(kInputs, format.block)) runs.push_back({run, std::ssize(runs)});
    invert_runs(hessian, runs, inverses);
    multiply_out_batches(hessian, runs, batches);
    WeightRounding rounding = plain_rounding(format);
    rounding.candidates = all_candidates(format);
    QuantizedTensor codes;
    solve_rows({hessian, inverses, order, runs, batches}, weights, rounding, bench.buffer(), codes);
    keep_codes(codes, bench);
  }
}

struct KernelCheck {
  const char* name;
  void (*run)(Bench&);
  double tolerance = 0;  // A value may be off by this much of 1 + its magnitude,
  double outliers = 0;   // and this share of the values by more.
};

// A last bit can decide between two levels, and the solver then carries that difference through the row.
constexpr auto kKernelChecks = std::to_array<KernelCheck>({{"copies", check_copies},
                                                           {"norms and activations", check_rows, 1e-5},
                                                           {"sums", check_sums, 1e-4},
                                                           {"products", check_products, 1e-4},
                                                           {"attention", check_attention, 1e-4},
                                                           {"recurrences", check_recurrences, 1e-3},
                                                           {"gradients", check_gradients, 1e-4},
                                                           {"rounding", check_rounding},
                                                           {"the solver", check_solver, 1e-4, 0.01}});

std::vector<double> results_on(const Device* device, const KernelCheck& check, int64_t size) {
  std::optional<DeviceScope> host;
  if (device == nullptr) host.emplace(nullptr);
  Bench bench(size);
  check.run(bench);
  return std::move(bench).results();
}

}  // namespace

std::vector<std::string> differing_kernels(int64_t size) {
  const ThreadLimit one(1);
  std::vector<std::string> names;
  for (const KernelCheck& check : kKernelChecks) {
    const std::vector<double> found = results_on(current_device(), check, size);
    const std::vector<double> wanted = results_on(nullptr, check, size);
    double outliers = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!(std::abs(found.at(i) - wanted[i]) <= check.tolerance * (1 + std::abs(wanted[i])))) ++outliers;
    }
    if (outliers > check.outliers * static_cast<double>(wanted.size())) names.emplace_back(check.name);
  }
  return names;
}

}  // namespace tare
