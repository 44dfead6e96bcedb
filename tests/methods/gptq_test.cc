#include "methods/gptq.h"

#include <gmock/gmock.h>

#include <cstring>
#include <numeric>

#include "base/lists.h"
#include "base/threads.h"
#include "formats/ggml.h"
#include "formats/weight_source.h"
#include "kernels/algebra.h"
#include "kernels/columns.h"
#include "kernels/matmul.h"
#include "methods/scale_search.h"
#include "support/kernels.h"

namespace tare {
namespace {

struct Dense {
  int64_t rows;
  int64_t cols;
  std::vector<float> values = std::vector<float>(rows * cols);

  Matrix view() { return {values.data(), rows, cols}; }
  ConstMatrix read() const { return {values.data(), rows, cols}; }
  FloatRows as_floats() const { return as_rows(values.data(), rows, cols); }
  float& at(int64_t row, int64_t col) { return values[(row * cols) + col]; }
};

// Each channel leans on the one before, and they differ in size.
Dense correlated_inputs(int64_t tokens, int64_t cols) {
  Dense inputs{tokens, cols, normal_values(tokens * cols, 1)};
  for (int64_t row = 0; row < tokens; ++row) {
    for (int64_t col = 1; col < cols; ++col) {
      inputs.at(row, col) =
          (inputs.at(row, col) * static_cast<float>(1 + (col * 7 % 5)) / 4) + (0.9F * inputs.at(row, col - 1));
    }
  }
  return inputs;
}

Dense product(Dense& inputs, Dense weights) {
  Dense out{inputs.rows, weights.rows};
  for (int64_t row = 0; row < out.rows; ++row) {
    for (int64_t col = 0; col < out.cols; ++col) {
      out.at(row, col) =
          std::inner_product(&inputs.at(row, 0), &inputs.at(row, 0) + inputs.cols, &weights.at(col, 0), 0.0F);
    }
  }
  return out;
}

double distance(const Dense& first, const Dense& second) {
  double sum = 0;
  for (size_t i = 0; i < first.values.size(); ++i) sum += std::pow(first.values[i] - second.values[i], 2);
  return sum;
}

Dense decoded(const QuantizedTensor& codes) {
  Buffer buffer;
  const auto* values =
      reinterpret_cast<const float*>(decode(codes, static_cast<float>(codes.tensor_scale), DType::kF32, buffer).data);
  return {codes.rows, codes.cols, {values, values + (codes.rows * codes.cols)}};
}

using Wanted = HessianAccumulator::Wanted;

Dense solved(Dense& inputs, const Dense& weights, const WeightRounding& rounding, Wanted kind = Wanted::kNothing,
             Dense wanted = {0, 0}, DType compute = DType::kF32, bool sweeps_twice = true) {
  HessianAccumulator hessian(kind, weights.rows, weights.cols, compute);
  hessian.add(inputs.view(), wanted.view());
  Solver solver(std::move(hessian), rounding.format, sweeps_twice);
  QuantizedTensor codes;
  solver.encode(weights.read(), 0, rounding, codes);
  return decoded(codes);
}

double damping_for(const Dense& inputs, Wanted kind = Wanted::kNothing) {
  return (kind == Wanted::kOutputs ? 0.2 : 0.05) +
         std::min(3 * static_cast<double>(inputs.cols) / static_cast<double>(inputs.rows), 2.0);
}

// Gives each weight in turn the level with the least loss, where the loss is a quadratic form of the row's errors.
void descend(const std::vector<std::vector<double>>& hessian, const std::vector<int64_t>& order, Dense exact,
             float step, Dense& rounded) {
  for (int64_t row = 0; row < rounded.rows; ++row) {
    for (const int64_t col : order) {
      double gradient = 0;
      for (int64_t k = 0; k < rounded.cols; ++k) gradient += hessian[col][k] * (exact.at(row, k) - rounded.at(row, k));
      const auto best = static_cast<float>(rounded.at(row, col) + (gradient / hessian[col][col]));
      rounded.at(row, col) = std::clamp(std::nearbyint(best / step), -8.0F, 7.0F) * step;
    }
  }
}

// As the paper has it: with the inverse Hessian, from which each column is eliminated once it is rounded.
Dense textbook_gptq(Dense& inputs, Dense weights, float step, bool sweeps_twice = true) {
  const Dense exact = weights;
  const int64_t size = weights.cols;
  std::vector<std::vector<double>> inverse(size, std::vector<double>(size));
  double trace = 0;
  for (int64_t i = 0; i < size * size; ++i) {
    for (int64_t token = 0; token < inputs.rows; ++token) {
      inverse[i / size][i % size] += inputs.at(token, i / size) * inputs.at(token, i % size);
    }
    if (i / size == i % size) trace += inverse[i / size][i % size];
  }
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int64_t col) { return inverse[col][col]; });
  for (int64_t i = 0; i < size; ++i) {
    inverse[i][i] += damping_for(inputs) * ((0.7 * inverse[i][i]) + (0.3 * trace / static_cast<double>(size)));
  }
  const auto hessian = inverse;
  const auto sweep = [&](int64_t pivot) {  // Gauss-Jordan in place. A second time, it takes the column out again.
    const std::vector<double> row = inverse[pivot];
    for (int64_t i = 0; i < size; ++i) {
      const double share = inverse[i][pivot] / row[pivot];
      for (int64_t j = 0; j < size; ++j) {
        inverse[i][j] = i == pivot ? row[j] / row[pivot] : inverse[i][j] - (share * row[j]);
      }
      inverse[i][pivot] = i == pivot ? 1 / row[pivot] : -share;
    }
  };
  std::ranges::for_each(order, sweep);
  for (auto col = order.begin(); col != order.end(); ++col) {
    for (int64_t row = 0; row < weights.rows; ++row) {
      const float rounded = std::clamp(std::nearbyint(weights.at(row, *col) / step), -8.0F, 7.0F) * step;
      const double error = (weights.at(row, *col) - rounded) / inverse[*col][*col];
      for (auto later = col + 1; later != order.end(); ++later) {
        weights.at(row, *later) -= static_cast<float>(error * inverse[*col][*later]);
      }
      weights.at(row, *col) = rounded;
    }
    sweep(*col);
  }
  if (sweeps_twice) descend(hessian, order, exact, step, weights);
  return weights;
}

TEST(Solver, WithOneScaleItIsTheTextbooksGptq) {
  Dense inputs = correlated_inputs(1500, 150);
  const Dense weights{9, 150, normal_values(1350, 2)};
  const WeightRounding rounding{.format = {.element = kInt4}, .tensor_scale = 0.5};
  const Dense once = textbook_gptq(inputs, weights, 0.5, false);
  const Dense twice = textbook_gptq(inputs, weights, 0.5);
  ASSERT_NE(once.values, twice.values);
  on_each_target([&] {
    EXPECT_EQ(solved(inputs, weights, rounding, Wanted::kNothing, {0, 0}, DType::kF32, false).values, once.values);
    EXPECT_EQ(solved(inputs, weights, rounding).values, twice.values);
  });
}

// Short runs share a batch, a run of 256 is one alone, and the last batch of 592 columns is partial.
TEST(Solver, TheSecondSweepLowersTheErrorWhateverTheRuns) {
  for (const auto& [cols, format] : {std::pair(592, kNvfp4),
                                     {320, kFp8Rows},
                                     {320, {.element = kInt4, .block = 64, .scale = DType::kF16, .zero_point = true}},
                                     {512, {.element = kInt4, .block = 256}}}) {
    Dense inputs = correlated_inputs(3000, cols);
    const Dense weights{70, cols, normal_values(int64_t{70} * cols, 2)};
    const WeightRounding rounding{format, format.tensor_scale ? 0.01 : 1, all_candidates(format)};
    Buffer memory;
    const auto error = [&](bool sweeps_twice) {
      Dense errors = solved(inputs, weights, rounding, Wanted::kNothing, {0, 0}, DType::kF32, sweeps_twice);
      subtract_from(errors.view(), weights.read());
      const Matrix outputs = memory.matrix(inputs.rows, weights.rows);
      multiply_by_transposed(inputs.read(), errors.read(), outputs);
      return squared_norm(outputs);
    };
    EXPECT_LT(error(true), 0.98 * error(false)) << describe(format);
  }
}

TEST(Solver, LowersTheProductsErrorInEveryFormat) {
  Dense inputs = correlated_inputs(500, 160);
  const Dense weights{131, 160, normal_values(20960, 2)};
  const Dense exact = product(inputs, weights);
  for (const Format& format :
       std::vector<Format>{kNvfp4,
                           kMxfp4,
                           kMxfp8,
                           kFp8,
                           kFp8Rows,
                           kFp8Tiles,
                           {.element = kInt8, .block = kWholeRow},
                           {.element = kInt4, .block = 32, .scale = DType::kBf16},
                           {.element = kInt4, .block = 80, .scale = DType::kF16, .zero_point = true}}) {
    const WeightRounding rounding =
        round_by_least_error({{4.5, [&](const auto& visit) { visit(weights.as_floats()); }}}, format)[0];
    QuantizedTensor plain;
    encode(weights.as_floats(), rounding, plain);
    EXPECT_LT(distance(product(inputs, solved(inputs, weights, rounding)), exact),
              0.6 * distance(product(inputs, decoded(plain)), exact))
        << describe(format);
  }
}

TEST(Solver, MakesUpForHalfOfWhatTheOutputsLackWithinItsReach) {
  Dense inputs{2000, 32, normal_values(64000, 1)};
  const Dense weights{4, 32, normal_values(128, 2)};
  const WeightRounding fine{.format = {.element = kInt8, .block = kWholeRow}};
  const auto moved = [&](const std::vector<float>& change, double share) {
    Dense sum = weights;
    for (size_t i = 0; i < change.size(); ++i) sum.values[i] += static_cast<float>(share * change[i]);
    return sum;
  };
  const double share = 0.5 / (1 + damping_for(inputs, Wanted::kOutputs));
  const std::vector<float> missing = normal_values(128, 3, 0.05F);
  Dense lacking = inputs;
  for (float& value : lacking.values) value *= 0.05F;
  for (const DType compute : {DType::kF32, DType::kI16, has_fast_bf16() ? DType::kBf16 : DType::kF32}) {
    const Dense for_outputs =
        solved(inputs, weights, fine, Wanted::kOutputs, product(inputs, moved(missing, 1)), compute);
    EXPECT_LT(distance(for_outputs, moved(missing, share)), 0.15 * distance(weights, moved(missing, share)));
    const Dense larger = moved(weights.values, 0.05 * 0.5 / (1 + damping_for(inputs)));
    EXPECT_LT(distance(solved(inputs, weights, fine, Wanted::kInputs, lacking, compute), larger),
              0.15 * distance(weights, larger));
  }
  const Dense far = solved(inputs, weights, fine, Wanted::kOutputs, product(inputs, moved(missing, 20)));
  EXPECT_NEAR(std::sqrt(distance(far, weights) / distance(weights, {4, 32})), 0.03, 0.002);
}

// A large model's matrices are solved a band at a time, each band against its own rows of the cross-covariance.
TEST(Solver, RepairsAndRoundsAMatrixThatCrossesABand) {
  const MatrixSpec matrix{"tall", 65700, 64};
  const std::vector<Range> bands = matrix.bands();
  ASSERT_EQ(bands.size(), 2);
  // The rows repeat, which keeps the reference cheap. The period divides neither a band nor a thread's share of one.
  constexpr int64_t kPeriod = 9;
  const auto repeated = [&](const Dense& few) {
    Dense all{matrix.rows, few.cols};
    for (const Range rows : cut(all.rows, kPeriod)) {
      std::memcpy(&all.at(rows.first, 0), few.values.data(), rows.count * few.cols * sizeof(float));
    }
    return all;
  };
  // Each token has one input, so the Hessian is a multiple of the identity and the repair has a closed form.
  Dense single{128, 64};
  for (int64_t token = 0; token < single.rows; ++token) single.at(token, token % 64) = 1;
  Dense correlated = correlated_inputs(200, 64);
  Dense few{kPeriod, 64, normal_values(kPeriod * 64, 2)};
  const std::vector<float> missing = normal_values(kPeriod * 64, 3, 0.2F);
  Dense repaired = few;
  Dense outputs{single.rows, matrix.rows};
  for (int64_t i = 0; i < kPeriod * 64; ++i) {
    const auto moved =
        static_cast<float>(few.values[i] + (0.5 * missing[i] / (1 + damping_for(single, Wanted::kOutputs))));
    repaired.values[i] = std::clamp(std::nearbyint(moved * 2), -8.0F, 7.0F) / 2;
  }
  for (int64_t token = 0; token < single.rows; ++token) {
    Dense column{kPeriod, 1};
    for (int64_t row = 0; row < kPeriod; ++row) {
      column.values[row] = few.at(row, token % 64) + missing[(row * 64) + (token % 64)];
    }
    std::memcpy(&outputs.at(token, 0), repeated(column).values.data(), matrix.rows * sizeof(float));
  }
  const Dense weights = repeated(few);
  const auto expect_solution = [&](Dense& inputs, Wanted kind, const Dense& expected, int threads) {
    const ThreadLimit limit(threads);
    const WeightRounding rounding{.format = {.element = kInt4}, .tensor_scale = 0.5};
    HessianAccumulator hessian(kind, matrix.rows, matrix.cols, DType::kF32);
    hessian.add(inputs.view(), outputs.view());
    Solver solver(std::move(hessian), rounding.format);
    Dense all = repeated(expected);
    QuantizedTensor codes;
    for (const Range band : bands) {
      solver.encode(weights.read().with_rows(band), band.first, rounding, codes);
      EXPECT_TRUE(std::ranges::equal(decoded(codes).values, std::span(&all.at(band.first, 0), band.count * all.cols)))
          << "from row " << band.first;
    }
  };
  expect_solution(correlated, Wanted::kNothing, textbook_gptq(correlated, few, 0.5), 3);
  expect_solution(single, Wanted::kOutputs, repaired, 1);
}

TEST(Solver, IsTheTextbooksGptqAcrossTilesOfTheHessian) {
  Dense inputs = correlated_inputs(300, 280);
  const Dense weights{3, 280, normal_values(840, 2)};
  EXPECT_EQ(solved(inputs, weights, {.format = {.element = kInt4}, .tensor_scale = 0.5}).values,
            textbook_gptq(inputs, weights, 0.5).values);
}

// The target is so far off that the repair meets its limit, which differs from one tile of rows to the next.
TEST(Solver, GivesTheSameCodesHoweverRowsAndThreadsAreDivided) {
  Dense inputs = correlated_inputs(300, 272);
  const Dense weights{400, 272, normal_values(108800, 2)};
  for (const Wanted kind : {Wanted::kInputs, Wanted::kOutputs}) {
    const int64_t width = kind == Wanted::kInputs ? weights.cols : weights.rows;
    Dense target{inputs.rows, width, normal_values(inputs.rows * width, 3, 50)};
    const auto values_by = [&](int64_t slab, int threads) {
      const ThreadLimit limit(threads);
      HessianAccumulator hessian(kind, weights.rows, weights.cols, has_fast_bf16() ? DType::kBf16 : DType::kF32);
      hessian.add(inputs.view(), target.view());
      Solver solver(std::move(hessian), kNvfp4);
      std::vector<float> values;
      QuantizedTensor codes;
      for (const Range rows : cut(weights.rows, slab)) {
        solver.encode(weights.read().with_rows(rows), rows.first, {kNvfp4, 0.01, all_candidates(kNvfp4)}, codes);
        append(values, decoded(codes).values);
      }
      return values;
    };
    const std::vector<float> whole = values_by(weights.rows, 1);
    EXPECT_EQ(values_by(128, 2), whole);
    EXPECT_EQ(values_by(256, 16), whole);
  }
}

// A new element that is held in 4 or 8 bits is one declaration, and needs no change to the kernels or the methods.
TEST(Solver, TakesElementsThatAreOnlyDeclared) {
  constexpr Element kInt3{
      .name = "INT3", .bits = 3, .storage_bits = 4, .largest = 3, .integer = true, .tuning = kCoarseTuning};
  constexpr Element kE2M3{
      .name = "E2M3", .bits = 6, .storage_bits = 8, .mantissa_bits = 3, .largest = 7.5, .tuning = kFineTuning};
  Dense inputs = correlated_inputs(200, 64);
  const Dense weights{16, 64, normal_values(1024, 2)};
  const Dense exact = product(inputs, weights);
  for (const auto& [format, usual] :
       {std::pair(Format{.element = kInt3, .block = 32}, 0.21),
        std::pair(Format{.element = kE2M3, .block = 32, .scale = DType::kF8E8M0}, 0.028)}) {
    const WeightRounding rounding{.format = format, .candidates = all_candidates(format)};
    QuantizedTensor plain;
    encode(weights.as_floats(), rounding, plain);
    EXPECT_NEAR(std::sqrt(distance(decoded(plain), weights) / distance(weights, {16, 64})), usual, 0.2 * usual);
    EXPECT_LT(distance(product(inputs, solved(inputs, weights, rounding)), exact),
              0.6 * distance(product(inputs, decoded(plain)), exact));
  }
}

TEST(Solver, HalvesTheErrorOfEachOfGgmlsTypesAndServesTwoAtOnce) {
  Dense inputs = correlated_inputs(1024, kSuperBlock);
  const Dense weights{8, kSuperBlock, normal_values(8 * kSuperBlock, 2)};
  const Dense exact = product(inputs, weights);
  HessianAccumulator hessian(Wanted::kNothing, weights.rows, weights.cols, DType::kF32);
  hessian.add(inputs.read(), {});
  Solver solver(std::move(hessian), mapped(ggml_types(), &Scheme::weights));
  for (const Scheme& type : ggml_types()) {
    const WeightRounding rounding{.format = type.weights, .candidates = all_candidates(type.weights)};
    QuantizedTensor plain;
    QuantizedTensor codes;
    encode(weights.as_floats(), rounding, plain);
    solver.encode(weights.read(), 0, rounding, codes);
    EXPECT_LT(distance(product(inputs, decoded(codes)), exact), 0.5 * distance(product(inputs, decoded(plain)), exact))
        << type.name;
  }
}

TEST(Solver, IsOfNoUseWithoutInputsButTakesASingleToken) {
  EXPECT_FALSE(Solver(HessianAccumulator(Wanted::kNothing, 4, 32, DType::kF32), kNvfp4).is_usable());
  Dense token = correlated_inputs(1, 32);
  const Dense weights{4, 32, normal_values(128, 2)};
  EXPECT_LT(distance(solved(token, weights, {.format = kMxfp4}), weights), 5);
}

TEST(Cholesky, RefusesWhatIsNotPositiveDefinite) {
  Dense matrix{2, 2, {1, 0, 2, 1}};
  EXPECT_FALSE(factor_cholesky(matrix.view()));
}

}  // namespace
}  // namespace tare
