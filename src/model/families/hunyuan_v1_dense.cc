// Hunyuan: Llama with each head's queries and keys normalised after RoPE.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::hunyuan_v1_dense {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 290943, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-5})";

Model declare(const Field& config) {
  require_usual(config["use_cla"], {false});
  require_usual(config["use_mla"], {false});
  require_usual(config["use_qk_norm"], {true});
  const Norm norm = rms_norm(config);
  Attention attention = llama_attention(config);
  attention.query_norm = norm.named("query_layernorm");
  attention.key_norm = norm.named("key_layernorm");
  attention.norm_after_rope = true;
  return uniform_llama_model(config, norm, attention, llama_mlp(config));
}

Family family() { return {.name = "hunyuan_v1_dense", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::hunyuan_v1_dense
