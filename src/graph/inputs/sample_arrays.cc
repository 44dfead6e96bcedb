#include "graph/inputs/sample_arrays.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"
#include "kernels/convert.h"

namespace tare {
namespace {

bool is_float(ElementType type) {
  return type == ElementType::kF16 || type == ElementType::kF32 || type == ElementType::kF64;
}

Tensor floats_as(const Tensor& floats, ElementType type) {
  if (type == ElementType::kF32) return floats;
  const Tensor out = Tensor::allocate(type, floats.shape);
  if (type == ElementType::kF64) {
    std::ranges::copy(floats.values(), out.values<double>().begin());
  } else if (out.size() > 0) {
    convert_into(as_rows(floats.values().data(), 1, floats.size()), DType::kF16, out.data.get());
  }
  return out;
}

// An axis with another name, such as "time" or "nodes", is a part of one sample.
bool is_open_batch(const Dimension& axis) {
  const std::string name = lower_case(axis.name);
  return axis.size < 0 && (name.find("batch") != std::string::npos || name.starts_with("unk") ||
                           contains(std::vector<std::string>{"", "n", "b", "bs"}, name));
}

}  // namespace

Tensor in_port_type(Tensor value, const Port& port, const std::string& file) {
  if (value.type == port.type) return value;
  if (is_float(value.type) && is_float(port.type)) return floats_as(as_f32(value), port.type);
  const bool is_long = value.type == ElementType::kS64;
  const bool takes_integers = port.type == ElementType::kS32 || port.type == ElementType::kS64;
  if (!takes_integers || (!is_long && value.type != ElementType::kS32)) return value;
  const Tensor out = Tensor::allocate(port.type, value.shape);
  if (!is_long) {
    std::ranges::copy(value.values<int32_t>(), out.values<int64_t>().begin());
    return out;
  }
  std::ranges::transform(value.values<int64_t>(), out.values<int32_t>().begin(), [&](int64_t own) {
    if (std::in_range<int32_t>(own)) return static_cast<int32_t>(own);
    throw Error({.file = file,
                 .cause = fmt::format("it holds {}, but the input \"{}\" is {}", own, port.name, port.describe()),
                 .remedy = "check that it is the right array"});
  });
  return out;
}

SampleStack::SampleStack(const std::vector<Port>& ports, const std::vector<Shape>& shapes, int64_t wanted,
                         const std::string& file) {
  constexpr int64_t kSmallSample = 4096;  // This counts values.
  int64_t row_values = 0;
  for (size_t i = 0; i < ports.size(); ++i) {
    const int64_t values = shapes[i].empty() ? 1 : element_count(shapes[i]) / std::max<int64_t>(shapes[i][0], 1);
    row_values += is_float(ports[i].type) ? values : kSmallSample;  // A token stands for far more than one value.
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    Cut& own = cuts_.emplace_back(shapes[i]);
    const std::vector<Dimension> axes = ports[i].shape.value_or(std::vector<Dimension>(own.shape.size(), {-1, "?"}));
    if (own.shape.size() + 1 == axes.size()) {
      own.shape.insert(own.shape.begin(), 1);
    } else if (own.shape.size() == axes.size() + 1) {
      own.count = own.shape[0];
      own.shape.erase(own.shape.begin());
    } else if (own.shape.size() == axes.size() && !axes.empty() && own.shape[0] > 0) {
      int64_t rows = axes[0].size;
      if (wanted > 0 && is_open_batch(axes[0]))
        rows = std::max<int64_t>(1, std::min(own.shape[0] / wanted, kSmallSample / std::max<int64_t>(row_values, 1)));
      if (rows > 0 && (axes[0].size < 0 || own.shape[0] % rows == 0))
        own.count = std::exchange(own.shape[0], rows) / rows;
    }
    if (own.count == 1) continue;
    if (own.count == 0 || (count_ != 1 && own.count != count_)) {
      throw Error({.file = file,
                   .cause = fmt::format("it has {} for \"{}\"{}", counted(own.count, "sample"), ports[i].name,
                                        count_ != 1 ? fmt::format(", and {} for another input", count_) : ""),
                   .remedy = "stack the same samples for every input, along the first axis"});
    }
    count_ = own.count;
  }
}

Tensor SampleStack::part(size_t input, const Tensor& array, int64_t sample) const {
  const Cut& own = cuts_[input];
  const int64_t bytes = element_count(own.shape) * element_bits(array.type) / 8;
  return {array.type, own.shape, {array.data, array.data.get() + (own.count > 1 ? sample * bytes : 0)}};
}

}  // namespace tare
