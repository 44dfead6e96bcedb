// The extension module tare._native. The package's own functions give it their arguments as one dict.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <unistd.h>

#include <set>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"
#include "options.h"
#include "tare/tare.h"
#include "tare/tensor.h"
#include "tare/version.h"
#include "text/python/helper.h"

namespace tare::python {
namespace {

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release release;
  return work();
}

// OpenBLAS keeps locks of OpenMP's, which a fork destroys, and would crash.
void refuse_forked_child() {
  static const pid_t kFirstUser = ::getpid();
  if (::getpid() == kFirstUser) return;
  throw Error({.cause = "this process was forked from one that had run a job",
               .remedy = "start processes with multiprocessing's \"spawn\" method, or use threads"});
}

template <class Options, Report (*job)(const Options&)>
nb::tuple run(const nb::dict& arguments) {
  refuse_forked_child();
  auto options = options_from<Options>(arguments);
  std::set<std::string> said;
  options.common.on_warning = [&](std::string_view warning) {
    constexpr int kUsersFrame = 2;  // The first is the package's function.
    const nb::gil_scoped_acquire gil;
    if (!said.emplace(warning).second) return;
    nb::module_::import_("warnings").attr("warn")(to_python(printable(warning, 2000)), nb::none(), kUsersFrame);
  };
  const Report report = without_gil([&] { return job(options); });
  for (const std::string& warning : report.warnings) options.common.on_warning(warning);
  nb::list warnings;
  for (const std::string& warning : report.warnings) warnings.append(to_python(printable(warning, 2000)));
  return nb::make_tuple(to_python(report.json), to_python(report.summary), warnings, report.passed);
}

template <class Value>
nb::object to_array(std::vector<Value> values, size_t cols) {
  auto* owned = new std::vector<Value>(std::move(values));
  const nb::capsule owner(owned, [](void* memory) noexcept { delete static_cast<std::vector<Value>*>(memory); });
  return nb::ndarray<nb::numpy, Value>(owned->data(), {owned->size() / cols, cols}, owner).cast();
}

nb::dict run_on_tensor(const nb::ndarray<const float, nb::ndim<2>, nb::c_contig, nb::device::cpu>& weights,
                       const nb::dict& arguments) {
  const auto options = options_from<TensorOptions>(arguments);
  const auto cols = static_cast<int64_t>(weights.shape(1));
  TensorResult result = without_gil([&] { return quantize_tensor({weights.data(), weights.size()}, cols, options); });
  nb::dict fields;
  fields["element"] = to_python(result.element);
  fields["codes"] = to_array(std::move(result.codes), cols);
  fields["values"] = to_array(std::move(result.values), cols);
  fields["block"] = nb::make_tuple(result.block_rows, result.block_cols);
  fields["scales"] = to_array(std::move(result.scales), divide_up(cols, result.block_cols));
  fields["tensor_scale"] = result.tensor_scale;
  return fields;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const Problem& problem = error.problem();
    const nb::object type =
        nb::module_::import_("tare._errors").attr(problem.fault == Fault::kInput ? "InputError" : "MachineError");
    const nb::object value =
        type(to_python(problem.cause), to_python(problem.remedy), to_python(problem.file), to_python(problem.place));
    PyErr_SetObject(type.ptr(), value.ptr());
  }
}

void define(nb::module_& native) {
  nb::register_exception_translator(translate);
  native.attr("version") = to_python(version());
  native.def("quantize", run<QuantizeOptions, quantize>);
  native.def("compare", run<CompareOptions, compare>);
  native.def("inspect", run<InspectOptions, inspect>);
  native.def("verify", run<VerifyOptions, verify>);
  native.def("convert", run<ConvertOptions, convert>);
  native.def("evaluate", run<EvaluateOptions, evaluate>);
  native.def("generate", run<GenerateOptions, generate>);
  native.def("build", run<BuildOptions, build>);
  native.def("quantize_tensor", run_on_tensor);
  native.def("use_python", [](const nb::bytes& program) { use_python({program.c_str(), program.size()}); });
}

}  // namespace
}  // namespace tare::python

NB_MODULE(_native, native) {
  tare::python::define(native);
}  // NOLINT(performance-unnecessary-value-param): nanobind's.
