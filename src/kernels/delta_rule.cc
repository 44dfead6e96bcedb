// Tokens go in chunks. A chunk reads the state and updates it once, by matrix products; what its tokens write for each
// other is a small triangular system.
#include "kernels/delta_rule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "base/buffer.h"
#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/device_kernels.h"
#include "kernels/rows.h"
#include "kernels/state_space.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/delta_rule.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

// out = scale x the unit vector along `in`
void scale_to_length(const float* in, int64_t size, float scale, float* out) {
  Vec squares = splat(0);
  for_each_slot(size, [&](auto slot) HWY_ATTR { squares = hn::MulAdd(slot.load(in), slot.load(in), squares); });
  const Vec factor = splat(scale / std::sqrt(hn::ReduceSum(kFloats, squares) + 1e-6F));
  for_each_slot(size, [&](auto slot) HWY_ATTR { slot.store(hn::Mul(slot.load(in), factor), out); });
}

// On entry, each row of `recalled` and `read` is what the token's key and query find in the chunk's initial state.
// `recalled` becomes what the token writes, and `values` its output. `for_keys` and `for_queries` weight the earlier
// writes of the chunk, and `kept` weights the initial state.
void solve_chunk(ConstMatrix for_keys, ConstMatrix for_queries, const float* kept, const float* beta, Matrix recalled,
                 ConstMatrix read, Matrix values) {
  for (int64_t token = 0; token < values.rows; ++token) {
    const float* key_weights = for_keys.row(token);
    const float* query_weights = for_queries.row(token);
    for_each_slot(values.cols, [&](auto slot) HWY_ATTR {
      Vec found = hn::Mul(slot.load(recalled.row(token)), splat(kept[token]));
      Vec output = hn::Mul(slot.load(read.row(token)), splat(kept[token]));
      for (int64_t earlier = 0; earlier < token; ++earlier) {
        const Vec written = slot.load(recalled.row(earlier));
        found = hn::MulAdd(written, splat(key_weights[earlier]), found);
        output = hn::MulAdd(written, splat(query_weights[earlier]), output);
      }
      const Vec written = hn::Mul(hn::Sub(slot.load(values.row(token)), found), splat(beta[token]));
      slot.store(written, recalled.row(token));
      slot.store(hn::MulAdd(written, splat(query_weights[token]), output), values.row(token));
    });
  }
}

// The first three have a row for each token and a column for each row of the state. A vector of value channels goes
// through all the tokens before the next, which keeps its part of the state in the nearest cache.
void step_through_chunk(ConstMatrix keys, ConstMatrix queries, ConstMatrix decays, const float* beta, Matrix values,
                        Matrix state) {
  for_each_slot(values.cols, [&](auto slot) HWY_ATTR {
    for (int64_t token = 0; token < values.rows; ++token) {
      Vec found = splat(0);
      for (int64_t i = 0; i < state.rows; ++i) {
        const Vec kept = hn::Mul(slot.load(state.row(i)), splat(decays.row(token)[i]));
        slot.store(kept, state.row(i));
        found = hn::MulAdd(kept, splat(keys.row(token)[i]), found);
      }
      const Vec written = hn::Mul(hn::Sub(slot.load(values.row(token)), found), splat(beta[token]));
      Vec output = splat(0);
      for (int64_t i = 0; i < state.rows; ++i) {
        const Vec updated = hn::MulAdd(written, splat(keys.row(token)[i]), slot.load(state.row(i)));
        slot.store(updated, state.row(i));
        output = hn::MulAdd(updated, splat(queries.row(token)[i]), output);
      }
      slot.store(output, values.row(token));
    }
  });
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(scale_to_length);
HWY_EXPORT(solve_chunk);
HWY_EXPORT(step_through_chunk);

namespace {

constexpr int64_t kChunk = 32;

// Smaller shares change no F32 sum, and would become slow subnormals.
float unless_negligible(float share) { return share < 1e-12F ? 0 : share; }

// One key head's part of a chunk.
class Chunk {
 public:
  void load(ConstMatrix queries, ConstMatrix keys) {
    tokens_ = keys.rows;
    vectors_ = memory_[0].matrix(2 * tokens_, keys.cols);
    const float query_length = 1 / std::sqrt(static_cast<float>(keys.cols));
    for (int64_t token = 0; token < tokens_; ++token) {
      HWY_DYNAMIC_DISPATCH(scale_to_length)(keys.row(token), keys.cols, 1, vectors_.row(token));
      HWY_DYNAMIC_DISPATCH(scale_to_length)(queries.row(token), keys.cols, query_length, vectors_.row(tokens_ + token));
    }
    overlaps_ = {};
  }

  // Shares that differ by channel do not factor out of the keys' products, so the tokens go one by one.
  void apply_by_channel(ConstMatrix decays, const float* beta, Matrix values, Matrix state) const {
    HWY_DYNAMIC_DISPATCH(step_through_chunk)(first_half(vectors_), second_half(vectors_), decays, beta, values, state);
  }

  // Applies the rule to one of the key head's value heads, with a decay and a beta for each token.
  void apply(const float* decays, const float* beta, Matrix values, Matrix state) {
    if (overlaps_.rows == 0) {
      overlaps_ = memory_[1].matrix(2 * tokens_, tokens_);
      multiply_by_transposed(vectors_, first_half(vectors_), overlaps_);
    }
    const Matrix weights = memory_[2].matrix(2 * tokens_, tokens_);
    std::array<float, kChunk> kept{};  // This share of the initial state remains at each token.
    std::array<float, kChunk> left{};  // This share of each token's write remains at the latest token.
    for (int64_t token = 0; token < tokens_; ++token) {
      kept[token] = unless_negligible(decays[token] * (token > 0 ? kept[token - 1] : 1));
      for (int64_t earlier = 0; earlier < token; ++earlier)
        left[earlier] = unless_negligible(left[earlier] * decays[token]);
      left[token] = 1;
      for (const int64_t row : {token, tokens_ + token}) {
        std::transform(left.begin(), left.begin() + token + 1, overlaps_.row(row), weights.row(row), std::multiplies());
      }
    }
    const Matrix found = memory_[3].matrix(2 * tokens_, values.cols);
    multiply(vectors_, state, found);
    const Matrix written = first_half(found);
    HWY_DYNAMIC_DISPATCH(solve_chunk)(first_half(weights), second_half(weights), kept.data(), beta, written,
                                      second_half(found), values);
    for (int64_t token = 0; token < tokens_; ++token) {
      for (float& value : std::span(written.row(token), written.cols)) value *= left[token];
    }
    scale_and_shift({state.data, 1, state.rows * state.cols}, kept[tokens_ - 1], {});
    add_transposed_product(first_half(vectors_), written, state);
  }

 private:
  Matrix first_half(Matrix both) const { return both.with_rows({0, tokens_}); }
  Matrix second_half(Matrix both) const { return both.with_rows({tokens_, tokens_}); }

  int64_t tokens_ = 0;
  Matrix vectors_;   // The rows are the keys, and then the queries.
  Matrix overlaps_;  // These are the dot products of each vector with each key.
  std::array<Buffer, 4> memory_;
};

}  // namespace

void apply_delta_rule(const DeltaRule& rule, const DeltaRows& rows, Matrix values, Matrix states) {
  if (const DeviceKernels* device = kernels_for(values.data))
    return device->apply_delta_rule(rule, rows, values, states);
  const int64_t group = rows.beta.cols / rule.key_heads;
  const int64_t rates = rows.dt.cols / rows.beta.cols;
  const int64_t key_size = rows.keys.cols / rule.key_heads;
  const int64_t value_size = values.cols / rows.beta.cols;
  parallel_for(rule.key_heads, 1, [&](int64_t key_head, int64_t /*end*/) {
    thread_local Chunk chunk;
    thread_local Buffer fresh;
    thread_local Buffer shares;
    const Range own{key_head * group * key_size, group * key_size};
    const Matrix state = states.rows > 0 ? states.with_rows(own) : fresh.matrix(own.count, value_size);
    if (states.rows == 0) set_to_zero(state);
    const Range channels{key_head * key_size, key_size};
    for (const Range tokens : cut(values.rows, kChunk)) {
      chunk.load(rows.queries.with_rows(tokens).with_cols(channels), rows.keys.with_rows(tokens).with_cols(channels));
      for (int64_t member = 0; member < group; ++member) {
        const int64_t head = (key_head * group) + member;
        const float rate = std::exp(rule.a_log[head]);
        const Matrix decays = shares.matrix(tokens.count, rates);
        std::array<float, kChunk> beta{};
        for (int64_t i = 0; i < tokens.count; ++i) {
          for (int64_t col = head * rates; col < (head + 1) * rates; ++col) {
            decays.row(i)[col % rates] =
                unless_negligible(std::exp(-rate * softplus(rows.dt.row(tokens.first + i)[col] + rule.dt_bias[col])));
          }
          beta[i] = 1 / (1 + std::exp(-rows.beta.row(tokens.first + i)[head]));
        }
        const Matrix own_values = values.with_rows(tokens).with_cols({head * value_size, value_size});
        const Matrix own_state = state.with_rows({member * key_size, key_size});
        if (rows.decays_by_channel()) {
          chunk.apply_by_channel(decays, beta.data(), own_values, own_state);
        } else {
          chunk.apply(decays.data, beta.data(), own_values, own_state);
        }
      }
    }
  });
}

}  // namespace tare
#endif
