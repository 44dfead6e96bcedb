// Nemotron-NAS: Llama with each layer's blocks sized on their own, left out, or replaced by one linear.
#include <cmath>

#include "model/blocks/projection.h"
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::nemotron_nas {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "hidden_act": "silu",
  "max_position_embeddings": 2048, "rms_norm_eps": 1e-6})";

Block attention_block(const Field& settings, Attention attention) {
  if (settings["replace_with_linear"].boolean_or(false)) {
    return {"self_attn", Projection{Role::kAttention, "linear_attn"}};
  }
  for (const char* key : {"sparsify", "window_length", "num_sink_tokens"}) require_usual(settings[key], {});
  const Field group = settings["n_heads_in_group"];
  if (attention.heads.queries % dimension(group) != 0) group.fail_type("a divisor of num_attention_heads");
  attention.heads.keys = attention.heads.queries / dimension(group);
  return {"self_attn", attention};
}

// The default width is two thirds of ffn_mult times the stream's, rounded up to a multiple of 256.
int64_t mlp_width(const Field& settings, int64_t width) {
  if (settings["intermediate_size"].present()) return dimension(settings["intermediate_size"]);
  const double scaled = std::floor(2 * positive(settings["ffn_mult"]) * static_cast<double>(width) / 3);
  if (scaled < 1 || scaled > kMaxDimension) settings["ffn_mult"].fail_type("a ratio that gives a possible width");
  return 256 * static_cast<int64_t>(std::ceil(scaled / 256));
}

Block mlp_block(const Field& settings, const Field& config) {
  if (settings["replace_with_linear"].boolean_or(false)) return {"mlp", Projection{Role::kMlp, "linear_mlp"}};
  require_usual(settings["sparsify"], {});
  require_usual(settings["moe"], {});
  return {"mlp", Mlp{.width = mlp_width(settings, dimension(config["hidden_size"])),
                     .activation = read_activation(settings["hidden_act"].or_else(config["hidden_act"])),
                     .bias = config["mlp_bias"].boolean_or(false)}};
}

Model declare(const Field& config) {
  require_usual(config["position_embedding_type"], {"rope"});
  const Norm norm = rms_norm(config);
  const Attention attention = llama_attention(config);
  return llama_model(config, norm, [&](int64_t index) {
    const Field blocks = layer_entry(config["block_configs"], index);
    Layer layer;
    if (!blocks["attention"]["no_op"].boolean_or(false)) {
      layer.push_back({norm.named("input_layernorm"), attention_block(blocks["attention"], attention)});
    }
    if (!blocks["ffn"]["no_op"].boolean_or(false)) {
      layer.push_back({norm.named("post_attention_layernorm"), mlp_block(blocks["ffn"], config)});
    }
    return layer;
  });
}

Family family() { return {.name = "nemotron-nas", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::nemotron_nas
