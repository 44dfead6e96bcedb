#include "graph/inputs/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "base/error.h"
#include "io/archive.h"
#include "io/text_file.h"

namespace tare {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

[[noreturn]] void fail(const std::string& file, const std::string& cause, const std::string& remedy) {
  throw Error({.file = file, .cause = cause, .remedy = remedy});
}

// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderReader {
 public:
  HeaderReader(std::string_view text, const std::string& file) : rest_(text), file_(file) {}

  NumpyLayout read() {
    std::optional<std::string> type;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    require("{");
    while (!skip("}")) {
      const std::string_view key = quoted();
      require(":");
      if (key == "descr") {
        type = type_code();
      } else if (key == "fortran_order") {
        fortran_order = boolean();
      } else if (key == "shape") {
        shape = lengths();
      } else {
        malformed(fmt::format("it has the unknown key '{}'", printable(key, 40)));
      }
      if (!next_is("}")) require(",");
    }
    skip_spaces();
    if (!rest_.empty()) expected("nothing more");
    if (!type || !fortran_order || !shape) malformed("it lacks one of descr, fortran_order and shape");
    return numpy_layout(*type, *shape, *fortran_order);
  }

 private:
  [[noreturn]] void malformed(const std::string& cause) const {
    throw Error({.file = file_, .place = "header", .cause = cause, .remedy = "save it again with numpy.save"});
  }

  [[noreturn]] void expected(std::string_view what) const {
    malformed(fmt::format("expected {} at \"{}\"", what, rest_.substr(0, 24)));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool next_is(std::string_view token) {
    skip_spaces();
    return rest_.starts_with(token);
  }

  bool skip(std::string_view token) {
    if (!next_is(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void require(std::string_view token) {
    if (!skip(token)) expected(fmt::format("'{}'", token));
  }

  std::string_view quoted() {
    const size_t end = next_is("'") || next_is("\"") ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) expected("a quoted string");
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::string_view type_code() {
    if (next_is("[")) fail(file_, "it holds a structured array", "save each field as an array of its own");
    return quoted();
  }

  bool boolean() {
    if (skip("True")) return true;
    if (!skip("False")) expected("True or False");
    return false;
  }

  Shape lengths() {
    Shape shape;
    require("(");
    while (!skip(")")) {
      if (shape.size() == kMaxNumpyAxes) malformed(fmt::format("its shape has more than {} axes", kMaxNumpyAxes));
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc()) expected("the length of an axis");
      rest_.remove_prefix(end - rest_.data());
      skip("L");  // Python 2's long integers.
      if (!next_is(")")) require(",");
    }
    return shape;
  }

  std::string_view rest_;
  const std::string& file_;
};

struct Header {
  NumpyLayout layout;
  size_t bytes = 0;  // This is counted from the start of the file.

  bool holds_objects() const { return layout.type.starts_with("|O"); }
};

Header read_header(std::string_view bytes, const std::string& file) {
  refuse_lfs_pointer(file, bytes);
  if (bytes.empty()) fail(file, "it is empty", "copy or save it again");
  if (bytes.starts_with("PK")) {
    fail(file, "it is a zip archive, as numpy.savez (.npz) and torch.save write, not a .npy file",
         "save it with numpy.save");
  }
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size())))
    fail(file, "it is not a .npy file", "save it with numpy.save");

  size_t at = 0;
  const auto take = [&](size_t count) {
    if (count > bytes.size() - at) fail(file, "it is truncated: it ends within its header", "copy or save it again");
    at += count;
    return bytes.substr(at - count, count);
  };
  take(kMagic.size());
  const int major = static_cast<unsigned char>(take(1)[0]);
  const int minor = static_cast<unsigned char>(take(1)[0]);
  if (major < 1 || major > 3 || minor != 0) {
    fail(file, fmt::format("its .npy version is {}.{}, not 1.0, 2.0 or 3.0", major, minor),
         "save it again with numpy.save");
  }
  size_t length = 0;
  for (int i = 0; i < (major == 1 ? 2 : 4); ++i) length |= size_t{static_cast<unsigned char>(take(1)[0])} << (8 * i);
  const std::string_view text = take(length);
  return {.layout = HeaderReader(text, file).read(), .bytes = at};
}

}  // namespace

Array parse_npy(std::string bytes, const std::string& file) {
  const Header header = read_header(bytes, file);
  if (header.holds_objects()) {
    fail(file, "it holds Python objects, such as a dict of arrays, not one array of numbers",
         "set calibration_format to NumpyObject");
  }
  bytes.erase(0, header.bytes);
  return to_array(header.layout, std::move(bytes), file, "");
}

std::map<std::string, Array> parse_npz(std::string_view bytes, const std::string& file, int64_t max_bytes) {
  refuse_lfs_pointer(file, bytes);
  std::map<std::string, Array> arrays;
  for (Member& member : unpack_members(bytes, file, max_bytes)) {
    // Arrays of texts and other objects, such as labels and file names, are no model's inputs.
    if (!member.name.ends_with(".npy")) continue;
    const std::string type = read_header(member.bytes, member.place).layout.type;
    if (type.find_first_of("OUS") != std::string::npos) continue;
    arrays[member.name.substr(0, member.name.size() - 4)] = parse_npy(std::move(member.bytes), member.place);
  }
  return arrays;
}

bool npy_holds_objects(std::string_view bytes, const std::string& file) {
  return read_header(bytes, file).holds_objects();
}

std::map<std::string, Array> parse_npy_dict(std::string_view bytes, const std::string& file) {
  const Header header = read_header(bytes, file);
  if (!header.holds_objects()) {
    fail(file, "it holds one plain array, not a dict of arrays", "set calibration_format to Numpy");
  }
  return unpickle_arrays(bytes.substr(header.bytes), file);
}

}  // namespace tare
