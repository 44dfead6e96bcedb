#include "graph/output/files.h"

#include "base/error.h"
#include "graph/onnx/onnx_file.h"
#include "graph/output/pulsar2_config.h"
#include "io/fingerprint.h"
#include "io/json.h"

namespace tare {
namespace {

bool starts_with(const Path& file, std::string_view start) {
  return is_file(file) && read_start(file, std::ssize(start)) == start;
}

// Gives null unless the file is a build's report.
Json read_report(const Path& file) {
  if (!is_file(file)) return {};
  try {
    Json report = parse_json(read_file(file, kGiB), JsonSyntax::kStrict, file);
    return find_member(report, "report_version") != nullptr && find_member(report, "pulsar2_config") != nullptr
               ? report
               : Json();
  } catch (const Error& error) {
    if (error.problem().fault != Fault::kInput) throw;
    return {};
  }
}

void add_known_by_prefix(const Path& folder, const BuildFiles& names, std::string_view page_prefix,
                         std::set<Path>& ours) {
  for (const Path& name : {names.model, names.pulsar2_model, names.frontend}) {
    if (!is_file(folder / name) || !is_written_by_tare(folder / name)) continue;
    ours.insert(name);
    // The data file of a model with only small constants is empty.
    const Path data = folder / data_file_of(name);
    if (is_file(data) && (File::open(data).size() == 0 || read_onnx(folder / name, false).external_data))
      ours.insert(data_file_of(name));
  }
  if (starts_with(folder / names.page, page_prefix)) ours.insert(names.page);
  if (starts_with(folder / names.pulsar2_config, kPulsar2ConfigPrefix)) ours.insert(names.pulsar2_config);
  if (!starts_with(folder / names.analysis_json, "{\n  \"report_version\": 1,\n  \"method\": ")) return;
  ours.insert(names.analysis_json);
  if (starts_with(folder / names.analysis_table, "Operator  ")) ours.insert(names.analysis_table);
}

}  // namespace

Path data_file_of(const Path& model) { return model.string() + kDataSuffix; }

std::vector<Path> BuildFiles::named_after_model() const {
  return {model,          data_file_of(model), pulsar2_model, data_file_of(pulsar2_model),
          pulsar2_config, layer_configs,       page,          report};
}

std::string file_fingerprint(const Path& file) {
  Fingerprint fingerprint;
  fingerprint.add_file(file);
  return fingerprint.hex();
}

std::set<Path> files_written_by_tare(const Path& folder, const BuildFiles& names, std::string_view page_prefix) {
  std::set<Path> ours;
  add_known_by_prefix(folder, names, page_prefix, ours);
  const Json report = read_report(folder / names.report);
  if (report.is_null()) return ours;
  ours.insert(names.report);
  if (find_member(report, "layer_configs_file") != nullptr) ours.insert(names.layer_configs);
  const Json* listed = find_member(report, "files");
  for (const Path& name : names.named_after_model()) {
    const Json* checksum = listed != nullptr ? find_member(*listed, name.string()) : nullptr;
    if (checksum == nullptr || !checksum->is_string() || !is_file(folder / name)) continue;
    ours.erase(name);
    if (file_fingerprint(folder / name) == checksum->get_ref<const std::string&>()) ours.insert(name);
  }
  return ours;
}

}  // namespace tare
