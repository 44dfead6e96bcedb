#include "io/gguf.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "base/named.h"
#include "base/sizes.h"

namespace tare {
namespace {

constexpr auto kGgmlTypes = std::to_array<GgmlType>({
    {"F32", 0, 1, 4},         {"F16", 1, 1, 2},        {"Q4_0", 2, 32, 18},      {"Q4_1", 3, 32, 20},
    {"Q5_0", 6, 32, 22},      {"Q5_1", 7, 32, 24},     {"Q8_0", 8, 32, 34},      {"Q2_K", 10, 256, 84},
    {"Q3_K", 11, 256, 110},   {"Q4_K", 12, 256, 144},  {"Q5_K", 13, 256, 176},   {"Q6_K", 14, 256, 210},
    {"IQ2_XXS", 16, 256, 66}, {"IQ2_XS", 17, 256, 74}, {"IQ3_XXS", 18, 256, 98}, {"IQ1_S", 19, 256, 50},
    {"IQ4_NL", 20, 32, 18},   {"IQ3_S", 21, 256, 110}, {"IQ2_S", 22, 256, 82},   {"IQ4_XS", 23, 256, 136},
    {"I8", 24, 1, 1},         {"I16", 25, 1, 2},       {"I32", 26, 1, 4},        {"I64", 27, 1, 8},
    {"F64", 28, 1, 8},        {"IQ1_M", 29, 256, 56},  {"BF16", 30, 1, 2},       {"TQ1_0", 34, 256, 54},
    {"TQ2_0", 35, 256, 66},   {"MXFP4", 39, 32, 17},   {"NVFP4", 40, 64, 36},    {"Q1_0", 41, 128, 18},
});

constexpr std::string_view kGgufMagic = "GGUF";
constexpr uint32_t kGgufVersion = 3;
constexpr size_t kLongestTensorName = 63;
constexpr uint32_t kMostAxes = 4;

// The largest published vocabulary takes 16 MB, in 1.1 million values.
constexpr int64_t kMostHeaderBytes = 128 * kMiB;
constexpr uint64_t kMostHeaderValues = 4'000'000;
constexpr uint64_t kMostGgufKeys = 4096;
constexpr uint64_t kMostGgufTensors = 100'000;
constexpr int64_t kMostTensorValues = int64_t{1} << 40;

// NOLINTNEXTLINE(performance-enum-size): the file stores 32 bits.
enum class KeyType : uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };

double shortest_decimal(float value) {
  const std::string text = fmt::format("{}", value);
  double result = 0;
  std::from_chars(text.data(), text.data() + text.size(), result);
  return result;
}

class GgufParser {
 public:
  explicit GgufParser(const File& file) : file_(file), size_(file.size()) {}

  GgufHeader parse() {
    if (size_ < std::ssize(kGgufMagic) || take(kGgufMagic.size()) != kGgufMagic)
      fail("it does not start with \"GGUF\"", "download the file itself, and not its page or its Git LFS pointer");
    if (const auto version = number<uint32_t>(); version != 2 && version != kGgufVersion) {
      fail(version << 16 == 0 ? "it is big-endian" : fmt::format("it has version {} of the format", version),
           "use a little-endian file of version 2 or 3");
    }
    const uint64_t tensors = count(kMostGgufTensors, "tensors");
    GgufHeader header;
    for (uint64_t keys = count(kMostGgufKeys, "keys"); keys > 0; --keys) {
      place_ = text();
      if (header.keys.contains(place_)) fail("this key is stored twice");
      header.keys[place_] = value(number<KeyType>());
    }
    while (header.tensors.size() < tensors) header.tensors.push_back(tensor());
    place_tensors(header);
    return header;
  }

 private:
  [[noreturn]] void fail(const std::string& cause,
                         const char* remedy = "the file is damaged: download or export it again") const {
    throw Error({.file = file_.path(), .place = place_, .cause = cause, .remedy = remedy});
  }

  std::string_view take(uint64_t bytes) {
    if (bytes > static_cast<uint64_t>(size_ - next_))
      fail(fmt::format("the file ends inside its header, after {} bytes", size_), "finish the download");
    const int64_t end = next_ + static_cast<int64_t>(bytes);
    if (end > kMostHeaderBytes) fail(fmt::format("its header is over the limit of {} MiB", kMostHeaderBytes / kMiB));
    if (end > held_from_ + std::ssize(held_)) {
      held_from_ = next_;
      held_.resize(std::min(size_, end + kMiB) - next_);
      file_.read(next_, std::as_writable_bytes(std::span(held_)));
    }
    return std::string_view(held_).substr(std::exchange(next_, end) - held_from_, bytes);
  }

  template <class Number>
  Number number() {
    Number result{};
    std::memcpy(&result, take(sizeof(Number)).data(), sizeof(Number));  // NOLINT(*-stringview-data-usage): it is sized.
    return result;
  }
  std::string text() { return std::string(take(number<uint64_t>())); }

  uint64_t count(uint64_t limit, const char* what) {
    const auto result = number<uint64_t>();
    if (result > limit) fail(fmt::format("it declares {} {}, over the limit of {}", result, what, limit));
    return result;
  }

  Json list() {
    const auto type = number<KeyType>();
    if (type == KeyType::kArray) fail("it is a list of lists, which llama.cpp does not read");
    const uint64_t size = count(kMostHeaderValues, "values");
    values_ += size;
    if (values_ > kMostHeaderValues)
      fail(fmt::format("its keys hold more than the limit of {} values", kMostHeaderValues));
    JsonArray items;
    while (items.size() < size) items.push_back(value(type));
    return items;
  }

  Json value(KeyType type) {
    switch (type) {
      case KeyType::kU8:
        return number<uint8_t>();
      case KeyType::kI8:
        return number<int8_t>();
      case KeyType::kU16:
        return number<uint16_t>();
      case KeyType::kI16:
        return number<int16_t>();
      case KeyType::kU32:
        return number<uint32_t>();
      case KeyType::kI32:
        return number<int32_t>();
      case KeyType::kF32:
        return shortest_decimal(number<float>());
      case KeyType::kBool:
        return number<uint8_t>() != 0;
      case KeyType::kString:
        return text();
      case KeyType::kArray:
        return list();
      case KeyType::kU64:
        return number<uint64_t>();
      case KeyType::kI64:
        return number<int64_t>();
      case KeyType::kF64:
        return number<double>();
    }
    fail(fmt::format("its value has the type {}, which GGUF does not define", static_cast<uint32_t>(type)));
  }

  GgufTensor tensor() {
    GgufTensor tensor{.name = place_ = text(), .file = file_.path()};
    if (tensor.name.size() > kLongestTensorName)
      fail(fmt::format("its name is longer than llama.cpp's limit of {} bytes", kLongestTensorName));
    if (!names_.insert(tensor.name).second) fail("this tensor is listed twice");
    const auto axes = number<uint32_t>();
    if (axes < 1 || axes > kMostAxes) fail(fmt::format("it has {} axes, where GGUF allows 1 to {}", axes, kMostAxes));
    for (int64_t room = kMostTensorValues; tensor.shape.size() < axes; room /= tensor.shape[0]) {
      const auto size = number<int64_t>();
      if (size < 1 || size > room) fail(fmt::format("an axis of {} makes it empty, or larger than any tensor", size));
      tensor.shape.insert(tensor.shape.begin(), size);
    }
    const auto id = number<uint32_t>();
    tensor.type = std::ranges::find(kGgmlTypes, id, &GgmlType::id);
    if (tensor.type == kGgmlTypes.end()) {
      fail(fmt::format("it has the type {}, which tare does not know", id),
           "use a file in one of llama.cpp's own types; forks and later versions add others");
    }
    if (tensor.shape.back() % tensor.type->block != 0) {
      fail(fmt::format("its rows of {} do not divide into {}'s blocks of {}", tensor.shape.back(), tensor.type->name,
                       tensor.type->block));
    }
    tensor.offset = number<int64_t>();
    return tensor;
  }

  // llama.cpp takes the tensors only in the table's order, with no gap but the padding.
  void place_tensors(GgufHeader& header) {
    place_ = "general.alignment";
    const Json stated = header.keys.value(place_, Json(kGgufAlignment));
    const int64_t alignment = stated.is_number_integer() ? stated.get<int64_t>() : 0;
    if (alignment < 1 || alignment > kMiB || !std::has_single_bit(static_cast<uint64_t>(alignment)))
      fail("it should be a power of two, up to 1 MiB");
    const int64_t start = round_up(next_, alignment);
    int64_t offset = 0;
    for (GgufTensor& tensor : header.tensors) {
      place_ = tensor.name;
      if (tensor.offset != offset)
        fail(fmt::format("its offset is {}, but the tensors before it end at {}", tensor.offset, offset));
      tensor.offset += start;
      if (const int64_t end = tensor.offset + tensor.bytes(); end > size_)
        fail(fmt::format("it ends at byte {}, but the file has only {}", end, size_), "finish the download");
      offset += round_up(tensor.bytes(), alignment);
    }
  }

  const File& file_;
  int64_t size_;
  int64_t next_ = 0;
  std::string held_;  // These are the file's bytes from held_from_ on.
  int64_t held_from_ = 0;
  std::string place_;
  uint64_t values_ = 0;
  std::unordered_set<std::string> names_;
};

template <class Number>
void put_number(Number number, std::string& out) {
  out.append(reinterpret_cast<const char*>(&number), sizeof(Number));
}

void put_text(std::string_view text, std::string& out) {
  put_number<uint64_t>(text.size(), out);
  out += text;
}

KeyType type_of_key(std::string_view key, const Json& value, KeyType integers = KeyType::kU32) {
  if (value.is_array()) return KeyType::kArray;
  if (value.is_string()) return KeyType::kString;
  if (value.is_boolean()) return KeyType::kBool;
  if (value.is_number_float()) return KeyType::kF32;
  if (key == "split.no" || key == "split.count") return KeyType::kU16;
  return key == "split.tensors.count" ? KeyType::kI32 : integers;
}

void put_value(KeyType type, const Json& value, std::string& out) {
  if (type == KeyType::kArray) {
    const KeyType inner = value.empty() ? KeyType::kString : type_of_key("", value[0], KeyType::kI32);
    put_number(inner, out);
    put_number<uint64_t>(value.size(), out);
    for (const Json& item : value) put_value(inner, item, out);
  } else if (type == KeyType::kString) {
    put_text(value.get_ref<const std::string&>(), out);
  } else if (type == KeyType::kBool) {
    put_number(value.get<bool>(), out);
  } else if (type == KeyType::kF32) {
    put_number(value.get<float>(), out);
  } else if (type == KeyType::kU16) {
    put_number(value.get<uint16_t>(), out);
  } else {
    put_number(static_cast<uint32_t>(value.get<int64_t>()), out);
  }
}

}  // namespace

const GgmlType* find_ggml_type(std::string_view name) { return find_named(kGgmlTypes, name); }

GgufHeader read_gguf_header(const File& file) { return GgufParser(file).parse(); }

std::string lay_out_gguf(GgufHeader& header) {
  std::string out(kGgufMagic);
  put_number(kGgufVersion, out);
  put_number<uint64_t>(header.tensors.size(), out);
  put_number<uint64_t>(header.keys.size(), out);
  for (const auto& [key, value] : header.keys.items()) {
    const KeyType type = type_of_key(key, value);
    put_text(key, out);
    put_number(type, out);
    put_value(type, value, out);
  }
  int64_t offset = 0;
  for (GgufTensor& tensor : header.tensors) {
    expect(tensor.name.size() <= kLongestTensorName && tensor.shape.back() % tensor.type->block == 0);
    put_text(tensor.name, out);
    put_number(static_cast<uint32_t>(tensor.shape.size()), out);
    for (const int64_t size : tensor.shape | std::views::reverse) put_number(size, out);
    put_number(tensor.type->id, out);
    put_number(tensor.offset = offset, out);
    offset += round_up(tensor.bytes(), kGgufAlignment);
  }
  out.resize(round_up(std::ssize(out), kGgufAlignment));
  for (GgufTensor& tensor : header.tensors) tensor.offset += std::ssize(out);
  return out;
}

}  // namespace tare
