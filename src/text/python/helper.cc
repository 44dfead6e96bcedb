#include "text/python/helper.h"

#include <fmt/format.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "base/environment.h"
#include "base/error.h"

namespace tare {
namespace {

// NOLINTBEGIN(clang-diagnostic-c23-extensions): both compilers take #embed in C++ too.
constexpr unsigned char kServeSource[] = {
#embed "serve.py"
};
// NOLINTEND(clang-diagnostic-c23-extensions)

// It takes the working folder off the path before any import, since that may be a model's folder with code in it.
constexpr const char* kBootstrap =
    "import sys; sys.path = [folder for folder in sys.path if folder]; import json; "
    "exec(json.loads(sys.stdin.buffer.readline()))";

std::string& given_python() {
  static std::string program;
  return program;
}

std::vector<std::string> python_command() {
  const std::string named = environment_variable({"TARE_PYTHON"});
  const std::string given = named.empty() ? given_python() : named;
  // Settings such as PYTHONHOME are meant for the user's own Python, so -I keeps them from tare's.
  if (given.empty()) return {TARE_OWN_PYTHON, "-IB", "-Wignore", "-c", kBootstrap};
  return {given, "-B", "-Wignore", "-c", kBootstrap};
}

std::string as_text(std::span<const unsigned char> source) { return {source.begin(), source.end()}; }

}  // namespace

void use_python(std::string program) { given_python() = std::move(program); }

PythonHelper::PythonHelper(std::initializer_list<Module> modules, std::string_view package) {
  const std::vector<std::string> command = python_command();
  JsonObject sources;
  for (const Module& module : modules) sources.emplace_back(module.name, as_text(module.source));
  try {
    child_.emplace(command);
    child_->send_line(dump_json(as_text(kServeSource)));
    child_->send_line(dump_json(sources));
    if (receive()) return;
  } catch (const std::system_error& error) {
    last_words_ = error.code().message();
  }
  throw Error({.fault = Fault::kMachine,
               .file = command[0],
               .cause = fmt::format("tare cannot run {} in this Python: {}", package, printable(last_words_)),
               .remedy = fmt::format("install {} for it, or set TARE_PYTHON to a Python that has that", package)});
}

std::optional<Json> PythonHelper::receive() {
  while (std::optional<std::string> line = child_ ? child_->receive_line() : std::nullopt) {
    if (line->starts_with('{')) return parse_json(*line, JsonSyntax::kStrict, "the reply of tare's Python helper");
    last_words_ = *std::move(line);
  }
  return std::nullopt;
}

Json PythonHelper::call(std::string_view function, JsonObject arguments) {
  expect(child_.has_value());
  arguments.emplace_back("call", function);
  child_->send_line(dump_json(std::move(arguments)));
  if (std::optional<Json> reply = receive()) return *std::move(reply);
  const int signal = child_->ending_signal();
  return JsonObject{{"error", signal == SIGPROF ? "it takes more time than the limit"
                                                : fmt::format("Python ended with signal {} {}", signal, last_words_)}};
}

}  // namespace tare
