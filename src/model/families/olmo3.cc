// OLMo 3: OLMo 2 with a sliding window in three layers of four, whose RoPE is not scaled.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::olmo3 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-5,
  "sliding_window": 4096, "rope_theta": 500000})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention global = with_qk_norms(llama_attention(config), norm);
  global.norm_across_heads = true;
  Attention local = global;
  local.window = config["sliding_window"].count_or(0);
  local.rope = rope_from(config, local.heads.size, config["rope_parameters"]["sliding_attention"],
                         config["rope_parameters"]["rope_theta"].or_else(config["rope_theta"]));
  return llama_model(config, norm, [&](int64_t index) {
    return post_norm_layer(norm, is_sliding(config, index, (index + 1) % 4 != 0) ? local : global, llama_mlp(config));
  });
}

Family family() { return {.name = "olmo3", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::olmo3
