#include "text/chat_format.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/sizes.h"
#include "io/field.h"
#include "io/model_files.h"

namespace tare {
namespace {

struct ChatFormat {
  std::string_view mark;
  std::string_view opening;
};

// The first row whose mark is in the template counts.
constexpr auto kChatFormats = std::to_array<ChatFormat>({
    {"<|im_sep|>", "<|im_start|>user<|im_sep|>"},                             // Phi-4
    {"<|im_middle|>", "<|im_user|>user<|im_middle|>"},                        // Kimi
    {"<|im_start|>", "<|im_start|>user\n"},                                   // ChatML, as in Qwen and SmolLM
    {"<|start_header_id|>", "<|start_header_id|>user<|end_header_id|>\n\n"},  // Llama 3
    {"<|header_start|>", "<|header_start|>user<|header_end|>\n\n"},           // Llama 4
    {"<start_of_turn>", "<start_of_turn>user\n"},                             // Gemma 1 to 3
    {"<|turn>", "<|turn>user\n"},                                             // Gemma 4
    {"<｜User｜>", "<｜User｜>"},                                             // DeepSeek
    {"<|message|>", "<|start|>user<|message|>"},                              // GPT-OSS
    {"<|start_of_role|>", "<|start_of_role|>user<|end_of_role|>"},            // Granite
    {"[gMASK]", "[gMASK]<sop><|user|>\n"},                                    // GLM
    {"<|user|>", "<|user|>\n"},                                               // Phi-3
    {"[INST]", "[INST]"},                                                     // Mistral and Llama 2
});

// Several named templates are searched as one text.
std::string template_text(const Path& folder) {
  if (const Path file = file_in_model(folder, "chat_template.jinja"); is_file(file)) return read_start(file, kMiB);
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    const Path file = file_in_model(folder, name);
    if (!is_file(file)) continue;
    const Field settings = Field::read(file);
    if (settings["chat_template"].present()) return dump_json(settings["chat_template"].json());
  }
  return "";
}

}  // namespace

std::string_view user_turn_opening(const Path& model_folder) {
  const std::string text = template_text(model_folder);
  const auto* format = std::ranges::find_if(
      kChatFormats, [&](const ChatFormat& row) { return text.find(row.mark) != std::string::npos; });
  return format != kChatFormats.end() ? format->opening : "";
}

}  // namespace tare
