#include "report/inspect_report.h"

#include <fmt/format.h>

#include <map>
#include <ranges>
#include <set>

#include "base/sizes.h"
#include "plan/quant_config.h"
#include "report/report_parts.h"
#include "report/summary.h"

namespace tare {
namespace {

std::string scheme_in_words(const Scheme& scheme) {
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

class Description : public ReportParts {
 public:
  Description(const std::string& path, std::string_view kind, std::string_view in_words) {
    add("report_version", kReportVersion);
    add("device", device_label());
    add("kind", kind);
    summary_ = fmt::format("{} is {}\n", printable(path), in_words);
  }

  void add_model(const Field& config) {
    const std::string type = config["model_type"].string_or("");
    json_["model_type"] = type;
    const Field text = config["text_config"].or_else(config);
    const Field layers = text["num_hidden_layers"].or_else(text["n_layers"]).or_else(text["n_layer"]);
    summary_ += summary_line(
        "model", layers.json().is_number_integer() ? fmt::format("{}, {} layers", type, layers.integer()) : type);
  }

  void add_layout(const Layout& layout) { add("layout", layout.name(), "layout", layout.name()); }

  void add_cache(const CacheScheme* cache) {
    json_["kv_cache_quant_algo"] = cache != nullptr ? Json(cache->name) : Json();
    if (cache != nullptr) summary_ += summary_line("KV cache", cache->name);
  }

  void add_names(std::string_view label, const std::vector<std::string>& names) {
    constexpr size_t kShown = 8;
    const std::vector<std::string> compact = compact_names(names);
    for (const std::string& name : compact | std::views::take(kShown)) {
      summary_ += summary_line(std::exchange(label, ""), name);
    }
    if (compact.size() > kShown) {
      summary_ += summary_line("", fmt::format("and {} more, which --json lists", compact.size() - kShown));
    }
  }

  void add_declaration(const Declaration& declaration) {
    const Layout& layout = *declaration.layout;
    const std::vector<SchemeGroup>& groups = declaration.groups;
    add_layout(layout);
    if (!declaration.producer.empty()) add("producer", declaration.producer, "producer", declaration.producer);
    json_["quant_algo"] = groups.empty() ? Json() : Json(quant_algo_of(declaration));
    if (!declaration.mix.empty()) summary_ += summary_line("file type", declaration.mix + ", as the file names it");
    if (groups.size() == 1 && groups[0].scheme.weights.block > 0) json_["group_size"] = groups[0].scheme.weights.block;
    JsonArray schemes;
    for (const SchemeGroup& group : groups) {
      schemes.emplace_back(JsonObject{{"quant_algo", group.scheme.name},
                                      {"weights", describe(group.scheme.weights)},
                                      {"targets", compact_names(group.targets)}});
      summary_ += summary_line("scheme", scheme_in_words(group.scheme));
      add_names("  in", group.targets);
    }
    json_["schemes"] = std::move(schemes);
    add_cache(declaration.cache);
    json_["exclude_modules"] = declaration.exclusions;
    json_["compact_exclusions"] = compact_names(declaration.exclusions);
    add_names("excluded", declaration.exclusions);
    for (const Problem& problem : declaration.unsupported) {
      warnings.push_back(fmt::format("{}: {}: {}", problem.file, problem.place, problem.cause));
    }
  }

  void add_recipe(const Recipe& recipe) {
    json_["quant_algo"] =
        recipe.rules.empty() && recipe.usual.scheme ? recipe.usual.scheme->name : std::string(kMixedPrecision);
    if (recipe.usual.scheme) summary_ += summary_line("scheme", scheme_in_words(*recipe.usual.scheme));
    const auto texts = [](const std::vector<Pattern>& patterns) { return mapped(patterns, &Pattern::text); };
    for (const Rule& rule : recipe.rules | std::views::take(10)) {
      summary_ +=
          summary_line("rule", fmt::format("{} in {}", rule.setting.scheme ? describe(*rule.setting.scheme) : "floats",
                                           some_of(texts(rule.patterns))));
    }
    add_cache(recipe.cache);
    json_["exclude_modules"] = texts(recipe.listed_exclude);
    add_names("excluded", texts(recipe.listed_exclude));
  }

  void add_guessed_layout(std::span<const TensorInfo> tensors) {
    const auto [layout, quantized] = guess_layout(tensors);
    if (quantized == 0) return add_layout(plain_layout());
    if (layout != nullptr) json_["layout"] = layout->name();
    json_["quantized_layer_count"] = quantized;
    summary_ +=
        summary_line("layout", fmt::format("{}, by the tensors' names",
                                           layout != nullptr ? layout->name() : "one of several that look alike"));
    summary_ += summary_line("quantized", fmt::format("{} linears", quantized));
  }

  // `bytes` is negative if it is not known.
  void add_storage(int64_t tensors, int64_t shards, int64_t bytes) {
    json_["tensor_count"] = tensors;
    json_["shard_count"] = shards;
    if (bytes >= 0) json_["total_size"] = bytes;
    summary_ += summary_line("size", fmt::format("{}{} tensors in {}", bytes >= 0 ? format_size(bytes) + ", " : "",
                                                 tensors, counted(shards, "file")));
  }

  void add_tensors(std::span<const TensorInfo> tensors) {
    std::set<std::string_view> files;
    std::map<std::string_view, int64_t> bytes;
    int64_t total = 0;
    for (const TensorInfo& tensor : tensors) {
      files.insert(tensor.file);
      bytes[dtype_name(tensor.dtype)] += tensor.bytes();
      total += tensor.bytes();
    }
    add_storage(std::ssize(tensors), std::ssize(files), total);
    add_types(bytes);
  }

  void add_gguf(const GgufFiles& files) {
    const std::string architecture = files.keys["general.architecture"].string_or("");
    add("architecture", architecture, "architecture", printable(architecture));
    std::map<std::string_view, int64_t> bytes;
    for (const GgufTensor& tensor : files.tensors) bytes[tensor.type->name] += tensor.bytes();
    int64_t total = 0;
    for (const Path& path : files.paths) total += File::open(path).size();
    add_storage(std::ssize(files.tensors), std::ssize(files.paths), total);
    add_types(bytes);
    const bool has_template = files.keys["tokenizer.chat_template"].present();
    add("has_chat_template", has_template, "chat template", has_template ? "yes" : "none");
  }

  void add_types(const std::map<std::string_view, int64_t>& bytes) {
    const auto share = [](const auto& type) { return fmt::format("{} {}", format_size(type.second), type.first); };
    add("bytes_by_dtype", JsonObject(bytes.begin(), bytes.end()), "types", comma_list(mapped(bytes, share)));
  }

  void add_weights(const Checkpoint& checkpoint) {
    int64_t weights = 0;
    for (const TensorInfo& tensor : checkpoint.weights->tensors()) weights += element_count(tensor.shape);
    add("parameter_count", weights, "parameters", count_in_words(weights));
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

  void add_engines(const Claims& claims) {
    add_claims(claims, json_);
    summary_ += claims_summary(claims);
  }

  Report report() {
    add("warnings", warnings);
    return {dump_json(json_, 2), summary_, warnings};
  }

  void add_ports(std::string_view key, const std::vector<Port>& ports) {
    JsonObject types;
    std::vector<std::string> words;
    for (const Port& port : ports) {
      types.emplace_back(port.name, port.describe());
      words.push_back(port.name + " " + port.describe());
    }
    add(key, types, key, some_of(words));
  }
};

}  // namespace

Report describe_checkpoint(const std::string& path, const Checkpoint& checkpoint, std::span<const TensorInfo> stored,
                           const Claims* claims, int64_t faults) {
  Description description(path, "checkpoint", "a checkpoint");
  description.add_model(checkpoint.config);
  if (checkpoint.declarations.empty()) {
    description.add_guessed_layout(stored);
  } else {
    description.add_declaration(checkpoint.declarations[0]);
  }
  description.add_tensors(stored);
  if (claims != nullptr) {
    description.add_weights(checkpoint);
    description.add_engines(*claims);
  } else {
    description.warnings.push_back(fmt::format(
        "its tensors and config files do not fit together in {}, which `tare verify` lists", counted(faults, "place")));
  }
  return description.report();
}

Report describe_gguf(const std::string& path, const GgufFiles& files, const Checkpoint& checkpoint,
                     const Claims& claims) {
  Description description(path, "checkpoint", "a GGUF model");
  description.add_model(checkpoint.config);
  description.add_declaration(checkpoint.declarations[0]);
  description.add_gguf(files);
  description.add_weights(checkpoint);
  description.add_engines(claims);
  return description.report();
}

Report describe_gguf(const std::string& path, const GgufFiles& files, const Problem& problem) {
  Description description(path, "gguf", "a GGUF file");
  description.add_layout(gguf_layout());
  description.add_gguf(files);
  description.warnings.push_back(fmt::format("tare cannot run it: {}: {}", problem.place, problem.cause));
  return description.report();
}

Report describe_config(const std::string& path, std::span<const Declaration> declarations, const Checkpoint* implied,
                       const Claims& claims, std::vector<std::string> warnings) {
  Description description(path, "config", "a model's config");
  description.add_model(claims.usage.config);
  if (declarations.empty()) {
    description.add_layout(plain_layout());
  } else {
    description.add_declaration(declarations[0]);
  }
  if (implied != nullptr) description.add_weights(*implied);
  std::ranges::move(warnings, std::back_inserter(description.warnings));
  description.add_engines(claims);
  if (!declarations.empty()) {
    description.add("judged_by", "config", "judged by",
                    "the config alone; its folder's tensors and other files can change that");
  }
  return description.report();
}

Report describe_quant_config(const std::string& path, const Declaration& declaration, const Claims& claims) {
  Description description(path, "quant_config", "a checkpoint's quantization config");
  description.add_declaration(declaration);
  description.add_engines(claims);
  return description.report();
}

Report describe_index(const std::string& path, std::span<const TensorInfo> tensors, int64_t shards, int64_t bytes) {
  Description description(path, "index", "the index of a checkpoint's shards");
  description.add_guessed_layout(tensors);
  description.add_storage(std::ssize(tensors), shards, bytes);
  return description.report();
}

Report describe_shard(const std::string& path, std::span<const TensorInfo> tensors) {
  Description description(path, "safetensors", "a file of tensors");
  description.add_guessed_layout(tensors);
  description.add_tensors(tensors);
  return description.report();
}

Report describe_recipe(const std::string& path, const Recipe& recipe) {
  Description description(path, "recipe", "a recipe");
  description.add_recipe(recipe);
  return description.report();
}

Report describe_references(const std::string& path, const ReferenceTable& table) {
  Description description(path, "references", "a table of reference accuracies");
  description.add("model_count", table.models.size(), "models", std::to_string(table.models.size()));
  description.add("row_count", table.row_count(), "rows", std::to_string(table.row_count()));
  return description.report();
}

Report describe_onnx(const std::string& path, const OnnxModel& model) {
  Description description(path, "onnx", "an ONNX model");
  description.add("opset", model.opset(), "opset", std::to_string(model.opset()));
  description.add_ports("inputs", model.graph.inputs);
  description.add_ports("outputs", model.graph.outputs);
  std::map<std::string, int64_t> operators;
  std::map<std::string, int64_t> activations;
  std::map<std::string, int64_t> constants;
  for_each_node(model.graph, [&](const Node& node) {
    ++operators[node.op];
    const Tensor* zero = model.constant(node.input(2));
    const Tensor* codes = model.constant(node.input(0));
    if (node.op == "QuantizeLinear") ++activations[element_name(zero != nullptr ? zero->type : ElementType::kU8)];
    if (node.op == "DequantizeLinear" && codes != nullptr) ++constants[element_name(codes->type)];
  });
  description.add_counts("operators", "operators", operators);
  description.add_counts("quantized_activations", "activations", activations);
  description.add_counts("quantized_constants", "quantized", constants);
  description.add("tensor_count", model.constants.size());
  description.add("total_size", model.constant_bytes(), "constants",
                  fmt::format("{}, of {}", model.constants.size(), format_size(model.constant_bytes())));
  return description.report();
}

Report describe_build_config(const std::string& path, const BuildConfig& config) {
  Description description(path, "build_config", "a Pulsar2 build config");
  const std::string type = config.root["model_type"].string_or("ONNX");
  const std::string method = config.quant("calibration_method").string_or("MinMax");
  description.add("model_type", type, "model", type);
  description.add("calibration_method", method, "calibration", method);
  std::vector<std::string> inputs;
  for (const Field& entry : items_of(config.quant("input_configs"))) inputs.push_back(entry["tensor_name"].string());
  description.add("input_names", inputs, "inputs", some_of(inputs));
  std::map<std::string, int64_t> rules;
  for (const Field& entry : items_of(config.quant("layer_configs"))) ++rules[entry["data_type"].string_or("other")];
  description.add_counts("layer_configs", "layer rules", rules);
  description.add_field_notes(config.notes);
  description.add("config", config.root.json());
  return description.report();
}

}  // namespace tare
