#include "text/modelfile.h"

#include <fmt/format.h>

namespace tare {

std::string ollama_modelfile(const Path& /*model_folder*/, const Field& /*config*/, const std::string& gguf_file_name) {
  return fmt::format("FROM ./{}\n", gguf_file_name);
}

}  // namespace tare
