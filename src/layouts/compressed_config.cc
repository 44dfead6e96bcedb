#include "layouts/compressed_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/lists.h"
#include "base/strings.h"
#include "plan/quant_config.h"

namespace tare {
namespace {

constexpr const char* kUseLlmCompressor = "use llm-compressor's tools on this checkpoint";

Element read_element(const Field& arguments) {
  const int64_t bits = arguments["num_bits"].integer_or(8);
  if (lower_case(arguments["type"].string_or("int")) == "int") {
    if (bits >= 2 && bits <= 8) return integer_element(static_cast<int>(bits));
  } else {
    for (const Element& element : {kE2M1, kE2M3, kE4M3}) {
      if (element.bits == bits) return element;
    }
  }
  arguments["num_bits"].fail("tare reads integers of 2 to 8 bits, and floats of 4, 6 and 8", kUseLlmCompressor);
}

void read_blocks(const Field& arguments, Format& format) {
  const int64_t size = arguments["group_size"].integer_or(0);
  const std::string strategy =
      lower_case(arguments["strategy"].string_or(size == 0 ? "tensor" : (size < 0 ? "channel" : "group")));
  if (strategy == "channel" || strategy == "token") {
    format.block = kWholeRow;
  } else if (strategy == "group" || strategy == "tensor_group") {
    format.block = static_cast<int>(arguments["group_size"].count());
  } else if (strategy == "block") {
    read_tile_size(arguments["block_structure"], format);
  } else if (strategy != "tensor") {
    arguments["strategy"].fail("tare does not implement this strategy", kUseLlmCompressor);
  }
  const auto* dynamic = arguments["dynamic"].json().get_ptr<const bool*>();
  format.tensor_scale = strategy == "tensor_group" || (strategy == "tensor" && (dynamic == nullptr || !*dynamic));
  if (strategy == "tensor_group") {
    format.scale = DType::kF8E4M3;
  } else if (format.element == kE2M1 || format.element == kE2M3 ||
             arguments["scale_dtype"].string_or("") == "torch.uint8") {
    format.scale = DType::kF8E8M0;
  }
}

Format read_format(const Field& arguments, bool is_weight) {
  Format format{.element = read_element(arguments), .rule = ScaleRule::kCompressedTensors};
  read_blocks(arguments, format);
  if (!is_plain_float(format.scale) && !format.is_microscaled()) {
    arguments.fail("tare does not implement such blocks", kUseLlmCompressor);
  }
  format.zero_point = !arguments["symmetric"].boolean_or(true);
  if (format.zero_point && (!format.element.integer || (format.block == 0 && (is_weight || !format.tensor_scale)))) {
    arguments["symmetric"].fail(
        "tare implements zero points only for integers in rows or groups, and for static integer activations",
        kUseLlmCompressor);
  }
  const std::string order = dump_json(arguments["actorder"].json());
  format.shuffled = order == "true" || order == R"("group")" || order == R"("dynamic")";
  return format;
}

// The class Linear stands for every linear, as an empty list does in a SchemeGroup.
std::vector<std::string> read_targets(const Field& list) {
  std::vector<std::string> targets = read_names(list);
  if (contains(targets, "Linear")) targets.clear();
  return targets;
}

SchemeGroup read_group(const Field& group, const Field& usual_format, Declaration& declaration) {
  if (group["output_activations"].present())
    declaration.cannot_run("output_activations", "tare does not round outputs");
  std::optional<Format> inputs;
  if (group["input_activations"].present()) inputs = read_format(group["input_activations"], false);
  SchemeGroup read{scheme_with(read_format(group["weights"], true), inputs), read_targets(group["targets"])};
  const Field format = group["format"].or_else(usual_format);
  const std::string name = format.string_or("");
  if (!name.empty() && !name.ends_with("-quantized") && name != "mixed-precision") {
    format.fail("tare does not read this format", kUseLlmCompressor);
  }
  const Element& element = read.scheme.weights.element;
  const bool for_integers = name == "pack-quantized" || name == "int-quantized";
  if (name.ends_with("-quantized") && name != "naive-quantized" &&
      (element.integer != for_integers ||
       ((element == kE2M1 || name.find("fp4") != std::string::npos) && name != format_name(read.scheme)))) {
    declaration.contradictions.push_back(
        {.file = group.file(),
         .cause = fmt::format("its format, {}, is not that of its weights, {}", name, describe(read.scheme.weights))});
  }
  const bool is_usually_packed = format_name(read.scheme) == "pack-quantized";
  const bool packed = name.ends_with("-quantized") ? name == "pack-quantized" : is_usually_packed;
  if (element.integer && packed != is_usually_packed) read.variant = packed ? "packed" : kUnpacked;
  return read;
}

// llm-compressor copies the arguments of a group for attention into kv_cache_scheme, so the group adds only the
// queries.
void read_weightless_group(const Field& group, const Field& cache, Declaration& declaration) {
  const Field inputs = group["input_activations"];
  if (!inputs.present() && !group["output_activations"].present()) {
    return append(declaration.exclusions, read_targets(group["targets"]));
  }
  const auto names_attention = [](const std::string& target) {
    return target.ends_with("Attention") || target.ends_with("attn") || target.ends_with("attn$");
  };
  if (!inputs.present() || inputs.json() != cache.json() ||
      !std::ranges::all_of(read_names(group["targets"]), names_attention)) {
    group.fail("tare does not implement a group that rounds activations alone, other than attention's",
               kUseLlmCompressor);
  }
  declaration.rounds_queries = true;
}

void read_cache(const Field& entry, Declaration& declaration) {
  const Field cache = entry["kv_cache_scheme"];
  if (cache.json().is_object()) {
    const std::string strategy = cache["strategy"].string_or("tensor");
    if (strategy != "tensor" && strategy != "attn_head") {
      cache["strategy"].fail("tare implements one cache scale per layer or per head", kUseLlmCompressor);
    }
    if (!cache["symmetric"].boolean_or(true)) {
      cache["symmetric"].fail("tare does not implement zero points for the cache", kUseLlmCompressor);
    }
    declaration.cache_per_head = strategy == "attn_head";
    // AutoRound puts the group for attention here.
    if (entry["attention_input_activations"].present()) declaration.rounds_queries = true;
  }
  declaration.cache = read_cache_scheme(entry);
}

// A transform that is applied to weights alone is already in them, and leaves an ordinary model.
void read_transform(const std::string& name, const Field& transform, Declaration& declaration) {
  // QuIP's two rotations cancel within each linear. SpinQuant also moves the norms' gains into the weights.
  if (name != "u" && name != "v") declaration.changes_basis = true;
  for (const Field& use : transform["apply"].items()) {
    const std::string location = use["location"].string();
    if (location == "weight_input" || location == "weight_output") continue;
    if (!transform["type"].string().ends_with("hadamard") || transform["randomize"].boolean_or(false)) {
      transform.fail("of the transforms at run time, tare implements Hadamard rotations without `randomize`",
                     kUseLlmCompressor);
    }
    declaration.only_reads("rotations at run time");
    OnlineRotation rotation{name,
                            read_targets(use["targets"]),
                            read_names(use["ignore"]),
                            location == "output",
                            use["inverse"].boolean_or(false),
                            transform["head_dim"].count_or(0)};
    if (location == "input" || location == "output") {
      declaration.rotations.push_back(std::move(rotation));
    } else if (location != "q_attn" && location != "k_cache") {
      use["location"].fail("tare does not implement transforms here", kUseLlmCompressor);
    } else if (declaration.cache != nullptr && location == "k_cache") {
      // Queries and keys are rotated alike, which changes nothing unless they are then rounded.
      declaration.cannot_run("transform_config", "tare does not rotate keys before it rounds them");
    }
  }
}

}  // namespace

std::string_view format_name(const Scheme& scheme) {
  const Format& weights = scheme.weights;
  if (weights.element == kE2M3) return "mxfp6-pack-quantized";
  if (weights.element == kE2M1) return weights.tensor_scale ? "nvfp4-pack-quantized" : "mxfp4-pack-quantized";
  if (weights.element.integer) return weights.element == kInt8 && scheme.inputs ? "int-quantized" : "pack-quantized";
  if (weights.is_microscaled()) return "mxfp8-quantized";
  return scheme.inputs ? "float-quantized" : "naive-quantized";
}

void read_compressed_tensors(const Field& entry, Declaration& declaration) {
  declaration.exclusions = read_names(entry["ignore"]);
  if (const Field groups = entry["config_groups"]; groups.present()) {
    for (const auto& [name, group] : groups.members()) {
      std::vector<std::string> targets;
      declaration.attempt([&] { targets = read_targets(group["targets"]); });
      const auto read = [&] {
        if (!group["weights"].present()) return read_weightless_group(group, entry["kv_cache_scheme"], declaration);
        declaration.add(read_group(group, entry["format"], declaration));
      };
      declaration.attempt(read, targets);
    }
  }
  declaration.attempt([&] { read_cache(entry, declaration); });
  const size_t refused = declaration.unsupported.size();
  declaration.attempt([&] {
    const Field transforms = entry["transform_config"]["config_groups"];
    if (!transforms.present()) return;
    for (const auto& [name, transform] : transforms.members()) read_transform(name, transform, declaration);
  });
  if (declaration.unsupported.size() > refused) declaration.changes_basis = true;
  declaration.attempt([&] {
    const Field sparsity = entry["sparsity_config"]["format"];
    if (sparsity.string_or("dense") == "dense") return;
    declaration.groups.clear();
    sparsity.fail("tare does not read sparse tensors", kUseLlmCompressor);
  });
}

}  // namespace tare
