// Llama 4's decoder: chunked attention with RoPE between global layers without it, and stacked experts.
#include <cmath>

#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::llama4_text {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 202048, "hidden_size": 5120, "intermediate_size": 8192, "intermediate_size_mlp": 16384,
  "num_hidden_layers": 48, "num_attention_heads": 40, "num_key_value_heads": 8, "head_dim": 128, "hidden_act": "silu",
  "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 500000, "num_experts_per_tok": 1,
  "num_local_experts": 16, "use_qk_norm": true, "attention_chunk_size": 8192, "attn_temperature_tuning": true,
  "floor_scale": 8192, "attn_scale": 0.1})";

// Early configs have numbers where later ones have true and false.
bool is_on(const Field& field) { return field.json().is_boolean() ? field.boolean() : field.integer_or(0) != 0; }

Attention attention_of_layer(const Field& config, Attention attention, int64_t index) {
  const Field list = config["no_rope_layers"];  // Despite its name, 1 marks a layer that has RoPE.
  const bool rotary = list.present() && !list.items().empty()
                          ? is_on(layer_entry(list, index))
                          : (index + 1) % config["no_rope_layer_interval"].count_or(4) != 0;
  if (is_sliding(config, index, rotary, "chunked_attention")) {
    attention.chunk = config["attention_chunk_size"].count_or(0);
  }
  attention.rope = rotary ? attention.rope.with_adjacent_pairs() : Rope();
  if (rotary && config["use_qk_norm"].boolean_or(false)) {
    attention.query_norm =
        attention.key_norm = {.module = "qk_norm", .epsilon = rms_norm(config).epsilon, .gain = false};
    attention.norm_after_rope = true;
  }
  if (!rotary && is_on(config["attn_temperature_tuning"])) {
    attention.query_gain = [step = positive(config["floor_scale"]),
                            gain = config["attn_scale"].number()](int64_t position) {
      return static_cast<float>(1 + (gain * std::log1p(std::floor(static_cast<double>(position + 1) / step))));
    };
  }
  return attention;
}

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  const Attention attention = llama_attention(config);
  Experts experts = read_experts(config, config["num_local_experts"], config["intermediate_size"]);
  experts.routing.scoring = Scoring::kSigmoid;
  experts.weighs_input = experts.stacked = true;
  experts.router_module = "router";
  experts.shared = experts.expert;
  experts.shared_module = "shared_expert";
  const Mlp mlp{.width = dimension(config["intermediate_size_mlp"]), .activation = experts.expert.activation};
  return llama_model(config, norm, [&](int64_t index) {
    const bool sparse = config["moe_layers"].present()
                            ? lists_layer(config["moe_layers"], index)
                            : (index + 1) % config["interleave_moe_layer_step"].count_or(1) == 0;
    return llama_layer(norm, {"self_attn", attention_of_layer(config, attention, index)},
                       sparse ? Block("feed_forward", experts) : Block("feed_forward", mlp));
  });
}

Family family() { return {.name = "llama4_text", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::llama4_text
