#include "options.h"

#include <fmt/format.h>

#include <chrono>
#include <concepts>

#include "base/error.h"
#include "base/strings.h"
#include "jobs/options/table.h"
#include "tare/tare.h"
#include "tare/tensor.h"

namespace tare::python {
namespace {

using Clock = std::chrono::steady_clock;

// Python's handlers, and with them KeyboardInterrupt, run only when they are asked to.
void check_signals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

ProgressSink progress_sink(nb::handle callback) {
  return [callback, task = std::string(), last = Clock::time_point()](const ProgressUpdate& update) mutable {
    constexpr std::chrono::milliseconds kInterval{50};  // Taking the GIL from a busy thread costs 5 ms.
    if (update.task == task && update.fraction < 1 && Clock::now() - last < kInterval) return;
    const nb::gil_scoped_acquire gil;
    check_signals();
    if (!callback.is_none()) callback(to_python(update.task), update.fraction, update.seconds_left);
    task = update.task;
    last = Clock::now();
  };
}

class Arguments {
 public:
  explicit Arguments(const nb::dict& values) : values_(values) {}

  nb::handle take(const char* name) {
    ++taken_;
    return nb::object(values_[name]);
  }
  bool all_taken() const { return taken_ == values_.size(); }

  // In the C++ API an empty value means the default, which here is None. So such a value is more likely a slip.
  template <class Value>
  void read(const char* name, Value& field) {
    if (!read_any(name, field) || field != Value()) return;
    throw Error({.place = name, .cause = "it is zero or empty", .remedy = "give another value, or leave it out"});
  }

  // Returns false for None.
  template <class Value>
  bool read_any(const char* name, Value& field) {
    const nb::handle value = take(name);
    if (!value.is_none()) convert(name, value, field);
    return !value.is_none();
  }

 private:
  [[noreturn]] static void refuse(const char* name, nb::handle value, std::string_view wanted) {
    const std::string shown = printable(nb::repr(value).c_str(), 80);
    throw nb::type_error(fmt::format("{} must be {}, not {}", name, wanted, shown).c_str());
  }

  static void convert(const char* name, nb::handle value, bool& field) {
    if (!nb::try_cast(value, field)) refuse(name, value, "True or False");
  }

  template <std::integral Number>
  static void convert(const char* name, nb::handle value, Number& field) {
    if (PyIndex_Check(value.ptr()) != 0 && !PyBool_Check(value.ptr()) && nb::try_cast(value, field)) return;
    refuse(name, value,
           fmt::format("a whole number that fits in {}int{}", std::is_signed_v<Number> ? "" : "u", 8 * sizeof(Number)));
  }

  static void convert(const char* name, nb::handle value, double& field) {
    if (!nb::try_cast(value, field)) refuse(name, value, "a number");
  }

  static void convert(const char* name, nb::handle value, std::string& field) {
    if (!nb::isinstance<nb::str>(value) && !nb::hasattr(value, "__fspath__")) refuse(name, value, "a string");
    const nb::object text = nb::module_::import_("os").attr("fsdecode")(value);
    const nb::bytes bytes(text.attr("encode")("utf-8", "surrogateescape"));
    field.assign(bytes.c_str(), bytes.size());
    if (field.find('\0') == std::string::npos) return;
    throw Error({.place = name, .cause = "it holds a NUL character", .remedy = "take that out"});
  }

  // A lone string is one item, not a list of letters.
  static void convert(const char* name, nb::handle value, std::vector<std::string>& field) {
    if (nb::isinstance<nb::str>(value)) return convert(name, value, field.emplace_back());
    if (!nb::hasattr(value, "__iter__")) refuse(name, value, "a list of strings");
    for (const nb::handle item : value) convert(name, item, field.emplace_back());
  }

  template <class Value>
  static void convert(const char* name, nb::handle value, std::optional<Value>& field) {
    convert(name, value, field.emplace());
  }

  const nb::dict& values_;
  size_t taken_ = 0;
};

template <class Options>
void fill(Arguments& from, Options& options) {
  for (const Option& option : option_table(options)) {
    const auto read = [&]<class Value>(Value* value) {
      const bool may_be_empty =
          option.least == 0 || std::is_same_v<Value, bool> || std::is_same_v<Value, Option::Strings>;
      if (may_be_empty) {
        from.read_any(option.keyword().c_str(), *value);
      } else {
        from.read(option.keyword().c_str(), *value);
      }
    };
    std::visit(read, option.target);
    if (option.syntax != Option::Syntax::kCommaList) continue;
    Option::Strings& items = *std::get<Option::Strings*>(option.target);
    for (const std::string& list : std::exchange(items, {})) append(items, mapped<std::string>(split(list, ',')));
  }
  options.common.progress = progress_sink(from.take("progress"));
  if constexpr (std::is_same_v<Options, GenerateOptions>) {
    options.on_text = [callback = from.take("on_text")](std::string_view text) {
      const nb::gil_scoped_acquire gil;
      check_signals();
      if (!callback.is_none()) callback(to_python(text));
    };
    if (const nb::handle turns = from.take("turns"); !turns.is_none()) {
      options.next_turn = [turns]() -> std::optional<std::string> {
        const nb::gil_scoped_acquire gil;
        const nb::dict next;
        next["prompt"] = turns();
        std::string text;
        return Arguments(next).read_any("prompt", text) ? std::optional(text) : std::nullopt;
      };
    }
  }
}

void fill(Arguments& from, TensorOptions& options) {
  from.read("algo", options.algo);
  from.read("method", options.method);
  from.read("group_size", options.group_size);
  from.read("threads", options.threads);
}

}  // namespace

nb::str to_python(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

template <class Options>
Options options_from(const nb::dict& arguments) {
  Arguments from(arguments);
  Options options;
  fill(from, options);
  expect(from.all_taken());
  return options;
}

template QuantizeOptions options_from(const nb::dict&);
template CompareOptions options_from(const nb::dict&);
template InspectOptions options_from(const nb::dict&);
template VerifyOptions options_from(const nb::dict&);
template ConvertOptions options_from(const nb::dict&);
template EvaluateOptions options_from(const nb::dict&);
template GenerateOptions options_from(const nb::dict&);
template BuildOptions options_from(const nb::dict&);
template TensorOptions options_from(const nb::dict&);

}  // namespace tare::python
