#include "graph/inputs/image.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "graph/inputs/image_codecs.h"
#include "io/text_file.h"

namespace tare {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view format;
  size_t offset;
  std::string_view bytes;
};

// A file's extension often lies, so the error says what it is.
constexpr auto kOtherFormats = std::to_array<Signature>({
    {"BMP", 0, "BM"},
    {"GIF", 0, "GIF8"},
    {"WebP", 8, "WEBP"},
    {"TIFF", 0, "II*\0"sv},
    {"TIFF", 0, "MM\0*"sv},
    {"AVIF", 4, "ftypavi"},
    {"HEIC", 4, "ftyphei"},
    {"HEIF", 4, "ftypmif1"},
    {"JPEG 2000", 4, "jP  "},
    {"JPEG XL", 4, "JXL "},
    {"JPEG XL", 0, "\xFF\x0A"},
});

StoredImage decode_stored(std::string_view bytes, const std::string& file) {
  if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(bytes, file);
  if (bytes.starts_with("\x89PNG")) return decode_png(bytes, file);
  refuse_lfs_pointer(file, bytes);
  if (bytes.empty()) throw Error({.file = file, .cause = "it is empty", .remedy = "copy it again, or remove it"});
  const auto* other = std::ranges::find_if(kOtherFormats, [&](const Signature& signature) {
    return bytes.substr(std::min(signature.offset, bytes.size())).starts_with(signature.bytes);
  });
  throw Error({.file = file,
               .cause = other == kOtherFormats.end()
                            ? "it is neither a JPEG nor a PNG"
                            : fmt::format("its format is {}, which tare does not read", other->format),
               .remedy = "save it as JPEG or PNG"});
}

// Returns EXIF's orientation, from 1 to 8. Damaged EXIF is common and leaves the pixels whole, so it counts as 1:
// upright.
uint32_t exif_orientation(std::string_view tiff) {
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr uint32_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;  // Tag (2), type (2), count (4), value (4).
  const bool big_endian = tiff.starts_with("MM");
  if (!big_endian && !tiff.starts_with("II")) return 1;
  const auto number = [&](size_t at, size_t size) {
    uint32_t value = 0;
    if (at + size > tiff.size()) return value;
    for (size_t i = 0; i < size; ++i)
      value = value << 8 | static_cast<unsigned char>(tiff[at + (big_endian ? i : size - 1 - i)]);
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const uint32_t orientation = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return orientation >= 1 && orientation <= 8 ? orientation : 1;
  }
  return 1;
}

Image upright(Image stored, uint32_t orientation) {
  if (orientation == 1) return stored;
  // The stored image is mirrored, and then transposed.
  const bool mirror_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool transpose = orientation >= 5;
  Image image{.height = transpose ? stored.width : stored.height,
              .width = transpose ? stored.height : stored.width,
              .rgb = std::vector<uint8_t>(stored.rgb.size())};
  for (int64_t y = 0; y < stored.height; ++y) {
    const int64_t row = mirror_rows ? stored.height - 1 - y : y;
    for (int64_t x = 0; x < stored.width; ++x) {
      const int64_t column = mirror_columns ? stored.width - 1 - x : x;
      const int64_t to = transpose ? column * image.width + row : row * image.width + column;
      std::copy_n(&stored.rgb[3 * (y * stored.width + x)], 3, &image.rgb[3 * to]);
    }
  }
  return image;
}

// The two source pixels on either side of a new pixel's centre.
struct Neighbours {
  int64_t before;
  int64_t after;
  float weight;  // This is the weight of the second pixel.

  float mix(float at_before, float at_after) const { return at_before + weight * (at_after - at_before); }
};

std::vector<Neighbours> neighbours(int64_t from, int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  std::vector<Neighbours> all(to);
  for (int64_t i = 0; i < to; ++i) {
    const double centre = std::max((static_cast<double>(i) + 0.5) * scale - 0.5, 0.0);
    const auto before = static_cast<int64_t>(centre);
    all[i] = {before, std::min(before + 1, from - 1), static_cast<float>(centre - std::floor(centre))};
  }
  return all;
}

}  // namespace

Image reserve_image(int64_t height, int64_t width, const std::string& file) {
  constexpr int64_t kMaxMegapixels = 200;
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

Image decode_image(std::string_view bytes, const std::string& file) {
  StoredImage stored = decode_stored(bytes, file);
  return upright(std::move(stored.image), exif_orientation(stored.exif));
}

Image resize_image(const Image& image, int64_t height, int64_t width) {
  expect(height > 0 && width > 0 && image.height > 0 && image.width > 0);
  expect(std::ssize(image.rgb) == image.height * image.width * 3);
  Image resized{.height = height, .width = width, .rgb = std::vector<uint8_t>(height * width * 3)};
  uint8_t* out = resized.rgb.data();
  const std::vector<Neighbours> columns = neighbours(image.width, width);
  for (const Neighbours& y : neighbours(image.height, height)) {
    const uint8_t* above = &image.rgb[y.before * image.width * 3];
    const uint8_t* below = &image.rgb[y.after * image.width * 3];
    for (const Neighbours& x : columns) {
      for (int64_t c = 0; c < 3; ++c) {
        const auto along = [&](const uint8_t* row) { return x.mix(row[3 * x.before + c], row[3 * x.after + c]); };
        *out++ = static_cast<uint8_t>(std::lround(y.mix(along(above), along(below))));
      }
    }
  }
  return resized;
}

}  // namespace tare
