#include "graph/config/config.h"

#include <fmt/format.h>

#include <cmath>

#include "base/nearest.h"
#include "base/strings.h"
#include "graph/config/dialects.h"
#include "io/pasted_json.h"
#include "text/regex.h"

namespace tare {
namespace {

constexpr int64_t kMaxConfigBytes = 16 * kMiB;

void require_between(const Field& field, double least, double most) {
  if (field.present() && (field.number() < least || field.number() > most))
    field.fail_type(fmt::format("from {} to {}", least, most));
}

void check_quant(const Field& quant) {
  require_between(quant["smooth_quant_threshold"], 0, 1);
  require_between(quant["smooth_quant_strength"], 0, 1);
  require_between(quant["transformer_opt_level"], 0, 2);
  require_between(quant["check"], 0, 1);
  const double threshold = quant["refine_weight_threshold"].number_or(0);
  if (threshold != -1 && (threshold < 0 || threshold >= 1e-4))
    quant["refine_weight_threshold"].fail_type("-1, or from 0 to less than 0.0001");
}

void check_compiler(const Field& compiler) {
  if (compiler["check"].integer_or(0) < 0 || compiler["check"].integer_or(0) > 3)
    compiler["check"].fail_type("0, 1, 2 or 3");
  for (const char* key : {"check_rtol", "check_atol", "max_dynamic_batch_size", "ddr_bw_limit"}) {
    if (compiler[key].number_or(0) < 0) compiler[key].fail_type("0 or more");
  }
  // An output of zeros has a cosine of 0.
  const double cosine = compiler["check_cosine_simularity"].number_or(1);
  if (cosine <= 0 || cosine > 1) compiler["check_cosine_simularity"].fail_type("above 0, and at most 1");
  const std::vector<Field> batches = items_of(compiler["static_batch_sizes"]);
  for (const Field& size : batches) require_between(size, 1, INT32_MAX);
  if (!batches.empty() && compiler["max_dynamic_batch_size"].integer_or(0) > 0)
    compiler["max_dynamic_batch_size"].fail("static_batch_sizes is given too, and they exclude each other", "keep one");
}

void check_cores(const Field& root) {
  const std::map<std::string, std::string> modes{{"AX650", "NPU1, NPU2 or NPU3"},
                                                 {"AX620E", "NPU1 or NPU2"},
                                                 {"AX615", "NPU1 or NPU2"},
                                                 {"AX8860", "NPU1, NPU2 or NPU4"}};
  const auto own = modes.find(root["target_hardware"].string_or(""));
  if (own != modes.end() && own->second.find(root["npu_mode"].string_or("NPU1")) == std::string::npos)
    root["npu_mode"].fail_type(fmt::format("{} on the {}", own->second, own->first));
}

void check_colours(const Field& processor) {
  const std::string format = processor["src_format"].string_or("");
  const std::string mode = processor["csc_mode"].string_or("NoCSC");
  if (format.ends_with("420SP") && mode == "NoCSC")
    processor["csc_mode"].fail(format + " needs a colour conversion", "set it to FullRange, LimitedRange or Matrix");
  if (mode != "Matrix") return;
  const std::vector<Field> matrix = items_of(processor["csc_mat"]);
  if (matrix.size() != 12) processor["csc_mat"].fail_type("12 numbers: three rows of four");
  for (size_t i = 0; i < matrix.size(); ++i) {
    const double bound = i % 4 == 3 ? 8 : 524288;
    if (matrix[i].number() > -bound - 1 && matrix[i].number() < bound) continue;
    matrix[i].fail(fmt::format("{} is not between {} and {}", matrix[i].number(), -bound - 1, bound),
                   i % 4 == 3 ? "divide an offset in pixel levels by 256" : "correct it");
  }
}

// Throws for the first value that Pulsar2's manual forbids, beyond what its field's type says.
void check_config_limits(const Field& root) {
  check_quant(root["quant"]);
  check_compiler(root["compiler"]);
  check_cores(root);
  for (const Field& processor : items_of(root["input_processors"])) {
    check_colours(processor);
    const Field fill = processor["padding_constant_value"];
    if (fill.number_or(0) != std::trunc(fill.number_or(0))) fill.fail_type("a whole number");
  }
}

}  // namespace

Path BuildConfig::locate(const Field& path) const {
  Path given = path.string();
  Path beside = Path(root.file()).parent_path() / given;
  if (path_exists(given)) return given;
  if (!given.empty() && path_exists(beside)) return beside;
  path.fail(fmt::format("\"{}\" is neither in the working folder nor beside the config", given.string()),
            "correct the path, or run from the folder that it starts in");
}

Path BuildConfig::work_folder() const {
  return root[root["work_dir"].string_or("").empty() ? "output_dir" : "work_dir"].string();
}

void BuildConfig::note(const std::string& field, const std::string& instead) {
  const std::pair entry(field, instead);
  if (!contains(notes.replaced, entry)) notes.replaced.push_back(entry);
}

bool looks_like_build_config(const std::string& text) {
  return Regex(R"(\b(input_configs|npu_mode|target_hardware)["']?\s*[:={\]]|\bQuantONNX\b)").matches(text);
}

BuildConfig read_build_config(const Path& path, const std::vector<std::string>& settings) {
  const Field given =
      path.empty() ? Field(JsonObject(), "")
                   : parse_config(without_fences(without_table_pipes(read_pasted_text(path, kMaxConfigBytes))), path);
  const Json normalized = normalize_config(given, settings);
  const Field root(normalized, path);
  check_config_limits(root);
  return {root, notes_on(normalized)};
}

std::vector<Field> items_of(const Field& list) { return list.present() ? list.items() : std::vector<Field>(); }

std::vector<float> floats_of(const Field& list) { return mapped<float>(items_of(list), &Field::number); }

std::vector<int64_t> integers_of(const Field& list) { return mapped(items_of(list), &Field::integer); }

ElementType type_named(const Field& field) {
  const std::string name = field.string_or("");
  for (int32_t number = 1; number <= static_cast<int32_t>(ElementType::kBf16); ++number) {
    if (element_name(static_cast<ElementType>(number)) == name) return static_cast<ElementType>(number);
  }
  return ElementType::kNone;
}

std::vector<Field> entries_for(const Field& list, const std::vector<Port>& ports) {
  std::vector<std::string> names{kEveryTensor};
  for (const Port& port : ports) names.push_back(port.name);
  std::map<std::string, Field> by_name;
  for (const Field& entry : items_of(list)) {
    const Field name = entry["tensor_name"];
    if (!contains(names, name.string())) refuse_name(name, name.string(), "input or output", names);
    if (!by_name.emplace(name.string(), entry).second) name.fail("another entry has this name too", "keep one");
  }
  by_name.emplace(kEveryTensor, Field(Json(), list.file()));
  return mapped(ports,
                [&](const Port& port) { return by_name.at(by_name.contains(port.name) ? port.name : kEveryTensor); });
}

void refuse_name(const Field& field, const std::string& name, std::string_view kind,
                 const std::vector<std::string>& names) {
  field.fail(fmt::format("the model has no such {}: \"{}\"", kind, name),
             suggest(name, names, "use one of its own: " + some_of(names)));
}

}  // namespace tare
