#include "io/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"
#include "io/field.h"
#include "io/json.h"
#include "io/text_file.h"

namespace tare {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are read and written as they lie in memory");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr int64_t kMaxElements = int64_t{1} << 48;
constexpr const char* kGetAgain = "download or export the file again";

[[noreturn]] void refuse(const std::string& file, const std::string& cause, const std::string& tensor = "") {
  throw Error({.file = file, .place = tensor, .cause = cause, .remedy = kGetAgain});
}

Shape parse_shape(const Field& field) {
  Shape shape;
  int64_t bound = 1;  // Counts an empty axis as 1, so that no partial product can overflow either.
  for (const Field& axis : field.items()) {
    shape.push_back(axis.integer());
    if (shape.back() < 0 || shape.back() > kMaxElements / bound) field.fail("this is no possible shape", kGetAgain);
    bound *= std::max<int64_t>(shape.back(), 1);
  }
  return shape;
}

// The offset is still counted from the start of the data.
StoredTensor parse_tensor(const std::string& name, const Field& entry) {
  const std::optional<DType> dtype = find_dtype(entry["dtype"].string());
  if (!dtype) entry["dtype"].fail_type("one of safetensors' types");
  const TensorInfo info{.name = name, .dtype = *dtype, .shape = parse_shape(entry["shape"]), .file = entry.file()};
  const std::vector<Field> ends = entry["data_offsets"].items();
  if (ends.size() != 2 || ends[0].integer() < 0 || ends[1].integer() < ends[0].integer()) {
    entry["data_offsets"].fail_type("a start and an end");
  }
  const int64_t bytes = ends[1].integer() - ends[0].integer();
  if (bytes != info.bytes() || element_count(info.shape) * dtype_bits(*dtype) % 8 != 0) {
    refuse(info.file,
           fmt::format("it has {} bytes, which is not the size of {} {}", bytes, dtype_name(*dtype),
                       format_shape(info.shape)),
           name);
  }
  return {info, ends[0].integer()};
}

}  // namespace

std::vector<StoredTensor> parse_header(std::string_view json, int64_t file_size, const std::string& file) {
  std::vector<StoredTensor> tensors;
  std::unordered_set<std::string> names;
  const auto add = [&](const std::string& name, Json member) {
    if (!names.insert(name).second) refuse(file, "the header lists it twice", name);
    JsonObject alone;
    alone.emplace_back(name, std::move(member));
    const Field entry = Field(std::move(alone), file)[name];
    if (name != "__metadata__") {
      tensors.push_back(parse_tensor(name, entry));
    } else if (entry.present()) {
      for (const auto& [key, value] : entry.members()) value.string();
    }
  };
  const Field header(parse_json_members(json, file, add), file);
  if (!header.json().is_object()) header.fail_type("an object");

  std::ranges::stable_sort(tensors, {}, [](const StoredTensor& t) { return std::pair(t.offset, t.info.bytes()); });
  const int64_t data_start = kLengthBytes + std::ssize(json);
  int64_t end = data_start;
  for (StoredTensor& tensor : tensors) {
    if (tensor.offset != end - data_start) {
      refuse(file, tensor.offset > end - data_start ? "there is a gap before its data" : "its data overlaps another's",
             tensor.info.name);
    }
    tensor.offset = end;
    end += tensor.info.bytes();
    if (end > file_size) {
      refuse(file, fmt::format("the file is truncated: it ends inside this tensor, after {} bytes", file_size),
             tensor.info.name);
    }
  }
  if (end < file_size) refuse(file, fmt::format("{} bytes follow its last tensor", file_size - end));
  return tensors;
}

std::vector<StoredTensor> read_header(const File& file) {
  const int64_t size = file.size();
  std::string start(std::min<int64_t>(size, 64), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  refuse_lfs_pointer(file.path(), start);
  if (size <= kLengthBytes) refuse(file.path(), fmt::format("the file is truncated: it has only {} bytes", size));
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (start[kLengthBytes] != '{' || length > kMaxHeaderBytes) {
    refuse(file.path(), "it is not a safetensors file: it does not start with a header of at most 100 MB");
  }
  if (std::cmp_greater(length, size - kLengthBytes)) {
    refuse(file.path(), fmt::format("the file is truncated: it ends inside its header, after {} bytes", size));
  }
  std::string json(length, '\0');
  file.read(kLengthBytes, std::as_writable_bytes(std::span(json)));
  return parse_header(json, size, file.path());
}

std::string lay_out_header(std::vector<StoredTensor>& tensors) {
  std::ranges::stable_sort(tensors, std::greater(), [](const StoredTensor& t) { return dtype_bits(t.info.dtype); });
  // The text is joined entry by entry, since one JSON value for all would take ten times the memory.
  std::string json = R"({"__metadata__":{"format":"pt"})";
  int64_t end = 0;
  for (StoredTensor& tensor : tensors) {
    tensor.offset = end;
    end += tensor.info.bytes();
    json += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", dump_json(tensor.info.name),
                        dtype_name(tensor.info.dtype), fmt::join(tensor.info.shape, ","), tensor.offset, end);
  }
  json += '}';
  json.resize(round_up(std::ssize(json), kLengthBytes), ' ');
  const uint64_t length = json.size();
  for (StoredTensor& tensor : tensors) tensor.offset += kLengthBytes + std::ssize(json);
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + json;
}

}  // namespace tare
