#include "layouts/auto_round.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/lists.h"
#include "base/strings.h"
#include "layouts/layout.h"
#include "plan/quant_config.h"

namespace tare {

std::string auto_round_packing(const Field& entry) {
  const std::string method = quant_method(entry);
  if (!method.ends_with("auto-round") && method != "auto_round") return "";
  const std::string packing = entry["packing_format"].or_else(entry["backend"]).string_or("auto_round:auto_gptq");
  return packing.substr(packing.find(':') + 1);
}

void read_auto_round(const Field& entry, const std::function<SchemeGroup(const Field& overrides)>& read_group,
                     Declaration& declaration) {
  declaration.dialect = "AutoRound's own config";
  const auto read = [&](const Field& own, std::vector<std::string> targets) {
    declaration.attempt([&] {
      const Field type = own["data_type"].or_else(entry["data_type"]);
      if (!type.string_or("int").starts_with("int"))
        type.fail("tare reads only int here", "export it for llm-compressor");
      const Field inputs = own["act_bits"].or_else(entry["act_bits"]);
      if (inputs.integer_or(16) < 16) inputs.fail("tare reads only weights here", "export it for llm-compressor");
      SchemeGroup group = read_group(own);
      group.targets = std::move(targets);
      declaration.add(std::move(group));
    });
  };
  std::vector<std::string> quantized;
  for (const std::string& list : read_names(entry["block_name_to_quantize"].or_else(entry["to_quant_block_names"])))
    append(quantized, mapped(split(list, ','), [](std::string_view name) { return escaped_for_regex(trim(name)); }));
  const bool lists_blocks = !quantized.empty();
  if (const Field layers = entry["extra_config"]; layers.present()) {
    for (const auto& [name, own] : layers.members()) {
      // Engines search for a key that has a regular expression's characters.
      const bool is_pattern = name.find_first_of("*+?^$()[]{}|\\") != std::string::npos;
      const std::string regex = is_pattern ? fmt::format(".*({})", name) : escaped_for_regex(name) + "$";
      if (own["bits"].integer_or(0) >= 16) {
        declaration.exclusions.push_back("re:" + regex);
      } else {
        read(own, {"re:" + regex});
        quantized.push_back(regex);
      }
    }
  }
  if (lists_blocks) declaration.exclusions.push_back(fmt::format("re:(?!{})", fmt::join(quantized, "|")));
  read(entry, {});
}

}  // namespace tare
