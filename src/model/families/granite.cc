// Granite: Llama with factors on the embedding, the scores, each block's output and the logits.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::granite {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-6})";

Model declare(const Field& config) {
  // The stream is kept divided by the blocks' factor, so that they only add to it. Only a norm's epsilon sees that.
  const double factor = positive_or(config["residual_multiplier"], 1);
  Norm norm = rms_norm(config);
  norm.epsilon /= factor * factor;
  Attention attention = llama_attention(config);
  attention.scale = positive_or(config["attention_multiplier"], 1);
  Model model = uniform_llama_model(config, norm, attention, llama_mlp(config));
  model.embedding_scale = positive_or(config["embedding_multiplier"], 1) / factor;
  model.logit_scale = 1 / positive_or(config["logits_scaling"], 1);
  return model;
}

Family family() { return {.name = "granite", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::granite
