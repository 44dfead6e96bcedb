// What a model's own Python code needs beside it. The code is only read, never run.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tare {

struct PythonNeeds {
  // Names are dotted, with a relative import's leading dots. `from a import b` gives both a and a.b, since b may be a
  // module.
  std::vector<std::string> modules;
  // Strings that may name a file or a folder of the model, such as those in VOCAB_FILES_NAMES.
  std::vector<std::string> paths;
};

PythonNeeds scan_python(std::string_view source);

}  // namespace tare
