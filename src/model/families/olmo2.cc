// OLMo 2: norms after the blocks and none before, and queries and keys that are normalised across the heads.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::olmo2 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-5})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention attention = with_qk_norms(llama_attention(config), norm);
  attention.norm_across_heads = true;
  return llama_model(config, norm,
                     [&](int64_t /*index*/) { return post_norm_layer(norm, attention, llama_mlp(config)); });
}

Family family() { return {.name = "olmo2", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::olmo2
