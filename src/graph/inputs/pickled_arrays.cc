#include "graph/inputs/npy.h"

#include <fmt/format.h>

#include <array>

#include "base/error.h"
#include "base/sizes.h"
#include "graph/inputs/pickle.h"

namespace tare {
namespace {

using Kind = PickleValue::Kind;

constexpr const char* kRemedy =
    "save it with numpy.save(file, {name: array}), converting each value with numpy.asarray";
constexpr size_t kMaxNameBytes = 4096;
// An array that has several names is stored once, so a small file could ask for any amount of memory.
constexpr int64_t kMaxGrowth = 8;
constexpr int64_t kSpareBytes = 64 * kMiB;

// NumPy 2 renamed core to _core. Protocol 2 has no bytes, and makes them with the last three.
constexpr auto kGlobals = std::to_array<std::string_view>({
    "numpy.ndarray",
    "numpy.dtype",
    "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
    "numpy.core.numeric._frombuffer",
    "numpy._core.numeric._frombuffer",
    "collections.OrderedDict",
    "_codecs.encode",
    "__builtin__.bytes",
    "builtins.bytes",
});

// The last part of a name is enough to tell kGlobals apart.
bool calls(const PickleValue& value, std::string_view name) {
  return value.kind == Kind::kCall && value.text.substr(value.text.rfind('.') + 1) == name;
}

// Each step goes a fixed way down, so a cycle in the pickle is only a value of the wrong kind.
class ArrayReader {
 public:
  ArrayReader(const std::string& file, int64_t pickle_bytes)
      : file_(file), bytes_left_(kMaxGrowth * pickle_bytes + kSpareBytes) {}

  std::map<std::string, Array> read(const PickleValue& root) {
    const auto& items = dict_in(root).items;
    std::map<std::string, Array> arrays;
    for (size_t i = 0; i < items.size(); i += 2) {
      name_.clear();
      const PickleValue& key = *items[i];
      if (key.kind != Kind::kText)
        fail(fmt::format("a key is of type {}, not str", key.type_name()), "name each array with a str");
      if (key.text.size() > kMaxNameBytes) fail(fmt::format("a key is longer than {} bytes", kMaxNameBytes));
      name_ = key.text;
      arrays[name_] = array(*items[i + 1]);
    }
    return arrays;
  }

 private:
  [[noreturn]] void fail(const std::string& cause, const char* remedy = kRemedy) const {
    throw Error({.file = file_, .place = name_, .cause = cause, .remedy = remedy});
  }

  void require(bool condition) const {
    if (!condition) fail("it is damaged: its pickle does not describe an array as NumPy does");
  }

  const PickleValue& field(const PickleValue* tuple, size_t index) const {
    require(tuple != nullptr && tuple->kind == Kind::kTuple && index < tuple->items.size());
    return *tuple->items[index];
  }

  std::string_view text(const PickleValue& value) const {
    require(value.kind == Kind::kText);
    return value.text;
  }

  Shape integers(const PickleValue& tuple) const {
    require(tuple.kind == Kind::kTuple && tuple.items.size() <= kMaxNumpyAxes);
    Shape values;
    for (const PickleValue* item : tuple.items) {
      require(item->kind == Kind::kInt);
      values.push_back(item->integer);
    }
    return values;
  }

  // numpy.save wraps the dict in an array of one object.
  const PickleValue& dict_in(const PickleValue& root) const {
    require(calls(root, "_reconstruct"));
    const PickleValue& objects = field(root.state, 4);
    require(objects.kind == Kind::kList);
    if (objects.items.size() != 1) fail(fmt::format("it holds {} objects, not one dict", objects.items.size()));
    const PickleValue& dict = *objects.items[0];
    if (dict.kind == Kind::kDict || (calls(dict, "OrderedDict") && dict.arguments->items.empty())) return dict;
    fail(fmt::format("it holds an object of type {}, not a dict", dict.type_name()));
  }

  // dtype("f4", ...), with the state (version, byte order, ...).
  std::string type_code(const PickleValue& dtype) const {
    require(calls(dtype, "dtype"));
    const std::string_view order = text(field(dtype.state, 1));
    require(order.size() == 1);
    return fmt::format("{}{}", order, text(field(dtype.arguments, 0)));
  }

  std::string latin1(std::string_view utf8) const {
    std::string bytes;
    bytes.reserve(utf8.size());
    for (size_t i = 0; i < utf8.size(); ++i) {
      int point = static_cast<unsigned char>(utf8[i]);
      if (point >= 0x80) {
        ++i;
        require((point == 0xC2 || point == 0xC3) && i < utf8.size() && (utf8[i] & 0xC0) == 0x80);
        point = (point & 3) << 6 | (utf8[i] & 0x3F);
      }
      bytes += static_cast<char>(point);
    }
    return bytes;
  }

  std::string_view counted(std::string_view bytes) {
    bytes_left_ -= std::ssize(bytes);
    if (bytes_left_ < 0) {
      fail(fmt::format("names that share an array make it more than {} times the size of the file", kMaxGrowth),
           "give each name a copy of its own");
    }
    return bytes;
  }

  std::string bytes(const PickleValue& value) {
    if (value.kind == Kind::kBytes) return std::string(counted(value.text));
    if (calls(value, "bytes") && value.arguments->items.empty()) return "";
    // The values of an array of objects, which to_array refuses by its type.
    if (value.kind == Kind::kList) return "";
    require(calls(value, "encode") && text(field(value.arguments, 1)) == "latin1");
    return latin1(counted(text(field(value.arguments, 0))));
  }

  // _frombuffer(bytes, dtype, shape, order), and with the order "K" the axes to transpose by.
  NumpyLayout buffer_layout(const PickleValue* arguments) const {
    const std::string_view order = text(field(arguments, 3));
    require(order == "C" || order == "F" || order == "K");
    NumpyLayout layout = numpy_layout(type_code(field(arguments, 1)), integers(field(arguments, 2)), order == "F");
    if (order == "K") layout.axes = integers(field(arguments, 4));
    return layout;
  }

  // The state is (version, shape, dtype, is Fortran order, bytes).
  NumpyLayout state_layout(const PickleValue* state) const {
    const PickleValue& fortran_order = field(state, 3);
    require(fortran_order.kind == Kind::kBool);
    return numpy_layout(type_code(field(state, 2)), integers(field(state, 1)), fortran_order.integer != 0);
  }

  Array array(const PickleValue& value) {
    const auto convert = [&](const NumpyLayout& layout, const PickleValue& data) {
      return to_array(layout, bytes(data), file_, name_);
    };
    if (calls(value, "_reconstruct")) return convert(state_layout(value.state), field(value.state, 4));
    if (calls(value, "_frombuffer")) return convert(buffer_layout(value.arguments), field(value.arguments, 0));
    if (calls(value, "scalar"))
      return convert({.type = type_code(field(value.arguments, 0))}, field(value.arguments, 1));
    fail(fmt::format("it is of type {}, not a NumPy array", value.type_name()));
  }

  const std::string& file_;
  int64_t bytes_left_;
  std::string name_;
};

}  // namespace

std::map<std::string, Array> unpickle_arrays(std::string_view pickle, const std::string& file) {
  std::deque<PickleValue> values;
  return ArrayReader(file, std::ssize(pickle)).read(read_pickle(pickle, kGlobals, file, kRemedy, values));
}

}  // namespace tare
