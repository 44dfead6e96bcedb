#include "graph/inputs/sample_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/inputs/image.h"
#include "graph/inputs/npy.h"
#include "kernels/affine.h"

namespace tare {
namespace {

constexpr const char* kFixShape = "fix its sizes with input_shapes";

bool fits(const Shape& shape, const Port& port) {
  return !port.shape || std::ranges::equal(shape, *port.shape, [](int64_t size, const Dimension& dim) {
    return dim.size < 0 || dim.size == size;
  });
}

}  // namespace

Tensor checked_value(Tensor value, const Port& port, const std::string& file) {
  if (value.type != port.type || !fits(value.shape, port)) {
    throw Error({.file = file,
                 .cause = fmt::format("it is {} {}, but the input \"{}\" is {}", element_name(value.type),
                                      format_shape(value.shape), port.name, port.describe()),
                 .remedy = value.type != port.type
                               ? "save it as the model is fed: in the input's dtype, after any normalization"
                               : "save it in the input's shape, with its batch axis"});
  }
  if (value.is_f32() && extent_of(value.values()).has_nan) {
    throw Error({.file = file,
                 .cause = fmt::format("its values for \"{}\" hold NaN", port.name),
                 .remedy = "remove this sample, or mend what made it"});
  }
  return value;
}

Tensor read_binary(const std::string& bytes, const Port& port, const std::string& file) {
  Shape shape;
  double wanted = element_bits(port.type) / 8.0;
  for (const Dimension& dim : port.shape.value_or(std::vector<Dimension>(1))) {
    wanted *= static_cast<double>(shape.emplace_back(shape.empty() && port.shape ? std::abs(dim.size) : dim.size));
    if (shape.back() < 0)
      throw Error({.file = file,
                   .cause = fmt::format("it has no shape, and the input \"{}\" is {}", port.name, port.describe()),
                   .remedy = kFixShape});
  }
  if (wanted != static_cast<double>(bytes.size())) {
    throw Error({.file = file,
                 .cause = fmt::format("it has {} bytes, but the input \"{}\" is {}, which takes {}", bytes.size(),
                                      port.name, port.describe(), wanted),
                 .remedy = "save the values alone, in the input's dtype and shape"});
  }
  const Tensor value = Tensor::allocate(port.type, shape);
  std::ranges::copy(std::as_bytes(std::span(bytes)), value.data.get());
  return checked_value(value, port, file);
}

std::vector<float> per_channel(const Field& list, int64_t channels, float fallback) {
  std::vector<float> values = floats_of(list);
  if (values.size() <= 1) values.assign(channels, values.empty() ? fallback : values[0]);
  if (std::ssize(values) != channels) {
    list.fail(fmt::format("it has {} values, and the input has {} channels", values.size(), channels),
              "give one per channel, and check the input's tensor_layout");
  }
  if (fallback == 1 && std::ranges::count(values, 0.0F) > 0) list.fail("it holds 0, and is divided by", "correct it");
  return values;
}

Tensor read_picture(std::string_view bytes, const Port& port, const Field& entry, const Field& processor,
                    const std::string& file) {
  const bool planar = processor["tensor_layout"].string_or("") != "NHWC";
  const std::vector<Dimension> dims = port.shape.value_or(std::vector<Dimension>());
  const int64_t channels = dims.size() == 4 ? dims[planar ? 1 : 3].size : 0;
  if ((channels != 1 && channels != 3) || (port.type != ElementType::kF32 && port.type != ElementType::kU8)) {
    entry.fail(fmt::format("its format is Image, but the input \"{}\" is {}, which is no {} picture", port.name,
                           port.describe(), planar ? "NCHW" : "NHWC"),
               "set calibration_format, or the input processor's tensor_layout");
  }
  const int64_t height = dims[planar ? 2 : 1].size;
  const int64_t width = dims[planar ? 3 : 2].size;
  const int64_t batch = std::abs(dims[0].size);
  if (height < 1 || width < 1 ||
      static_cast<double>(height) * static_cast<double>(width) * static_cast<double>(batch) > 2e8) {
    entry.fail(fmt::format("pictures cannot be resized to the input \"{}\", which is {}", port.name, port.describe()),
               kFixShape);
  }
  const Image image = resize_image(decode_image(bytes, file), height, width);
  const std::vector<float> mean = per_channel(entry["calibration_mean"], channels, 0);
  const std::vector<float> deviation = per_channel(entry["calibration_std"], channels, 1);
  const bool reversed = processor["tensor_format"].string_or("") != "RGB";
  const int64_t pixels = height * width;
  const Tensor out = Tensor::allocate(
      port.type, planar ? Shape{batch, channels, height, width} : Shape{batch, height, width, channels});
  const std::span<float> floats = out.values();
  for (int64_t i = 0; i < batch * pixels * channels; ++i) {
    const int64_t channel = planar ? i / pixels % channels : i % channels;
    const uint8_t* rgb = &image.rgb[3 * ((planar ? i : i / channels) % pixels)];
    const double level = channels == 1 ? std::round((0.299 * rgb[0]) + (0.587 * rgb[1]) + (0.114 * rgb[2]))
                                       : rgb[reversed ? 2 - channel : channel];
    const float value = (static_cast<float>(level) - mean[channel]) / deviation[channel];
    if (port.type == ElementType::kF32) floats[i] = value;
    if (port.type == ElementType::kU8)
      out.data.get()[i] = static_cast<std::byte>(std::clamp<int64_t>(std::lround(value), 0, 255));
  }
  return out;
}

std::string file_name_of(const Port& port) {
  std::string name = port.name;
  std::ranges::replace(name, '/', '_');
  return name;
}

TensorMap read_sample_folder(const Path& folder, const std::vector<Port>& ports) {
  TensorMap frame;
  for (const Port& port : ports) {
    const std::string name = file_name_of(port);
    const Path raw = folder / (name + ".bin");
    const Path path = is_file(raw) ? raw : folder / (name + ".npy");
    std::string bytes = read_file(path, kMaxSampleBytes);
    frame[port.name] = path == raw ? read_binary(bytes, port, path)
                                   : checked_value(Tensor::from(parse_npy(std::move(bytes), path)), port, path);
  }
  return frame;
}

}  // namespace tare
