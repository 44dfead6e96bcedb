// Writes the Modelfile with which Ollama imports a GGUF file.
#pragma once

#include <string>
#include <vector>

#include "io/field.h"

namespace tare {

// The Modelfile belongs beside the GGUF file. It has the source's sampling defaults and its chat template.
std::string ollama_modelfile(const Path& model_folder, const Field& config, const std::string& gguf_file_name,
                             std::vector<std::string>& warnings);

}  // namespace tare
