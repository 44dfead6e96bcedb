// The decoders behind decode_image.
#pragma once

#include <csetjmp>
#include <cstdint>
#include <string>
#include <string_view>

#include "graph/inputs/image.h"

namespace tare {

struct StoredImage {
  Image image;       // The pixels are as stored, before EXIF's orientation is applied.
  std::string exif;  // This starts at the TIFF header, and is empty without EXIF.
};

StoredImage decode_jpeg(std::string_view bytes, const std::string& file);
StoredImage decode_png(std::string_view bytes, const std::string& file);

// Returns an image with reserved room but no rows, so that a header alone touches no memory. Too many pixels are an
// error.
Image reserve_image(int64_t height, int64_t width, const std::string& file);

// Returns the start of a row, and grows the image to hold it.
uint8_t* image_row(Image& image, int64_t row);

[[noreturn]] void fail_decoding(const std::string& file, std::string_view format, std::string_view cause);

// Returns false if the step longjmps to `on_error`, which is how both libraries fail. A jump runs no destructors, so
// the step may hold no object that has one while it calls them.
template <class Step>
bool completes(std::jmp_buf& on_error, const Step& step) {
  if (setjmp(on_error) != 0) return false;
  step();
  return true;
}

}  // namespace tare
