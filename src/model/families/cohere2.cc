// Command R7B and Command A: attention and the MLP read one norm, and only sliding layers have RoPE.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::cohere2 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 256000, "hidden_size": 8192, "intermediate_size": 22528, "num_hidden_layers": 40,
  "num_attention_heads": 64, "hidden_act": "silu", "max_position_embeddings": 8192, "layer_norm_eps": 1e-5,
  "logit_scale": 0.0625, "sliding_window": 4096, "tie_word_embeddings": true})";

Model declare(const Field& config) {
  require_usual(config["use_qk_norm"], {false});
  const Norm norm{.epsilon = positive(config["layer_norm_eps"]), .centred = true};
  Attention local = llama_attention(config);
  Attention global = local;
  global.rope = {};
  local.rope = local.rope.with_adjacent_pairs();
  local.window = config["sliding_window"].count_or(0);
  const int64_t period = config["sliding_window_pattern"].count_or(4);
  Model model = llama_model(config, norm, [&](int64_t index) {
    const bool sliding = local.window != 0 && is_sliding(config, index, (index + 1) % period != 0);
    return Layer{Branch{.norm = norm.named("input_layernorm"),
                        .block = {"self_attn", sliding ? local : global},
                        .input = BranchInput::kLent},
                 Branch{.block = {"mlp", llama_mlp(config)}, .input = BranchInput::kBorrowed}};
  });
  model.side_width = model.width;
  model.logit_scale = positive(config["logit_scale"]);
  return model;
}

Family family() { return {.name = "cohere2", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::cohere2
