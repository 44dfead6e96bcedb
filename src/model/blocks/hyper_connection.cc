#include "model/blocks/hyper_connection.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/gather.h"
#include "kernels/rows.h"
#include "model/pass.h"

namespace tare {
namespace {

using Place = HyperConnection::Place;

std::string tensor_of(const HyperConnection& block, const Scope& scope, const std::string& ending) {
  return block.place == Place::kLast ? block.name + ending : scope.name(block.name + ending);
}

// A token has a logit for reading each stream, one for writing each, and one for each pair of streams.
int64_t logit_count(const HyperConnection& block) {
  return block.place == Place::kLast ? block.streams : block.streams * (2 + block.streams);
}

// Treats the start of each row as a matrix.
template <class T>
PerHead<T> by_token(MatrixOf<T> all, int64_t rows) {
  return {{all.data, rows, all.cols / rows}, all.stride};
}

// Makes the logits of [old stream][new stream] positive, with rows and columns that sum to 1.
void make_doubly_stochastic(const HyperConnection& block, Matrix remix) {
  const auto epsilon = static_cast<float>(block.epsilon);
  const auto divide_lines = [&](int64_t line_step, int64_t step, float added) {
    for (float* line = remix.data; line < remix.data + (remix.rows * line_step); line += line_step) {
      float sum = added;
      for (int64_t i = 0; i < remix.rows; ++i) sum += line[i * step];
      for (int64_t i = 0; i < remix.rows; ++i) line[i * step] /= sum;
    }
  };
  for (int64_t row = 0; row < remix.rows; ++row) {
    const std::span<float> logits(remix.row(row), remix.cols);
    const float top = std::ranges::max(logits);
    for (float& logit : logits) logit = std::exp(logit - top);
  }
  divide_lines(remix.cols, 1, 0);
  for (float& share : std::span(remix.data, remix.rows * remix.cols)) share += epsilon;
  for (int64_t round = 0; round < block.iterations; ++round) {
    if (round > 0) divide_lines(remix.cols, 1, epsilon);
    divide_lines(1, remix.cols, epsilon);
  }
}

// Turns a token's scaled logits into the weights by which the block reads the streams, followed by the matrix for the
// side channels. That matrix also takes the block's input out of its sum.
void weigh_streams(const HyperConnection& block, std::span<float> logits, float* weights) {
  const int64_t count = block.streams;
  const auto logistic = [](float logit) { return 1 / (1 + std::exp(-logit)); };
  for (int64_t stream = 0; stream < count; ++stream)
    weights[stream] = logistic(logits[stream]) + static_cast<float>(block.epsilon);
  if (block.place == Place::kLast) return;
  const Matrix remix{&logits[2 * count], count, count};
  make_doubly_stochastic(block, remix);
  const Matrix next{weights + count, count, count + 1};
  for (int64_t stream = 0; stream < count; ++stream) {
    const float written = next.row(stream)[0] = 2 * logistic(logits[count + stream]);
    for (int64_t old = 0; old < count; ++old)
      next.row(stream)[1 + old] = remix.row(old)[stream] - (written * weights[old]);
  }
}

}  // namespace

void HyperConnection::declare(const Scope& scope, Inventory& inventory) const {
  inventory.parameters.push_back({tensor_of(*this, scope, "_fn"), {logit_count(*this), streams * scope.width}, true});
  inventory.parameters.push_back({tensor_of(*this, scope, "_base"), {logit_count(*this)}, true});
  inventory.parameters.push_back({tensor_of(*this, scope, "_scale"), {place == Place::kLast ? 1 : 3}, true});
}

void HyperConnection::forward(const Scope& scope, Pass& pass, const Batch& /*batch*/, ConstMatrix in, Matrix out,
                              Matrix side) const {
  const int64_t width = scope.width;
  const Matrix all = side.with_cols({0, streams * width});
  const Matrix next = side.with_cols({all.cols, streams * (streams + 1)});
  Pass::Scratch scratch(pass);
  const Matrix wide = scratch.matrix(in.rows, width + all.cols);
  const Matrix copies = wide.with_cols({width, all.cols});
  if (place == Place::kFirst) {
    copy_heads(streams, {in, 0}, {all.with_cols({0, width}), width});
  } else {
    copy_into(in, wide.with_cols({0, width}));
    copy_into(all, copies);
    multiply_heads(in.rows, by_token<const float>(next, streams), by_token<const float>(wide, streams + 1),
                   by_token(all, streams));
  }

  const auto values = [&](const std::string& ending) { return pass.weights().values(tensor_of(*this, scope, ending)); };
  const Matrix logits = scratch.matrix(in.rows, logit_count(*this));
  normalize(all, {.epsilon = static_cast<float>(norm_epsilon), .group = all.cols}, copies);
  multiply_by_transposed(copies, to_device({values("_fn").data(), logits.cols, all.cols}, scratch.buffer()), logits);
  const ConstMatrix found = to_host(logits, scratch.buffer());
  const std::span<const float> bases = values("_base");
  const std::span<const float> scales = values("_scale");
  const Matrix weights = scratch.matrix(in.rows, logits.cols);
  fill_from_host(weights, [&](Matrix own) {
    parallel_for(own.rows, 16, [&](int64_t begin, int64_t end) {
      std::vector<float> scaled(own.cols);
      for (int64_t token = begin; token < end; ++token) {
        for (int64_t i = 0; i < own.cols; ++i)
          scaled[i] = (found.row(token)[i] * scales[std::min<int64_t>(i / streams, 2)]) + bases[i];
        weigh_streams(*this, scaled, own.row(token));
      }
    });
  });
  if (place != Place::kLast) copy_into(weights.with_cols({streams, next.cols}), next);
  multiply_heads(in.rows, by_token<const float>(weights.with_cols({0, streams}), 1),
                 by_token<const float>(all, streams), by_token(out, 1));
  add_scaled(in, -1, out);
}

}  // namespace tare
