#include "options.h"

#include <fmt/format.h>

#include <chrono>
#include <concepts>

#include "base/error.h"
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

  // False for None.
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

void fill(Arguments& from, CommonOptions& options) {
  from.read("threads", options.threads);
  from.read("max_memory", options.max_memory);
  from.read("compute", options.compute);
  from.read_any("seed", options.seed);
  options.progress = progress_sink(from.take("progress"));
}

void fill(Arguments& from, DecodingOptions& options) {
  from.read("temperature", options.temperature);
  from.read("top_p", options.top_p);
  from.read("attention_window", options.attention_window);
  from.read("kv_cache", options.kv_cache);
  from.read("speculate", options.speculate);
  from.read("draft", options.draft);
}

template <class Options>
void fill_output(Arguments& from, Options& options) {
  from.read("output", options.output);
  from.read("layout", options.layout);
  from.read("shard_size", options.shard_size);
  from.read_any("overwrite", options.overwrite);
}

void fill(Arguments& from, QuantizeOptions& options) {
  from.read("model", options.model);
  from.read("revision", options.revision);
  fill_output(from, options);
  from.read("algo", options.algo);
  from.read_any("formats", options.formats);
  from.read("bits", options.bits);
  from.read("recipe", options.recipe);
  from.read("kv_cache", options.kv_cache);
  from.read("target", options.target);
  from.read("gpu", options.gpu);
  from.read("method", options.method);
  from.read_any("transforms", options.transforms);
  from.read("group_size", options.group_size);
  from.read("scale_fmt", options.scale_fmt);
  from.read("scope", options.scope);
  from.read_any("exclude", options.exclude);
  from.read("calib", options.calib);
  from.read("calib_samples", options.calib_samples);
  from.read("calib_length", options.calib_length);
  from.read_any("dry_run", options.dry_run);
  fill(from, options.common);
}

void fill(Arguments& from, CompareOptions& options) {
  from.read("model", options.model);
  from.read("revision", options.revision);
  from.read("gpu", options.gpu);
  from.read_any("algo", options.algos);
  from.read("target", options.target);
  from.read("calib", options.calib);
  from.read_any("dry_run", options.dry_run);
  from.read("html", options.html);
  fill(from, options.common);
}

void fill(Arguments& from, InspectOptions& options) {
  from.read("path", options.path);
  from.read("gpu", options.gpu);
  from.read("revision", options.revision);
  fill(from, options.common);
}

void fill(Arguments& from, VerifyOptions& options) {
  from.read("checkpoint", options.checkpoint);
  from.read("revision", options.revision);
  from.read("against", options.against);
  from.read("target", options.target);
  from.read("gpu", options.gpu);
  fill(from, options.common);
}

void fill(Arguments& from, ConvertOptions& options) {
  from.read("checkpoint", options.checkpoint);
  from.read("revision", options.revision);
  fill_output(from, options);
  fill(from, options.common);
}

void fill(Arguments& from, EvaluateOptions& options) {
  from.read("model", options.model);
  from.read("revision", options.revision);
  from.read("task", options.task);
  from.read("target", options.target);
  from.read("gpu", options.gpu);
  from.read("data", options.data);
  from.read("against", options.against);
  from.read("samples", options.samples);
  from.read("length", options.length);
  from.read("max_loss", options.max_loss);
  from.read("protocol", options.protocol);
  from.read("shots", options.shots);
  from.read("batch_size", options.batch_size);
  from.read("answers", options.answers);
  from.read("html", options.html);
  from.read("references", options.references);
  from.read("reference_model", options.reference_model);
  from.read_any("reference_spec", options.reference_spec);
  from.read_any("record", options.record);
  fill(from, options.decoding);
  fill(from, options.common);
}

void fill(Arguments& from, GenerateOptions& options) {
  from.read("model", options.model);
  from.read("revision", options.revision);
  from.read("prompt", options.prompt);
  from.read("max_tokens", options.max_tokens);
  options.on_text = [callback = from.take("on_text")](std::string_view text) {
    const nb::gil_scoped_acquire gil;
    check_signals();
    if (!callback.is_none()) callback(to_python(text));
  };
  fill(from, options.decoding);
  fill(from, options.common);
}

void fill(Arguments& from, BuildOptions& options) {
  from.read("config", options.config);
  from.read("input", options.input);
  from.read("output_dir", options.output_dir);
  from.read("output_name", options.output_name);
  from.read_any("settings", options.settings);
  from.read("method", options.method);
  from.read_any("steps", options.steps);
  from.read("target_cosine", options.target_cosine);
  from.read_any("overwrite", options.overwrite);
  fill(from, options.common);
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
