// LFM2 and 2.5.
#include "model/families/common/lfm2.h"
#include "model/family.h"

namespace tare::families::lfm2 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 32, "norm_eps": 1e-5,
  "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 128000, "rope_theta": 1e6,
  "conv_L_cache": 3, "block_multiple_of": 256, "block_ffn_dim_multiplier": 1})";

// The config may give the width that an MLP without a gate would have.
int64_t inner_width(const Field& config) {
  const Field given = config["block_ff_dim"].or_else(config["intermediate_size"]);
  if (!config["block_auto_adjust_ff_dim"].boolean_or(true)) return dimension(given);
  const int64_t gated = std::max<int64_t>(2 * dimension(given) / 3, 1);
  const Field factor = config["block_ffn_dim_multiplier"];
  if (!factor.present()) return gated;
  const double scaled = positive(factor) * static_cast<double>(gated);
  if (scaled < 1 || scaled > kMaxDimension) factor.fail_type("a factor that gives a possible width");
  return round_up(static_cast<int64_t>(scaled), dimension(config["block_multiple_of"]));
}

Model declare(const Field& config) {
  const Mlp mlp = lfm2_mlp(inner_width(config));
  return lfm2_model(config, [&](int64_t /*index*/) { return Block("feed_forward", mlp); });
}

Family family() { return {.name = "lfm2", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::lfm2
