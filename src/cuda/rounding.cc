// The kernels of kernels/rounding.h. Without a search they give the CPU's codes and scales, bit for bit.
#include <cfloat>

#include "cuda/scales.h"
#include "kernels/rounding_paths.h"

namespace tare::cuda {
namespace {

// Joins a block's scale with the tensor's. Microscaled formats of compressed-tensors divide by a reciprocal.
class Steps {
 public:
  Steps(const Format& format, int64_t cols, double multiplier)
      : divides_(format.block > 0 && has_micro_blocks(format, cols) && format.rule == ScaleRule::kCompressedTensors),
        factor_(static_cast<float>(divides_ ? 1 / multiplier : multiplier)) {}

  __device__ float of(float scale) const { return divides_ ? scale / factor_ : scale * factor_; }

 private:
  bool divides_;
  float factor_;
};

void choose_units(FloatRows weights, const Format& format, const CodesView& codes) {
  for_each(codes.units.rows, codes.units.cols,
           [codes, scales = GgmlScales(format), in = view(any_rows(weights))] __device__(int64_t row, int64_t across) {
             Extremes all{0, 0};
             float widest = 0;
             for (int64_t first = across * kSuperBlock; first < (across + 1) * kSuperBlock; first += codes.block_cols) {
               const Extremes own =
                   extremes_of(Team(true), codes.block_cols, [&](int64_t i) { return in.load(row, first + i); });
               all = {fminf(all.low, own.low), fmaxf(all.high, own.high)};
               widest = fmaxf(widest, own.high - fminf(own.low, 0));
             }
             codes.units(row, across) = scales.units(all.low, all.high, widest);
           });
}

void choose_scales(FloatRows weights, const WeightRounding& rounding, const QuantizedTensor& out) {
  const CodesView codes(out);
  choose_units(weights, rounding.format, codes);
  const ScaleChooser chooser(rounding);
  const Levels levels(rounding.format, rounding.arithmetic);
  const Range candidates = rounding.candidates;
  const bool fourth = searches_by_fourth_powers(rounding.format) && rounding.importance.empty();
  const Temporary<float> importance(rounding.importance);
  const auto tensor_scale = static_cast<float>(rounding.tensor_scale);
  for_each_team(rounding.format.blocks_down(out.rows), codes.blocks_across, codes.block_rows * codes.block_cols,
                [=, in = view(any_rows(weights)), importance = importance.view()] __device__(Team team, int64_t down,
                                                                                             int64_t across) {
                  const int64_t first_row = down * codes.block_rows;
                  const int64_t first_col = across * codes.block_cols;
                  const int64_t cols = lesser(codes.block_cols, weights.cols - first_col);
                  const int64_t count = lesser(codes.block_rows, weights.rows - first_row) * cols;
                  const auto value = [&](int64_t i) {
                    return count == cols ? in.load(first_row, first_col + i)
                                         : in.load(first_row + (i / cols), first_col + (i % cols));
                  };
                  const auto half_power = [&](float x) { return fourth ? x * x : x; };
                  const Extremes range = extremes_of(team, count, value);
                  const ScaleAndMinimum units = codes.units_of(down, across);
                  const Mapping first = chooser.candidate(range, candidates.first, units);
                  Mapping best = first;
                  float least = INFINITY;
                  for (int64_t index = 0; candidates.count > 1 && index < candidates.count; ++index) {
                    const Mapping tried = chooser.candidate(range, candidates.first + index, units);
                    const float inverse = 1 / (tried.scale * tensor_scale);
                    // Errors are in units of the first candidate's step, where their powers can neither overflow nor
                    // vanish.
                    const float ratio = tried.scale / first.scale;
                    const float error = sum_of(team, count, [&](int64_t i) {
                      const float quotient = (value(i) - tried.minimum) * inverse;
                      const float own =
                          half_power((levels.nearest(quotient, tried.zero) - tried.zero - quotient) * ratio) *
                          (importance.empty() ? 1 : importance[first_col + i]);
                      return own * own;
                    });
                    if (error < least) {
                      least = error;
                      best = tried;
                    }
                  }
                  team.for_each(1, [&](int64_t /*index*/) { codes.store(down, across, best); });
                });
}

// ModelOpt's MXFP4 rounds ties towards zero, and gives zero the sign bit.
__device__ float with_ties_down(float value) {
  const float below = __int_as_float((greater(magnitude_bits(value), 1) - 1) | 1);
  return value <= 0 ? -below : below;
}

SquaredSums encode(FloatRows weights, const WeightRounding& rounding, QuantizedTensor& out) {
  const Format& format = rounding.format;
  choose_scales(weights, rounding, out);
  const bool micro = has_micro_blocks(format, weights.cols);
  const bool ties_down = format == kMxfp4;
  const CodesView codes(out);
  const Levels levels(format, micro && format.block > 0 ? DType::kF32 : rounding.arithmetic);
  const Steps steps(format, weights.cols, rounding.tensor_scale);
  const double unit = micro ? rounding.tensor_scale : 1;  // Squares then overflow only where the CPU's do.
  const auto inverse = static_cast<float>(1 / unit);
  const Temporary<SumPair<float>> rows(1, weights.rows);
  for_each_team(
      weights.rows, 1, codes.bytes.cols,
      [=, in = view(any_rows(weights)), rows = rows.view()] __device__(Team team, int64_t row, int64_t /*col*/) {
        const int64_t down = row / codes.block_rows;
        const SumPair<float> sums = sum_of(team, codes.bytes.cols, [&](int64_t byte) {
          SumPair<float> own{0, 0};
          int packed = 0;
          for (int i = 0; i < codes.per_byte; ++i) {
            const int64_t col = (byte * codes.per_byte) + i;
            const Mapping mapping = codes.mapping(down, col / codes.block_cols);
            const float weight = in.load(row, col);
            const float step = steps.of(mapping.scale);
            const float quotient = levels.quotient(weight - mapping.minimum, step);
            const float level = levels.nearest(quotient, mapping.zero);
            packed |= levels.code(ties_down ? with_ties_down(quotient) : quotient, level) << (4 * i);
            const float error = (((level - mapping.zero) * step) + mapping.minimum - weight) * inverse;
            own = own + SumPair<float>{error * error, (weight * inverse) * (weight * inverse)};
          }
          codes.bytes(row, byte) = static_cast<uint8_t>(packed);
          return own;
        });
        team.for_each(1, [&](int64_t /*index*/) { rows[row] = sums; });
      });
  SquaredSums sums;
  for (const SumPair<float>& row : rows.read()) sums += {row.first * unit * unit, row.second * unit * unit};
  return sums;
}

void decode(const QuantizedTensor& tensor, float multiplier, const AnyRowsOf<std::byte>& out) {
  const CodesView codes(tensor);
  const Levels levels(tensor.format, DType::kF32);
  const Steps steps(tensor.format, tensor.cols, multiplier);
  const Temporary<int32_t> groups(tensor.groups);
  for_each(out.rows, out.cols, [=, groups = groups.view(), out = view(out)] __device__(int64_t row, int64_t col) {
    // Divisions of 32 bits are several times as fast.
    const auto down = static_cast<int32_t>(row) / static_cast<int32_t>(codes.block_rows);
    const auto across =
        groups.empty() ? static_cast<int32_t>(col) / static_cast<int32_t>(codes.block_cols) : groups[col];
    const Mapping mapping = codes.mapping(down, across);
    const float value = (levels.level(codes.code(row, col)) - mapping.zero) * steps.of(mapping.scale);
    out.store(row, col, mapping.minimum != 0 ? value + steps.of(mapping.minimum) : value);
  });
}

void round_values(ConstMatrix in, const RuntimeRounding& rounding, float multiplier, Matrix out) {
  const Format& format = rounding.format;
  const ScaleChooser chooser({.format = format, .tensor_scale = rounding.scale});
  const Levels levels(format, DType::kF32);
  const bool has_blocks = format.block != 0;
  const int64_t width = has_blocks ? format.block_cols(in.cols) : 1;
  const float tensor_scale = has_blocks && !format.is_microscaled() ? 1 : rounding.scale;
  const auto fixed_zero = static_cast<float>(format.fixed_zero);
  for_each_team(in.rows, divide_up(in.cols, width), width,
                [=, in = view(in), out = view(out)] __device__(Team team, int64_t row, int64_t block) {
                  const int64_t first = block * width;
                  const int64_t count = lesser(width, in.cols - first);
                  const auto value = [&](int64_t i) { return in(row, first + i); };
                  const Mapping mapping =
                      has_blocks ? chooser.at_run_time(extremes_of(team, count, value)) : Mapping{1, fixed_zero};
                  const float step = fmaxf(mapping.scale * tensor_scale, FLT_MIN);
                  team.for_each(count, [&](int64_t i) {
                    const float level = levels.nearest(value(i) / step, mapping.zero);
                    out(row, first + i) = keep_nan(value(i), (level - mapping.zero) * (mapping.scale * multiplier));
                  });
                });
}

}  // namespace

void add_rounding_kernels(DeviceKernels& table) {
  table.encode = encode;
  table.decode = decode;
  table.round_values = round_values;
}

}  // namespace tare::cuda
