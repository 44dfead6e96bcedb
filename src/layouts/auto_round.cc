#include "layouts/auto_round.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/lists.h"
#include "base/strings.h"
#include "layouts/layout.h"
#include "plan/quant_config.h"

namespace tare {

namespace {

constexpr const char* kExportOtherwise = "export it from AutoRound in the format llm_compressor";

using GroupReader = std::function<SchemeGroup(const Field& overrides)>;

std::string stated_packing(const Field& entry) {
  const std::string packing = entry["packing_format"].or_else(entry["backend"]).string_or("auto_round:auto_gptq");
  return packing.substr(packing.find(':') + 1);
}

// `prefix` is "act_" for the activations.
Format read_float_format(const Field& entry, const Field& overrides, const std::string& prefix) {
  const auto setting = [&](const char* key) { return overrides[prefix + key].or_else(entry[prefix + key]); };
  const std::string type = setting("data_type").string_or("int");
  const int64_t bits = setting("bits").integer();
  const bool is_usual = (type + entry["fmt"].string_or("")).find("e5m") == std::string::npos;
  Format format;
  if (is_usual && type.starts_with("mx_fp") && (bits == 4 || bits == 8)) {
    format = bits == 4 ? kMxfp4 : kMxfp8;
  } else if (is_usual && type.starts_with("nv_fp") && bits == 4) {
    format = kNvfp4;
  } else if (!is_usual || !type.starts_with("fp") || bits != 8) {
    setting("data_type")
        .fail("of AutoRound's types, tare reads INT2 to INT8 weights, E4M3, MXFP4, MXFP8 and NVFP4", kExportOtherwise);
  } else if (const Field size = setting("group_size"); size.json().is_array() && prefix.empty()) {
    read_tile_size(size, format = kFp8Tiles);
  } else if (size.integer_or(0) != 0) {
    format = {.element = kE4M3, .block = read_group_size(size)};
  } else {
    format = kFp8;
    format.tensor_scale = !setting("dynamic").boolean_or(!prefix.empty());
  }
  if (format.is_microscaled() && setting("group_size").integer_or(format.block) != format.block) {
    setting("group_size").fail("tare does not implement such blocks", "use the usual size");
  }
  format.rule = ScaleRule::kCompressedTensors;
  return format;
}

void read_static_cache(const Field& entry, Declaration& declaration) {
  const bool with_queries = entry["static_attention_dtype"].present();
  const std::string prefix = with_queries ? "static_attention_" : "static_kv_";
  const Field type = entry[prefix + "dtype"];
  if (!type.present()) return;
  if (type.string() != "fp8" && !type.string().ends_with("float8_e4m3fn")) {
    type.fail("tare reads only an FP8 cache here", kExportOtherwise);
  }
  declaration.cache = find_cache_scheme("FP8");
  declaration.cache_per_head = entry[prefix + "granularity"].string_or("") == "head";
  declaration.rounds_queries = with_queries;
}

void read_layers(const Field& entry, const GroupReader& read_group, Declaration& declaration) {
  declaration.dialect = "AutoRound's own config";
  const auto read = [&](const Field& own, const std::vector<std::string>& targets) {
    const auto add = [&] {
      SchemeGroup group = read_group(own);
      group.targets = targets;
      declaration.add(std::move(group));
    };
    declaration.attempt(add, targets);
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
  declaration.attempt([&] { read_static_cache(entry, declaration); });
}

}  // namespace

std::string auto_round_packing(const Field& entry) {
  const std::string method = quant_method(entry);
  if (!method.ends_with("auto-round") && method != "auto_round") return "";
  if (entry["group_size"].json().is_array()) return std::string(kFp8TilePacking);
  const std::string packing = stated_packing(entry);
  const bool holds_integers = packing.starts_with("auto_") || packing == "gptqmodel";
  return holds_integers && entry["data_type"].string_or("int").starts_with("int") ? packing
                                                                                  : std::string(kOtherPacking);
}

void read_auto_round(const Field& entry, const GroupReader& read_group, Declaration& declaration) {
  const auto read_integers = [&](const Field& own) {
    const Field type = own["data_type"].or_else(entry["data_type"]);
    if (!type.string_or("int").starts_with("int")) type.fail("tare reads only int beside int", kExportOtherwise);
    const Field inputs = own["act_bits"].or_else(entry["act_bits"]);
    if (inputs.integer_or(16) < 16) inputs.fail("tare reads only weights here", kExportOtherwise);
    return read_group(own);
  };
  read_layers(entry, read_integers, declaration);
}

void read_auto_round_floats(const Field& entry, Declaration& declaration) {
  const auto read_floats = [&](const Field& own) {
    if (const std::string packing = stated_packing(entry); packing == "fake" || packing == "mlx") {
      entry["packing_format"].or_else(entry["backend"]).fail("tare does not read this format", kExportOtherwise);
    }
    const Format weights = read_float_format(entry, own, "");
    std::optional<Format> inputs;
    if (own["act_bits"].or_else(entry["act_bits"]).integer_or(16) < 16) inputs = read_float_format(entry, own, "act_");
    return SchemeGroup{scheme_with(weights, inputs)};
  };
  read_layers(entry, read_floats, declaration);
}

}  // namespace tare
