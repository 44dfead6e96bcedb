// Jinja and Apache Arrow run in a Python child process. They are then loaded only when used, and a stranger's template
// or a damaged table cannot take tare down.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/child_process.h"
#include "io/json.h"

namespace tare {

// Names the Python to run in place of the one that tare was built with. TARE_PYTHON overrides both.
void use_python(std::string program);

class PythonHelper {
 public:
  struct Module {
    std::string_view name;
    std::span<const unsigned char> source;
  };

  // `package` is what the modules need installed.
  PythonHelper(std::initializer_list<Module> modules, std::string_view package);

  // Calls a function of the last module. If that raises or ends the process, the reply has only `error`.
  Json call(std::string_view function, JsonObject arguments);

 private:
  std::optional<Json> receive();

  std::optional<ChildProcess> child_;
  std::string last_words_;  // This is the last line that was no reply, such as the end of a traceback.
};

}  // namespace tare
