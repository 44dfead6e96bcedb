// Gemma 1, which is PaliGemma's decoder: Llama with Gemma's norms and a scaled embedding.
#include <cmath>

#include "model/families/common/gemma.h"
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::gemma {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576, "num_hidden_layers": 28,
  "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256, "hidden_act": "gelu_pytorch_tanh",
  "max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "tie_word_embeddings": true})";

Model declare(const Field& config) {
  require_usual(config["use_bidirectional_attention"], {false});
  Mlp mlp = llama_mlp(config);
  // The published configs say gelu, and mean its tanh form.
  if (mlp.activation == Activation::kGelu) mlp.activation = Activation::kGeluTanh;
  Model model = uniform_llama_model(config, gemma_norm(config), llama_attention(config), mlp);
  model.embedding_scale = std::sqrt(model.width);
  return model;
}

Family family() { return {.name = "gemma", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::gemma
