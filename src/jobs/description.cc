#include "jobs/description.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "plan/quant_config.h"
#include "report/claims_report.h"
#include "report/summary.h"

namespace tare {
namespace {

std::string in_words(const Scheme& scheme) {
  std::string inputs = "float activations";
  if (scheme.inputs) {
    inputs = fmt::format("{} {} activations", scheme.has_static_inputs() ? "static" : "dynamic",
                         scheme.inputs->element.name);
  }
  return fmt::format("{}: weights {}; {}", scheme.name, describe(scheme.weights), inputs);
}

std::string count_in_words(int64_t count) {
  const auto value = static_cast<double>(count);
  if (value >= 1e9) return fmt::format("{:.1f} billion", value / 1e9);
  return value >= 1e6 ? fmt::format("{:.1f} million", value / 1e6) : std::to_string(count);
}

}  // namespace

std::string quant_algo_of(const Declaration& declaration) {
  const std::vector<SchemeGroup>& groups = declaration.groups;
  if (groups.empty()) return "";
  const bool mixed = groups.size() > 1 || (declaration.layout == &modelopt_layout() && !groups[0].targets.empty());
  return mixed ? std::string(kMixedPrecision) : groups[0].scheme.name;
}

Description::Description(const std::string& path, std::string_view kind, std::string_view in_words) {
  add("report_version", kReportVersion);
  add("kind", kind);
  summary_ = fmt::format("{} is {}\n", printable(path), in_words);
}

void Description::add_model(const Field& config) {
  const std::string type = config["model_type"].string_or("");
  json_["model_type"] = type;
  const Field text = config["text_config"].or_else(config);
  const Field layers = text["num_hidden_layers"].or_else(text["n_layers"]).or_else(text["n_layer"]);
  summary_ += summary_line(
      "model", layers.json().is_number_integer() ? fmt::format("{}, {} layers", type, layers.integer()) : type);
}

void Description::add_layout(const Layout& layout) {
  json_["layout"] = layout.name();
  summary_ += summary_line("layout", layout.name());
}

void Description::add_cache(const CacheScheme* cache) {
  json_["kv_cache_quant_algo"] = cache != nullptr ? Json(cache->name) : Json();
  if (cache != nullptr) summary_ += summary_line("KV cache", cache->name);
}

void Description::add_names(std::string_view label, const std::vector<std::string>& names) {
  constexpr size_t kShown = 8;
  const std::vector<std::string> compact = compact_names(names);
  for (const std::string& name : compact | std::views::take(kShown)) {
    summary_ += summary_line(std::exchange(label, ""), name);
  }
  if (compact.size() > kShown) {
    summary_ += summary_line("", fmt::format("and {} more, which --json lists", compact.size() - kShown));
  }
}

void Description::add_declaration(const Declaration& declaration) {
  const Layout& layout = *declaration.layout;
  const std::vector<SchemeGroup>& groups = declaration.groups;
  add_layout(layout);
  if (!declaration.producer.empty()) {
    json_["producer"] = declaration.producer;
    summary_ += summary_line("producer", declaration.producer);
  }
  json_["quant_algo"] = groups.empty() ? Json() : Json(quant_algo_of(declaration));
  if (groups.size() == 1 && groups[0].scheme.weights.block > 0) json_["group_size"] = groups[0].scheme.weights.block;
  JsonArray schemes;
  for (const SchemeGroup& group : groups) {
    schemes.emplace_back(JsonObject{{"quant_algo", group.scheme.name},
                                    {"weights", describe(group.scheme.weights)},
                                    {"targets", compact_names(group.targets)}});
    summary_ += summary_line("scheme", in_words(group.scheme));
    add_names("  in", group.targets);
  }
  json_["schemes"] = std::move(schemes);
  add_cache(declaration.cache);
  json_["exclude_modules"] = declaration.exclusions;
  json_["compact_exclusions"] = compact_names(declaration.exclusions);
  add_names("excluded", declaration.exclusions);
  for (const Problem& problem : declaration.unsupported) {
    warn(fmt::format("{}: {}: {}", problem.file, problem.place, problem.cause));
  }
}

void Description::add_recipe(const Recipe& recipe) {
  json_["quant_algo"] =
      recipe.rules.empty() && recipe.usual.scheme ? recipe.usual.scheme->name : std::string(kMixedPrecision);
  if (recipe.usual.scheme) summary_ += summary_line("scheme", in_words(*recipe.usual.scheme));
  const auto texts = [](const std::vector<Pattern>& patterns) {
    const auto view = patterns | std::views::transform(&Pattern::text);
    return std::vector<std::string>(view.begin(), view.end());
  };
  for (const Rule& rule : recipe.rules | std::views::take(10)) {
    summary_ +=
        summary_line("rule", fmt::format("{} in {}", rule.setting.scheme ? describe(*rule.setting.scheme) : "floats",
                                         some_of(texts(rule.patterns))));
  }
  add_cache(recipe.cache);
  json_["exclude_modules"] = texts(recipe.listed_exclude);
  add_names("excluded", texts(recipe.listed_exclude));
}

void Description::add_references(const ReferenceTable& table) {
  json_["model_count"] = table.models.size();
  json_["row_count"] = table.row_count();
  summary_ += summary_line("models", std::to_string(table.models.size())) +
              summary_line("rows", std::to_string(table.row_count()));
}

void Description::add_guessed_layout(std::span<const TensorInfo> tensors) {
  const auto count = [&](std::string_view ending) {
    return std::ranges::count_if(tensors, [&](const TensorInfo& tensor) { return tensor.name.ends_with(ending); });
  };
  // The first ending that occurs decides.
  const std::vector<std::pair<std::string_view, const Layout*>> signs{{".g_idx", &gptq_layout()},
                                                                      {".act.scales", &llm_awq_layout()},
                                                                      {".scaled_zeros", &llm_awq_layout()},
                                                                      {".qweight", &awq_layout()},
                                                                      {".weight_packed", &compressed_tensors_layout()},
                                                                      {"_scale_inv", &fp8_layout()},
                                                                      {"_proj_blocks", &mxfp4_layout()},
                                                                      {"weight_scale_2", &modelopt_layout()},
                                                                      {".pre_quant_scale", &modelopt_layout()}};
  const auto sign = std::ranges::find_if(signs, [&](const auto& entry) { return count(entry.first) > 0; });
  const int64_t quantized = count(".qweight") + count("weight_scale") + count("_scale_inv") + count("_proj_blocks");
  if (sign != signs.end()) json_["layout"] = sign->second->name();
  if (quantized == 0) {
    add_floats();
    return;
  }
  json_["quantized_layer_count"] = quantized;
  summary_ += summary_line(
      "layout", fmt::format("{}, by the tensors' names",
                            sign != signs.end() ? sign->second->name() : "modelopt, compressed-tensors or fp8"));
  summary_ += summary_line("quantized", fmt::format("{} linears", quantized));
}

void Description::add_storage(int64_t tensors, int64_t shards, int64_t bytes) {
  json_["tensor_count"] = tensors;
  json_["shard_count"] = shards;
  if (bytes >= 0) json_["total_size"] = bytes;
  summary_ += summary_line("size", fmt::format("{}{} tensors in {} file{}", bytes >= 0 ? format_size(bytes) + ", " : "",
                                               tensors, shards, shards == 1 ? "" : "s"));
}

void Description::add_types(std::span<const TensorInfo> tensors) {
  std::map<std::string_view, int64_t> bytes;
  for (const TensorInfo& tensor : tensors) bytes[dtype_name(tensor.dtype)] += tensor.bytes();
  std::vector<std::string> shares;
  shares.reserve(bytes.size());
  for (const auto& [name, size] : bytes) shares.push_back(fmt::format("{} {}", format_size(size), name));
  json_["bytes_by_dtype"] = JsonObject(bytes.begin(), bytes.end());
  summary_ += summary_line("types", comma_list(shares));
}

void Description::add_weights(const Checkpoint& checkpoint) {
  int64_t weights = 0;
  for (const TensorInfo& tensor : checkpoint.weights->tensors()) weights += element_count(tensor.shape);
  json_["parameter_count"] = weights;
  summary_ += summary_line("parameters", count_in_words(weights));
  if (checkpoint.stored_bytes == 0 || weights == 0) return;
  const StoredSize all{weights, checkpoint.stored_bytes};
  StoredSize quantized;
  const auto& linears = checkpoint.weights->packed().linears;
  for (const auto& linear : linears | std::views::values) {
    quantized.weights += linear->matrix.rows * linear->matrix.cols;
    for (const StoredPart& part : linear->parts) quantized.bytes += part.tensor.bytes();
  }
  json_["bits_per_weight"] = all.bits_per_weight();
  json_["quantized_layer_count"] = linears.size();
  summary_ += bits_line(all, quantized, linears.size());
}

void Description::add_engines(const Claims& claims) {
  add_claims(claims, json_);
  summary_ += claims_summary(claims);
}

Report Description::report() const {
  Json json = json_;
  json["warnings"] = warnings_;
  return {dump_json(json, 2), summary_, warnings_};
}

}  // namespace tare
