// OPT: learned positions and LayerNorm, which the 350M model puts after each branch.
#include "model/config.h"
#include "model/family.h"

namespace tare::families::opt {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 50272, "hidden_size": 768, "num_hidden_layers": 12, "ffn_dim": 3072, "num_attention_heads": 12,
  "max_position_embeddings": 2048, "activation_function": "relu", "tie_word_embeddings": true})";

Model declare(const Field& config) {
  const int64_t width = dimension(config["hidden_size"]);
  const bool bias = config["enable_bias"].boolean_or(true);
  const bool norm_first = config["do_layer_norm_before"].boolean_or(true);
  Norm norm = layer_norm(1e-5);
  norm.gain = norm.bias = config["layer_norm_elementwise_affine"].boolean_or(true);
  const auto branch = [&](const std::string& norm_module, const Block& block) {
    return norm_first ? Branch{.norm = norm.named(norm_module), .block = block}
                      : Branch{.block = block, .sum_norm = norm.named(norm_module)};
  };
  const Attention attention{.heads = equal_heads(config["num_attention_heads"], width),
                            .input_bias = bias,
                            .output_bias = bias,
                            .output_module = "out_proj"};
  const Mlp mlp{.width = dimension(config["ffn_dim"]),
                .activation = read_activation(config["activation_function"]),
                .gated = false,
                .bias = bias,
                .input_modules = {"fc1"},
                .output_module = "fc2"};
  const auto layer = [&](int64_t /*index*/) {
    return Layer{branch("self_attn_layer_norm", {"self_attn", attention}), branch("final_layer_norm", {"", mlp})};
  };
  const bool final_norm = norm_first && !config["_remove_final_layer_norm"].boolean_or(false);
  return {.width = width,
          .vocabulary = dimension(config["vocab_size"]),
          .context = dimension(config["max_position_embeddings"]),
          .prefix = "model.decoder",
          .embedding_width = dimension(config["word_embed_proj_dim"].or_else(config["hidden_size"])),
          .position_embedding = "embed_positions",
          .position_offset = 2,
          .layers = make_layers(config["num_hidden_layers"], layer),
          .final_norm = final_norm ? norm.named("final_layer_norm") : Norm{},
          .tied = config["tie_word_embeddings"].boolean_or(false)};
}

Family family() { return {.name = "opt", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::opt
