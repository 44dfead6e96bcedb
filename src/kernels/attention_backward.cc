#include "kernels/attention_backward.h"

#include <array>
#include <ranges>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/convert.h"
#include "kernels/gather.h"
#include "kernels/gradients.h"

namespace tare {
namespace {

constexpr int64_t kQueriesAtOnce = 64;

// Puts the heads below one another, so that all of those which share a key go into one product.
Matrix stack_heads(ConstMatrix side_by_side, int64_t heads, Buffer& memory) {
  const int64_t size = side_by_side.cols / heads;
  const Matrix stack = memory.matrix(heads * side_by_side.rows, size, device_of(side_by_side.data));
  copy_heads(heads, {side_by_side.with_cols({0, size}), size},
             {stack.with_rows({0, side_by_side.rows}), side_by_side.rows * size});
  return stack;
}

// The matrices hold one sequence's rows, and the columns of one KV head and of its queries.
void attend_group_backward(const AttentionInputs<const float>& in, const AttentionShape& shape, Range heads,
                           ConstMatrix gradient, const AttentionInputs<float>& sums) {
  std::array<Buffer, 4> memory;
  // The last queries see the most keys, so the buffers never have to grow.
  const std::vector<Range> runs = cut(gradient.rows, kQueriesAtOnce);
  for (const Range run : std::views::reverse(runs)) {
    const int64_t first_key = shape.first_seen(run.first);
    const Range seen{first_key, run.end() - first_key};
    const Matrix queries = stack_heads(in.queries.with_rows(run), heads.count, memory[0]);
    const Matrix outputs_gradient = stack_heads(gradient.with_rows(run), heads.count, memory[1]);
    const Matrix weights = memory[2].matrix(queries.rows, seen.count, device_of(queries.data));
    const Matrix scores_gradient = memory[3].matrix_like(weights);
    multiply_by_transposed(queries, in.keys.with_rows(seen), weights);
    multiply_by_transposed(outputs_gradient, in.values.with_rows(seen), scores_gradient);
    softmax_backward(shape, {heads.first, run, first_key}, weights, scores_gradient);
    add_transposed_product(weights, outputs_gradient, sums.values.with_rows(seen));
    add_transposed_product(scores_gradient, queries, sums.keys.with_rows(seen));
    multiply(scores_gradient, in.keys.with_rows(seen), queries);
    for (int64_t head = 0; head < heads.count; ++head) {
      add_into(queries.with_rows({head * run.count, run.count}),
               sums.queries.with_rows(run).with_cols({head * queries.cols, queries.cols}));
    }
  }
}

}  // namespace

void attend_backward(const AttentionInputs<const float>& inputs, std::span<const Range> sequences,
                     const CacheShape& sizes, const AttentionShape& shape, ConstMatrix gradient,
                     const AttentionInputs<float>& sums) {
  expect(shape.chosen.cols == 0);
  const int64_t sharing = shape.heads / sizes.heads;
  const auto run = [&](int64_t task) {
    const int64_t group = task % sizes.heads;
    const auto part = [&](auto all) {
      const int64_t width = all.cols / sizes.heads;
      return all.with_rows(sequences[task / sizes.heads]).with_cols({group * width, width});
    };
    attend_group_backward({part(inputs.queries), part(inputs.keys), part(inputs.values)}, shape,
                          {group * sharing, sharing}, part(gradient),
                          {part(sums.queries), part(sums.keys), part(sums.values)});
  };
  const int64_t tasks = std::ssize(sequences) * sizes.heads;
  if (device_of(gradient.data) == nullptr) return parallel_tasks(tasks, run);
  for (int64_t task = 0; task < tasks; ++task) run(task);
}

int64_t attend_backward_memory(int64_t length, int64_t heads, int64_t head_size) {
  return 2 * heads * kQueriesAtOnce * (length + head_size) * dtype_bytes(DType::kF32);
}

}  // namespace tare
