// MPT: ALiBi in place of positions. transformers ignores no_bias, qk_ln, alibi_bias_max, expansion_ratio and
// logit_scale, which are read here as the models' own code reads them.
#include <bit>
#include <cmath>

#include "model/config.h"
#include "model/family.h"

namespace tare::families::mpt {

constexpr std::string_view kDefaults = R"({
  "d_model": 2048, "n_heads": 16, "n_layers": 24, "expansion_ratio": 4, "max_seq_len": 2048, "vocab_size": 50368,
  "layer_norm_epsilon": 1e-5, "no_bias": true, "tie_word_embeddings": true})";

void refuse_variants(const Field& config) {
  const Field attention = config["attn_config"];
  require_usual(attention["alibi"], {true});
  require_usual(attention["attn_type"], {"multihead_attention"});
  for (const char* key : {"prefix_lm", "rope", "qk_gn"}) require_usual(attention[key], {false});
  require_usual(attention["sliding_window_size"], {-1});
  require_usual(config["norm_type"], {"low_precision_layernorm", "layernorm"});
  require_usual(config["ffn_config"]["ffn_type"], {"mptmlp"});
  require_usual(config["ffn_config"]["ffn_act_fn"]["name"], {"gelu"});
  require_usual(config["ffn_config"]["ffn_act_fn"]["approximate"], {"none"});
  for (const Field& field :
       {attention["attn_logit_softcapping"], config["final_logit_softcapping"], config["block_overrides"]}) {
    require_usual(field, {});
  }
}

// The slopes are a geometric series over the next power of two. With fewer heads than that, every second term comes
// first.
std::vector<float> alibi_slopes(int64_t heads, double largest_exponent) {
  const auto terms = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(heads)));
  std::vector<float> slopes(heads);
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t reordered = head < terms / 2 ? 2 * (head + 1) : (2 * head) - terms + 1;
    const auto term = static_cast<double>(terms == heads ? head + 1 : reordered);
    slopes[head] = static_cast<float>(std::exp2(-largest_exponent * term / static_cast<double>(terms)));
  }
  return slopes;
}

Attention read_attention(const Field& settings, const Heads& heads, const Norm& norm) {
  const bool normalized = settings["qk_ln"].boolean_or(false);
  return {.heads = heads,
          .scale = positive_or(settings["softmax_scale"], 0),
          .slopes = alibi_slopes(heads.queries, positive_or(settings["alibi_bias_max"], 8)),
          .clip = settings["clip_qkv"].number_or(0) != 0 ? positive(settings["clip_qkv"]) : 0,
          .input_bias = norm.bias,
          .output_bias = norm.bias,
          .query_norm = normalized ? norm.named("q_ln") : Norm(),
          .key_norm = normalized ? norm.named("k_ln") : Norm(),
          .norm_across_heads = true,
          .input_modules = {"Wqkv"},
          .output_module = "out_proj"};
}

int64_t mlp_width(const Field& config, int64_t width) {
  if (const Field given = config["ffn_config"]["ffn_hidden_size"]; given.present()) return dimension(given);
  const double scaled = positive(config["expansion_ratio"]) * static_cast<double>(width);
  if (scaled < 1 || scaled > kMaxDimension) config["expansion_ratio"].fail_type("a ratio that gives a possible width");
  return static_cast<int64_t>(scaled);
}

double logit_scale(const Field& scale, int64_t width) {
  if (!scale.json().is_string()) return positive_or(scale, 1);
  require_usual(scale, {"inv_sqrt_d_model"});
  return 1 / std::sqrt(width);
}

Model declare(const Field& config) {
  refuse_variants(config);
  const int64_t width = dimension(config["hidden_size"].or_else(config["d_model"]));
  const Heads heads = equal_heads(config["num_attention_heads"].or_else(config["n_heads"]), width);
  Norm norm = layer_norm(positive(config["norm_eps"].or_else(config["layer_norm_epsilon"])));
  norm.bias = !config["no_bias"].boolean();
  const Mlp mlp{.width = mlp_width(config, width),
                .activation = Activation::kGelu,
                .gated = false,
                .bias = norm.bias,
                .input_modules = {"up_proj"}};
  const Layer layer{
      Branch{.norm = norm.named("norm_1"), .block = {"attn", read_attention(config["attn_config"], heads, norm)}},
      Branch{.norm = norm.named("norm_2"), .block = {"ffn", mlp}}};
  return {.width = width,
          .vocabulary = dimension(config["vocab_size"]),
          .context = config["max_seq_len"].count(),
          .prefix = "transformer",
          .embedding = "wte",
          .layers_module = "blocks",
          .layers = make_layers(config["num_hidden_layers"].or_else(config["n_layers"]),
                                [&](int64_t /*index*/) { return Layer(layer); }),
          .final_norm = norm.named("norm_f"),
          .tied = config["tie_word_embeddings"].boolean_or(false),
          .logit_scale = logit_scale(config["logit_scale"], width)};
}

Family family() { return {.name = "mpt", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::mpt
