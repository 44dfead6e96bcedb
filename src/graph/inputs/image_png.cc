#include <png.h>

#include <array>
#include <cstdio>
#include <new>
#include <utility>

#include "base/error.h"
#include "graph/inputs/image_codecs.h"

namespace tare {
namespace {

class PngDecoder {
 public:
  PngDecoder(std::string_view bytes, const std::string& file) : rest_(bytes), file_(file) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StoredImage decode() {
    run([&] { read_header(); });
    Image image = reserve_image(png_get_image_height(png_, info_), png_get_image_width(png_, info_), file_);
    run([&] { read_rows(image); });
    return {.image = std::move(image), .exif = exif()};
  }

 private:
  [[noreturn]] static void on_error(png_structp png, const char* message) {
    auto& self = *static_cast<PngDecoder*>(png_get_error_ptr(png));
    std::snprintf(self.message_.data(), self.message_.size(), "%s", message);
    std::longjmp(self.on_error_, 1);
  }

  // Warnings concern colour profiles and the like; damage to the pixels is an error.
  static void on_warning(png_structp /*png*/, const char* /*message*/) {}

  static void on_read(png_structp png, png_bytep to, size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it ends too soon");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
  }

  template <class Step>
  void run(const Step& step) {
    if (!completes(on_error_, step)) fail_decoding(file_, "PNG", message_.data());
  }

  void read_header() {
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning);
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, on_read);
    // Text and profiles go unread: they are compressed, and can swell to gigabytes.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
  }

  void read_rows(Image& image) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    expect(static_cast<int64_t>(png_get_rowbytes(png_, info_)) == 3 * image.width);
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < image.height; ++y) png_read_row(png_, image_row(image, y), nullptr);
    }
    png_read_end(png_, info_);
  }

  std::string exif() const {
    png_uint_32 size = 0;
    png_bytep data = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &data) == 0) return "";
    return {reinterpret_cast<const char*>(data), size};
  }

  std::string_view rest_;
  const std::string& file_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  std::jmp_buf on_error_{};
  std::array<char, 256> message_{};
};

}  // namespace

StoredImage decode_png(std::string_view bytes, const std::string& file) { return PngDecoder(bytes, file).decode(); }

}  // namespace tare
