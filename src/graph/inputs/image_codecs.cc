#include "graph/inputs/image_codecs.h"

#include <fmt/format.h>

#include "base/error.h"

namespace tare {
namespace {

constexpr int64_t kMaxMegapixels = 200;

}  // namespace

Image reserve_image(int64_t height, int64_t width, const std::string& file) {
  if (height * width > kMaxMegapixels * 1'000'000) {
    throw Error({.file = file,
                 .cause = fmt::format("its {} x {} pixels are more than the limit of {} megapixels", width, height,
                                      kMaxMegapixels),
                 .remedy = "scale it down"});
  }
  Image image{.height = height, .width = width};
  image.rgb.reserve(height * width * 3);
  return image;
}

uint8_t* image_row(Image& image, int64_t row) {
  const int64_t row_bytes = image.width * 3;
  if (std::ssize(image.rgb) <= row * row_bytes) image.rgb.resize((row + 1) * row_bytes);
  return &image.rgb[row * row_bytes];
}

void fail_decoding(const std::string& file, std::string_view format, std::string_view cause) {
  throw Error({.file = file,
               .cause = fmt::format("it is a truncated, damaged or unsupported {}: {}", format, cause),
               .remedy = "copy or save it again, or remove it"});
}

}  // namespace tare
