#include "graph/onnx/linear.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/gather.h"
#include "kernels/rows.h"
#include "methods/statistics.h"

namespace tare {
namespace {

int64_t product(const Shape& shape, int64_t first, int64_t end) {
  return std::accumulate(shape.begin() + first, shape.begin() + end, int64_t{1}, std::multiplies());
}

// Transposes [first, second, inner] to [second, first, inner].
Tensor transposed(const Tensor& tensor, int64_t first, int64_t second, Shape shape) {
  if (first == 1 || second == 1) return {tensor.type, std::move(shape), tensor.data};
  const Tensor out = Tensor::allocate(tensor.type, std::move(shape));
  const int64_t run = std::ssize(tensor.bytes()) / (first * second);
  if (run == 1 || run == 2 || run == 4) {
    transpose(tensor.data.get(), first, second, run, out.data.get());
    return out;
  }
  for (int64_t i = 0; i < first * second; ++i) {
    std::copy_n(tensor.data.get() + (i * run), run, out.data.get() + ((((i % second) * first) + (i / second)) * run));
  }
  return out;
}

// Draws one index from each of `most` equal strata of [0, count).
std::vector<int64_t> pick(int64_t count, int64_t most, uint64_t seed) {
  std::vector<int64_t> picked(std::min(count, most));
  std::mt19937_64 random(seed);
  for (int64_t i = 0; i < std::ssize(picked); ++i) {
    const int64_t first = i * count / std::ssize(picked);
    picked[i] = first + static_cast<int64_t>(random() % (((i + 1) * count / std::ssize(picked)) - first));
  }
  return picked;
}

// The geometry of a convolution along one spatial axis.
struct ConvAxis {
  int64_t size;
  int64_t places;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t before;  // This is the padding at the start.
};

std::vector<ConvAxis> conv_axes(const Node& node, const Shape& weights, const Shape& data) {
  const auto list = [&](const std::string& name, size_t index, int64_t fallback) {
    const auto values = node.get<std::vector<int64_t>>(name, {});
    return index < values.size() ? values[index] : fallback;
  };
  const auto padding = node.get<std::string>("auto_pad", "");
  std::vector<ConvAxis> slides;
  for (size_t i = 0; i + 2 < data.size(); ++i) {
    ConvAxis& own = slides.emplace_back(data[i + 2], 0, weights[i + 2], list("strides", i, 1), list("dilations", i, 1),
                                        list("pads", i, 0));
    const int64_t reach = ((own.taps - 1) * own.dilation) + 1;
    own.places = ((own.size + own.before + list("pads", i + data.size() - 2, 0) - reach) / own.stride) + 1;
    if (!padding.starts_with("SAME")) continue;
    own.places = (own.size + own.stride - 1) / own.stride;
    const int64_t total = ((own.places - 1) * own.stride) + reach - own.size;
    own.before = (std::max<int64_t>(total, 0) + (padding == "SAME_LOWER" ? 1 : 0)) / 2;
  }
  return slides;
}

// Returns the offset of each kernel tap within an input channel, or -1 for a tap in the padding.
std::vector<int64_t> tap_offsets(const std::vector<ConvAxis>& slides, int64_t place, int64_t places) {
  std::vector<int64_t> offsets{0};
  for (const ConvAxis& own : slides) {
    places /= own.places;
    const int64_t start = ((place / places % own.places) * own.stride) - own.before;
    std::vector<int64_t> longer;
    for (const int64_t offset : offsets) {
      for (int64_t tap = 0; tap < own.taps; ++tap) {
        const int64_t at = start + (tap * own.dilation);
        longer.push_back(offset < 0 || at < 0 || at >= own.size ? -1 : (offset * own.size) + at);
      }
    }
    offsets = std::move(longer);
  }
  return offsets;
}

}  // namespace

std::optional<WeightedNode> as_weighted(const OnnxModel& model, const Node& node) {
  const bool slides = node.is("Conv") || node.is("ConvTranspose");
  if (!slides && !node.is("Gemm") && !node.is("MatMul")) return std::nullopt;
  const size_t side = node.op == "MatMul" && model.constant(node.input(1)) == nullptr ? 0 : 1;
  const Tensor* weights = model.float_constant(node.input(side));
  if (weights == nullptr || model.constant(node.input(1 - side)) != nullptr) return std::nullopt;
  if (slides ? weights->rank() < 3 : weights->rank() != 2) return std::nullopt;
  const int64_t axis = node.op == "Conv" || side == 0 || node.get<int64_t>("transB", 0) != 0 ? 0 : 1;
  const auto groups = node.get<int64_t>("group", 1);
  if (groups < 1 || weights->shape[0] % groups != 0) return std::nullopt;
  return WeightedNode{&node, *weights, side, axis, weights->shape[axis], groups};
}

bool WeightedNode::has_plain_outputs() const {
  return (has_rows() || groups == 1) && node->get("alpha", 1.0F) == 1 && node->get("beta", 1.0F) == 1;
}

int64_t WeightedNode::input_axis() const {
  if (weights.rank() > 2) return weights.rank() - 1;
  return weight_input == 0 || node->get<int64_t>("transA", 0) != 0 ? 2 : 1;
}

int64_t WeightedNode::output_axis() const { return weights.rank() > 2 || weight_input == 0 ? input_axis() : 1; }

Tensor WeightedNode::matrix() const {
  return transposed(weights, axis == 0 ? 1 : weights.shape[0], outputs, {outputs, columns()});
}

Tensor WeightedNode::from_matrix(const Tensor& rows) const {
  return transposed(rows, outputs, axis == 0 ? 1 : weights.shape[0], weights.shape);
}

Tensor WeightedNode::with_outputs_scaled(std::span<const float> factors) const {
  const Tensor rows = matrix().clone();
  scale_rows(as_matrix(rows), factors);
  return from_matrix(rows);
}

Tensor WeightedNode::with_inputs_scaled(std::span<const float> factors) const {
  const Tensor rows = matrix().clone();
  const int64_t taps = product(weights.shape, 2, weights.rank());
  const int64_t height = outputs / groups;
  std::vector<float> by_column(columns());
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t col = 0; col < columns(); ++col) by_column[col] = factors[((group * columns()) + col) / taps];
    const Matrix own = as_matrix(rows).with_rows({group * height, height});
    scale_columns(own, by_column, own);
  }
  return from_matrix(rows);
}

Tensor WeightedNode::by_input_channel() const {
  const int64_t taps = product(weights.shape, 2, weights.rank());
  const int64_t channels = columns() / taps;
  return channels_last(transposed(matrix(), groups, outputs / groups, {outputs / groups, groups * channels, taps}), 2);
}

bool WeightedNode::has_uneven_inputs() const {
  constexpr float kApart = 16;
  Channels channels;
  channels.add(as_matrix(by_input_channel()));
  const float largest = std::ranges::max(channels.peaks);
  return std::ranges::any_of(channels.peaks, [&](float peak) { return peak > 0 && peak * kApart < largest; });
}

Tensor WeightedNode::rows_of(const Tensor& data, int64_t most, uint64_t seed) const {
  if (weights.rank() == 2) {
    Tensor all = channels_last(data, std::min(input_axis(), data.rank()));
    if (all.shape[0] <= most) return all;
    const Tensor rows = Tensor::allocate(ElementType::kF32, {most, columns()});
    gather_rows(as_matrix(all), pick(all.shape[0], most, seed), as_matrix(rows));
    return rows;
  }
  const std::vector<ConvAxis> slides = conv_axes(*node, weights.shape, data.shape);
  int64_t places = 1;
  for (const ConvAxis& own : slides) places *= own.places;
  const int64_t plane = product(data.shape, 2, data.rank());
  const std::vector<int64_t> picked = pick(data.shape[0] * places, most, seed);
  const Tensor rows = Tensor::allocate(ElementType::kF32, {std::ssize(picked), groups * columns()});
  float* next = rows.values().data();
  for (const int64_t row : picked) {
    const std::vector<int64_t> offsets = tap_offsets(slides, row % places, places);
    const float* channel = data.values().data() + (row / places * data.shape[1] * plane);
    for (int64_t i = 0; i < data.shape[1]; ++i, channel += plane) {
      for (const int64_t offset : offsets) *next++ = offset < 0 ? 0 : channel[offset];
    }
  }
  return rows;
}

Tensor channels_last(const Tensor& tensor, int64_t axis) {
  const int64_t at = tensor.rank() - axis;
  const int64_t channels = tensor.shape[at];
  const int64_t outer = product(tensor.shape, 0, at);
  const int64_t inner = product(tensor.shape, at + 1, tensor.rank());
  if (inner == 1) return {tensor.type, {outer, channels}, tensor.data};
  const Tensor out = Tensor::allocate(tensor.type, {outer * inner, channels});
  for (int64_t i = 0; i < outer && inner > 0; ++i) {
    const int64_t offset = i * channels * inner * int64_t{sizeof(float)};
    transpose(tensor.data.get() + offset, channels, inner, sizeof(float), out.data.get() + offset);
  }
  return out;
}

}  // namespace tare
