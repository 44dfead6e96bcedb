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

}  // namespace

bool is_known_family(const Field& config) {
  // An embedding model such as EmbeddingGemma has a known decoder's weights, but is no decoder.
  const auto* is_encoder = config["use_bidirectional_attention"].json().get_ptr<const bool*>();
  if (is_encoder != nullptr && *is_encoder) return false;
  const Field text_type = config["text_config"]["model_type"];
  return is_known_type(config["model_type"]) && (!text_type.present() || is_known_type(text_type));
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
  if (family == nullptr) {
    type.fail(fmt::format("\"{}\" is an architecture that tare does not know", type.string()),
              "to have it run, use a model of one of these: " + names_of(all_families()));
  }
  return *family;
}

Model declare_model(const Field& config) {
  const Family& family = require_known_family(config);
  return family.declare(config.with_defaults(parse_json(family.defaults, JsonSyntax::kStrict, "defaults")));
}

}  // namespace tare
