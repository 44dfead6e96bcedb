#include "model/family.h"

#include <fmt/format.h>

#include "base/named.h"

namespace tare {
namespace {

const std::vector<Family>& all_families() {
  static const std::vector<Family> kAll{
#define TARE_FAMILY(name) families::name::family(),
#include "families.inc"
#undef TARE_FAMILY
  };
  return kAll;
}

bool is_known_type(const Field& model_type) { return find_named(all_families(), model_type.string()) != nullptr; }

// A wrapper with code of its own may change its decoder.
bool wraps_known_decoder(const Field& config) {
  const Json* text = find_member(config.json(), "text_config");
  const Json* type = text != nullptr ? find_member(*text, "model_type") : nullptr;
  return type != nullptr && type->is_string() && is_known_type(config["text_config"]["model_type"]) &&
         !config["auto_map"].present() && (config["vision_config"].present() || config["audio_config"].present());
}

Model declare_in_wrapper(const Field& config) {
  Field text = config["text_config"];
  // PaliGemma sets this for the picture and the prompt. Its answers are causal, and so is text without a picture.
  if (config["model_type"].string() == "paligemma") {
    Json causal = text.json();
    causal.erase("use_bidirectional_attention");
    text = Field(std::move(causal), config.file());
  }
  Model model = declare_model(text).wrapped({});
  model.is_in_any_wrapper = model.tied_if_headless = true;
  model.tied = model.tied && config["tie_word_embeddings"].boolean_or(true);
  return model;
}

}  // namespace

bool is_known_family(const Field& config) {
  // An embedding model such as EmbeddingGemma has a known decoder's weights, but is no decoder.
  const auto* is_encoder = config["use_bidirectional_attention"].json().get_ptr<const bool*>();
  if (is_encoder != nullptr && *is_encoder) return false;
  const Field type = config["model_type"];
  // Both DeepSeek and transformers state this key, without which the layers are not those of the family.
  if (type.string() == "deepseek_v4" && !config["hc_mult"].present()) return false;
  if (!is_known_type(type)) return wraps_known_decoder(config);
  const Field text_type = config["text_config"]["model_type"];
  return !text_type.present() || is_known_type(text_type) || text_type.string() == type.string() + "_text";
}

Model declare_text_model(const Field& config, std::string_view usual_type) {
  Json defaults = JsonObject{{"model_type", usual_type}};
  const Field tied = config["tie_word_embeddings"];
  if (tied.present()) defaults["tie_word_embeddings"] = tied.boolean();
  return declare_model(config["text_config"].with_defaults(defaults));
}

const Family& require_known_family(const Field& config) {
  const Field type = config["model_type"];
  const Family* family = find_named(all_families(), type.string());
  static constexpr Family kAnyWrapper{.defaults = "{}", .declare = declare_in_wrapper};
  if (family == nullptr && wraps_known_decoder(config)) return kAnyWrapper;
  if (family == nullptr) {
    type.fail(fmt::format("\"{}\" is an architecture that tare does not know", type.string()),
              "to have it run, use a model of one of these: " + names_of(all_families()));
  }
  return *family;
}

Model declare_model(const Field& config) { return declare_as(require_known_family(config), config); }

Model declare_as(const Family& family, const Field& config) {
  return family.declare(config.with_defaults(parse_json(family.defaults, JsonSyntax::kStrict, "defaults")));
}

}  // namespace tare
