#include "graph/output/pulsar2_config.h"

#include <fmt/format.h>

#include "io/local_paths.h"

namespace tare {
namespace {

// Removes the sample folders, which are paths on this machine, from sub_configs too.
Json without_samples(Json compiler) {
  if (!compiler.is_object()) return compiler;
  for (const char* key : {"input_sample_dir", "inputSampleDir"}) compiler.erase(key);
  for (auto& [key, value] : compiler.get_ref<JsonObject&>()) {
    if (!value.is_array()) continue;
    for (Json& item : value.get_ref<JsonArray&>()) item = without_samples(item);
  }
  return compiler;
}

// Pulsar2 requires input_configs of a quantized model too, and processors inherit their mean and std.
Json input_configs(const BuildConfig& config) {
  JsonArray entries;
  for (const Field& entry : items_of(config.quant("input_configs"))) {
    Json& own = entries.emplace_back(entry.json());
    if (const Field dataset = entry["calibration_dataset"]; dataset.present()) {
      own.erase("calibration_dataset");
      own["calibration_dataset"] = last_component(dataset.string());
    }
  }
  return entries;
}

// An input with no processor gets mean 0 and std 1, since Pulsar2 would otherwise apply the calibration's values.
JsonArray input_processors(const BuildConfig& config, const std::vector<Port>& inputs) {
  JsonArray entries = mapped(items_of(config.root["input_processors"]), &Field::json);
  const std::vector<Field> given = entries_for(config.root["input_processors"], inputs);
  const std::vector<Field> calibration = entries_for(config.quant("input_configs"), inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const size_t channels = std::max(items_of(calibration[i]["calibration_mean"]).size(),
                                     items_of(calibration[i]["calibration_std"]).size());
    if (given[i].present() || channels == 0 || inputs[i].type != ElementType::kF32) continue;
    entries.emplace_back(
        JsonObject{{"tensor_name", inputs[i].name}, {"mean", JsonArray(channels, 0)}, {"std", JsonArray(channels, 1)}});
  }
  return entries;
}

// Pulsar2 refuses the name of a node that has been folded away.
JsonArray quant_op_processors(const BuildConfig& config, const Graph& graph) {
  std::unordered_set<std::string> names;
  for_each_node(graph, [&](const Node& node) { names.insert(node.name); });
  JsonArray entries;
  for (const Field& entry : items_of(config.root["quant_op_processors"])) {
    if (names.contains(entry["op_name"].string())) entries.push_back(entry.json());
  }
  return entries;
}

}  // namespace

std::string pulsar2_config(const BuildConfig& config, const OnnxModel& model, const Path& name) {
  Json out = JsonObject{{"model_type", "QuantONNX"}, {"input", name.string()}, {"output_dir", "compiled"}};
  for (const char* key : {"target_hardware", "npu_mode"}) {
    if (config.root[key].present()) out[key] = config.root[key].json();
  }
  if (config.root["output_name"].string_or("").ends_with(".axmodel"))
    out["output_name"] = config.root["output_name"].json();
  Json quant = JsonObject{{"input_configs", input_configs(config)}};
  for (const char* key : {"conv_bias_data_type", "ln_scale_data_type", "transformer_opt_level"}) {
    if (config.quant(key).present()) quant[key] = config.quant(key).json();
  }
  out["quant"] = quant;
  if (const JsonArray entries = input_processors(config, model.graph.inputs); !entries.empty())
    out["input_processors"] = entries;
  if (config.root["output_processors"].present()) out["output_processors"] = config.root["output_processors"].json();
  if (const JsonArray entries = quant_op_processors(config, model.graph); !entries.empty())
    out["quant_op_processors"] = entries;
  if (config.root["compiler"].present()) out["compiler"] = without_samples(config.root["compiler"].json());
  return fmt::format("{}, for `pulsar2 build --config` in this folder. Not tried on hardware, nor in Pulsar2.\n{}\n",
                     kPulsar2ConfigPrefix, dump_json(out, 2));
}

}  // namespace tare
