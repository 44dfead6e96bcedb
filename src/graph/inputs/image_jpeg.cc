#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

// jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include "graph/inputs/image_codecs.h"

namespace tare {
namespace {

using namespace std::string_view_literals;

// Each scan passes over the whole image, however few bytes it has. Encoders write about ten.
constexpr int kMaxScans = 256;
constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr std::string_view kExifPrefix = "Exif\0\0"sv;

// Adobe's convention, which everyone follows, stores the light that each ink leaves.
void cmyk_to_rgb(const std::vector<uint8_t>& cmyk, uint8_t* rgb) {
  for (size_t x = 0; x < cmyk.size() / 4; ++x) {
    for (size_t c = 0; c < 3; ++c) rgb[3 * x + c] = (cmyk[4 * x + c] * cmyk[4 * x + 3] + 127) / 255;
  }
}

class JpegDecoder {
 public:
  JpegDecoder(std::string_view bytes, const std::string& file) : bytes_(bytes), file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  StoredImage decode() {
    run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
      jpeg_save_markers(&jpeg_, kExifMarker, 0xFFFF);
      jpeg_read_header(&jpeg_, TRUE);
    });
    StoredImage stored{.image = reserve_image(jpeg_.image_height, jpeg_.image_width, file_), .exif = exif()};
    const bool has_inks = jpeg_.out_color_space == JCS_CMYK;
    if (!has_inks) jpeg_.out_color_space = JCS_EXT_RGB;
    std::vector<uint8_t> inks(has_inks ? 4 * stored.image.width : 0);
    run([&] {
      jpeg_start_decompress(&jpeg_);
      for (int64_t y = 0; y < stored.image.height; ++y) {
        uint8_t* rgb = image_row(stored.image, y);
        uint8_t* row = has_inks ? inks.data() : rgb;
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (has_inks) cmyk_to_rgb(inks, rgb);
      }
      jpeg_finish_decompress(&jpeg_);
    });
    return stored;
  }

 private:
  static JpegDecoder& owner(j_common_ptr jpeg) { return *static_cast<JpegDecoder*>(jpeg->client_data); }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    jpeg->err->format_message(jpeg, owner(jpeg).message_.data());
    std::longjmp(owner(jpeg).on_error_, 1);
  }

  // Missing or corrupt data is only a warning (level -1) to libjpeg, which then makes pixels up.
  static void on_message(j_common_ptr jpeg, int level) {
    if (level < 0 && !owner(jpeg).is_harmless_warning()) on_error(jpeg);
  }

  static void on_progress(j_common_ptr jpeg) {
    JpegDecoder& self = owner(jpeg);
    if (self.jpeg_.input_scan_number <= kMaxScans) return;
    std::snprintf(self.message_.data(), self.message_.size(), "it has more than %d scans", kMaxScans);
    std::longjmp(self.on_error_, 1);
  }

  bool is_harmless_warning() const {
    switch (errors_.msg_code) {
      case JWRN_JFIF_MAJOR:
      case JWRN_ADOBE_XFORM:
      case JWRN_NOT_SEQUENTIAL:
        return true;
      case JWRN_EXTRANEOUS_DATA:
        return jpeg_.input_scan_number == 0 || skipped_zeros(errors_.msg_parm.i[0]);
      default:
        return false;
    }
  }

  // Some cameras pad a scan with zeros. Anything else left over means that the decoder lost its place.
  bool skipped_zeros(size_t count) const {
    const std::string_view read = bytes_.substr(0, bytes_.size() - jpeg_.src->bytes_in_buffer);
    return read.substr(read.size() - std::min(count, read.size())).find_first_not_of('\0') == std::string_view::npos;
  }

  template <class Step>
  void run(const Step& step) {
    if (!completes(on_error_, step)) fail_decoding(file_, "JPEG", message_.data());
  }

  std::string exif() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(kExifPrefix)) return std::string(data.substr(kExifPrefix.size()));
    }
    return "";
  }

  std::string_view bytes_;
  const std::string& file_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf on_error_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

}  // namespace

StoredImage decode_jpeg(std::string_view bytes, const std::string& file) { return JpegDecoder(bytes, file).decode(); }

}  // namespace tare
