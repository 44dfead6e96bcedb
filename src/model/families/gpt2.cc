// GPT-2: learned positions, LayerNorm, and linears that are stored transposed.
#include <cmath>

#include "model/config.h"
#include "model/family.h"

namespace tare::families::gpt2 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
  "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true})";

Model declare(const Field& config) {
  const int64_t width = dimension(config["hidden_size"].or_else(config["n_embd"]));
  const Norm norm = layer_norm(positive(config["layer_norm_epsilon"]));
  Attention attention{.heads = equal_heads(config["num_attention_heads"].or_else(config["n_head"]), width),
                      .input_bias = true,
                      .output_bias = true,
                      .input_modules = {"c_attn"},
                      .output_module = "c_proj",
                      .cache_modules = {"attn", "attn"},
                      .transposed = true,
                      .buffers = {"bias", "masked_bias"}};
  const Mlp mlp{.width = config["n_inner"].present() ? dimension(config["n_inner"]) : 4 * width,
                .activation = read_activation(config["activation_function"]),
                .gated = false,
                .bias = true,
                .input_modules = {"c_fc"},
                .output_module = "c_proj",
                .transposed = true};
  const auto layer = [&](int64_t index) {
    attention.scale = config["scale_attn_weights"].boolean_or(true) ? 1 / std::sqrt(attention.heads.size) : 1;
    if (config["scale_attn_by_inverse_layer_idx"].boolean_or(false)) attention.scale /= static_cast<double>(index + 1);
    return Layer{Branch{.norm = norm.named("ln_1"), .block = {"attn", attention}},
                 Branch{.norm = norm.named("ln_2"), .block = {"mlp", mlp}}};
  };
  return {.width = width,
          .vocabulary = dimension(config["vocab_size"]),
          .context = dimension(config["max_position_embeddings"].or_else(config["n_positions"])),
          .prefix = "transformer",
          .embedding = "wte",
          .position_embedding = "wpe",
          .layers_module = "h",
          .layers = make_layers(config["num_hidden_layers"].or_else(config["n_layer"]), layer),
          .final_norm = norm.named("ln_f"),
          .tied = config["tie_word_embeddings"].boolean_or(false)};
}

Family family() { return {.name = "gpt2", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::gpt2
