// The decoders behind decode_image.
#pragma once

#include <csetjmp>
#include <cstdint>
#include <string>
#include <string_view>

#include "graph/inputs/image.h"

namespace tare {

struct StoredImage {
  Image image;       // As stored, before any turn.
  std::string exif;  // From its TIFF header on. Empty if there is none.
};

StoredImage decode_jpeg(std::string_view bytes, const std::string& file);
StoredImage decode_png(std::string_view bytes, const std::string& file);

// An image with room reserved but no rows, so that a header alone touches no memory. Too many pixels are an error.
Image reserve_image(int64_t height, int64_t width, const std::string& file);

// The start of a row, for which the image grows if need be.
uint8_t* image_row(Image& image, int64_t row);

[[noreturn]] void fail_decoding(const std::string& file, std::string_view format, std::string_view cause);

// False if the step jumps to `on_error`, as both libraries do to fail. A jump runs no destructors, so the step may
// hold no object that has one while it calls them.
template <class Step>
bool completes(std::jmp_buf& on_error, const Step& step) {
  if (setjmp(on_error) != 0) return false;
  step();
  return true;
}

}  // namespace tare
