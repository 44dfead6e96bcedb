#include "model/family.h"

#include <fmt/format.h>

#include "base/named.h"

namespace tare {

namespace family {
#define TARE_FAMILY(name) Family name();
#include "families.inc"
#undef TARE_FAMILY
}  // namespace family

const std::vector<Family>& families() {
  static const std::vector<Family> kAll{
#define TARE_FAMILY(name) family::name(),
#include "families.inc"
#undef TARE_FAMILY
  };
  return kAll;
}

Model declare_model(const Field& config) {
  const Field type = config["model_type"];
  const Family* family = find_named(families(), type.string());
  if (family == nullptr) {
    type.fail(fmt::format("\"{}\" is an architecture that tare does not know", type.string()),
              "use a model of one of these types: " + names_of(families()));
  }
  return family->declare(config.with_defaults(parse_json(family->defaults, JsonSyntax::kStrict, "defaults")));
}

}  // namespace tare
