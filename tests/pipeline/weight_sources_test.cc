// Every weight source must give several threads at once what it gives one.
#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <thread>

#include "base/threads.h"
#include "layouts/checkpoint.h"
#include "pipeline/quantize/rounded_weights.h"
#include "pipeline/search/trial_weights.h"
#include "support/scratch.h"
#include "support/tiny_checkpoint.h"
#include "transforms/smoothing.h"
#include "transforms/steps/rotation.h"

namespace tare {
namespace {

// Returns a matrix's floats, followed by its codes and scales if it has any.
std::string contents_of(const WeightSource& source, const MatrixSpec& matrix, Buffer& buffer) {
  std::string contents;
  const auto append = [&](std::span<const std::byte> bytes) {
    contents.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  QuantizedTensor codes;
  for (const Range rows : matrix.bands()) {
    append(source.read_rows(matrix, rows, buffer).bytes());
    if (!source.is_quantized(matrix)) continue;
    source.read_codes(matrix, rows, codes, buffer);
    append(codes.codes.bytes());
    append(codes.scales.bytes());
  }
  return contents;
}

void expect_same_from_threads(const WeightSource& source, std::span<const Site* const> sites) {
  std::vector<std::pair<const MatrixSpec*, std::string>> expected;
  Buffer first_buffer;
  for (const Site* site : sites) {
    for (const MatrixSpec& linear : site->linears)
      expected.emplace_back(&linear, contents_of(source, linear, first_buffer));
  }
  ASSERT_GT(expected.size(), 4);
  std::array<std::jthread, 4> threads;
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    threads.at(thread) = std::jthread([&, thread] {
      const ThreadLimit alone(1);
      Buffer buffer;
      for (size_t i = thread; i < 40 * expected.size(); ++i) {
        const auto& [matrix, contents] = expected[i % expected.size()];
        ASSERT_TRUE(contents_of(source, *matrix, buffer) == contents) << matrix->module;
      }
    });
  }
}

std::vector<const Site*> quantizable_sites(const Checkpoint& checkpoint) {
  std::vector<const Site*> sites;
  for (const Site& site : checkpoint.inventory.sites) {
    if (is_quantizable(site.role)) sites.push_back(&site);
  }
  return sites;
}

TEST(WeightSources, ViewsOfStoredWeightsServeSeveralThreads) {
  const Scratch scratch;
  const Checkpoint checkpoint = open_checkpoint(TinyCheckpoint::random(tiny_config("llama")).write(scratch / "model"));
  const std::vector<const Site*> sites = quantizable_sites(checkpoint);
  RearrangedWeights rearranged(*checkpoint.weights);
  SmoothedWeights smoothed(rearranged, DType::kBf16);
  for (size_t i = 0; i < sites.size(); ++i) {
    const Site& site = *sites[i];
    std::vector<int64_t> reversed(site.linears[0].cols);
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    if (rotation_size(site) > 0) rotate_values(site, rearranged);
    if (site.elementwise) rearranged.reorder_channels(*sites[i - 1], site, reversed);
    smoothed.fold({&site}, std::vector<float>(reversed.size(), 3));
  }
  expect_same_from_threads(smoothed, sites);

  const Scheme& scheme = *find_scheme("NVFP4");
  Plan plan;
  Observations observations(plan);
  const TrialWeights trial(smoothed, sites, scheme, observations);
  expect_same_from_threads(trial, sites);

  RoundedWeights rounded(plan, smoothed);
  QuantizedTensor codes;
  Buffer buffer;
  for (const Site* site : sites) {
    for (const MatrixSpec& linear : site->linears) {
      plan.treatments[linear.module].scheme = &scheme;
      trial.read_codes(linear, {0, linear.rows}, codes, buffer);
      rounded.take({.weights = {{&linear, 0, &codes}}});
    }
  }
  expect_same_from_threads(rounded, sites);
}

TEST(WeightSources, QuantizedWeightsServeSeveralThreads) {
  const Scratch scratch;
  TinyCheckpoint model = TinyCheckpoint::random(
      tiny_config("llama", R"("quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"})"));
  std::vector<std::string> names;
  for (auto& [name, tensor] : model.tensors) {
    if (!name.ends_with("_proj.weight")) continue;
    tensor.dtype = DType::kF8E4M3;
    tensor.bytes.resize(tensor.bytes.size() / 2);
    for (std::byte& code : tensor.bytes) code &= std::byte{0xBF};  // No code may be NaN.
    names.push_back(name);
  }
  for (const std::string& name : names) model.tensors[name + "_scale"] = TinyTensor::of({0.5F}, {});
  const Checkpoint checkpoint = open_checkpoint(model.write(scratch / "model"));
  const std::vector<const Site*> sites = quantizable_sites(checkpoint);
  for (const Site* site : sites) {
    ASSERT_TRUE(checkpoint.weights->is_quantized(site->linears[0]));
    checkpoint.weights->set_execution(site->linears[0], {*find_scheme("FP8"), RuntimeRounding{kFp8, 0.3F}});
  }
  expect_same_from_threads(*checkpoint.weights, sites);
}

TEST(WeightSources, ATransposedMatrixIsReadWholeAcrossItsStrips) {
  const MatrixSpec matrix{"linear", 2050, 200, true};
  std::vector<float> stored(matrix.rows * matrix.cols);
  std::iota(stored.begin(), stored.end(), 0.0F);
  TensorSet tensors("folder");
  tensors.add({matrix.weight_name(), DType::kF32, matrix.stored_shape()},
              [&](int64_t offset, std::span<std::byte> bytes) {
                std::memcpy(bytes.data(), &std::as_bytes(std::span(stored))[offset], bytes.size());
              });
  const StoredWeights weights(std::move(tensors));
  const auto check = [&] {
    Buffer buffer;
    const auto* values = reinterpret_cast<const float*>(weights.read_rows(matrix, {0, matrix.rows}, buffer).data);
    for (int64_t i = 0; i < std::ssize(stored); ++i) {
      ASSERT_EQ(values[i], stored[(i % matrix.cols * matrix.rows) + (i / matrix.cols)]);
    }
  };
  const std::jthread other(check);
  check();
}

}  // namespace
}  // namespace tare
