// Granite 4: Mamba2 or attention, and then a shared MLP beside any experts.
#include "model/families/common/granite.h"
#include "model/families/common/llama.h"
#include "model/families/common/mamba.h"
#include "model/family.h"

namespace tare::families::granitemoehybrid {

Block read_mixer(const Field& config, int64_t layer) {
  const Field kinds = config["layer_types"].or_else(config["layers_block_type"]);
  const std::string kind = kinds.present() ? layer_entry(kinds, layer).string() : "mamba";
  if (kind == "attention" || kind == "full_attention") {
    Attention attention = granite_attention(config);
    if (config["position_embedding_type"].string_or("") != "rope") attention.rope = {};
    return {"self_attn", attention};
  }
  if (kind != "mamba" && kind != "linear_attention") layer_entry(kinds, layer).fail_type("mamba or attention");
  Mamba mamba = read_mamba_keys(config, Field(Json(), config.file()));
  mamba.norm = rms_norm(config).named("norm");
  mamba.norm_across_groups = true;
  return {"mamba", mamba};
}

Model declare(const Field& config) {
  const Field shared_width =
      config.with_defaults(JsonObject{{"shared_intermediate_size", 1024}})["shared_intermediate_size"];
  return granite_model(
      config, [&](int64_t layer) { return read_mixer(config, layer); }, granite_mixture(config, shared_width));
}

Family family() { return {.name = "granitemoehybrid", .defaults = kGraniteDefaults, .declare = declare}; }

}  // namespace tare::families::granitemoehybrid
