// Phi-4-multimodal as published: Phi-3 beside image and audio towers, with a LoRA for each that text does not use.
#include "model/family.h"

namespace tare::families::phi4mm {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 200064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 8, "hidden_act": "silu", "max_position_embeddings": 131072,
  "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5})";

Model declare(const Field& config) {
  Model model = phi3::family().declare(config);
  model.towers = {"model.embed_tokens_extend.image_embed", "model.embed_tokens_extend.audio_embed"};
  model.adapters = {"lora_A", "lora_B"};
  model.renames = {{".base_layer.", "."}};
  return model;
}

Family family() { return {.name = "phi4mm", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::phi4mm
