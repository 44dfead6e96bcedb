// Mixtral: Mistral with experts in place of its MLP.
#include "model/family.h"
#include "model/llama_parts.h"

namespace tare::family {
namespace {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 8, "hidden_act": "silu", "max_position_embeddings": 131072,
  "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts_per_tok": 2, "num_local_experts": 8})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention attention = llama_attention(config);
  attention.window = config["sliding_window"].count_or(0);
  Experts experts =
      read_experts(config, config["num_experts"].or_else(config["num_local_experts"]), config["intermediate_size"]);
  experts.routing.renormalize = true;
  experts.expert.input_modules = {"w1", "w3"};
  experts.expert.output_module = "w2";
  Model model = llama_model(config, norm, [&](int64_t /*index*/) {
    return llama_layer(norm, {"self_attn", attention}, {"block_sparse_moe", experts});
  });
  model.renames = {{".mlp.", ".block_sparse_moe."}};
  return model;
}

}  // namespace

Family mixtral() { return {.name = "mixtral", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::family
