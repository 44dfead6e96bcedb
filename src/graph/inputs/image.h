// Decodes and resizes calibration images.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tare {

struct Image {
  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> rgb;  // [height][width][3]
};

// Decodes a JPEG or a PNG of any colour type, recognised by its contents. EXIF's orientation is applied, and alpha is
// dropped. `file` names the source in errors.
Image decode_image(std::string_view bytes, const std::string& file);

// Resizes bilinearly, with half-pixel centres and no antialiasing, as OpenCV's resize does.
Image resize_image(const Image& image, int64_t height, int64_t width);

}  // namespace tare
