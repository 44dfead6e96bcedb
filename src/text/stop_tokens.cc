#include "text/stop_tokens.h"

#include "base/lists.h"
#include "io/gguf_files.h"
#include "io/model_files.h"
#include "text/gguf_tokenizer.h"

namespace tare {

Field read_generation_config(const Path& model_folder) {
  const Path path = file_in_model(model_folder, "generation_config.json");
  return path_exists(path) ? Field::read(path) : Field(JsonObject(), path);
}

std::vector<int32_t> stop_tokens(const Path& model, const Field& config, int64_t vocabulary) {
  std::vector<int32_t> tokens;
  const auto add = [&](int64_t id) {
    if (id >= 0 && id < vocabulary && !contains(tokens, id)) tokens.push_back(static_cast<int32_t>(id));
  };
  if (is_gguf(model)) {
    for (const int32_t id : gguf_stop_tokens(read_gguf(model).keys)) add(id);
    return tokens;
  }
  for (const Field& settings : {config, config["text_config"], read_generation_config(model)}) {
    const Field ids = settings["eos_token_id"];
    if (!ids.present()) continue;
    for (const Field& id : ids.json().is_array() ? ids.items() : std::vector{ids}) add(id.integer());
  }
  return tokens;
}

}  // namespace tare
