#include "graph/output/output_folder.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/onnx/onnx_file.h"
#include "graph/output/pulsar2_config.h"
#include "io/fingerprint.h"
#include "io/model_files.h"

namespace tare {
namespace {

constexpr const char* kResumeSuffix = ".resume";

Path model_name(BuildConfig& config) {
  const Field field = config.root["output_name"];
  if (field.string_or("").empty()) return kUsualModelName;
  Path name = field.string();
  if (!is_inner_name(field.string()) || name.has_parent_path()) field.fail_type("a file's name, with no folder");
  if (name.extension() == ".axmodel") {
    name.replace_extension(".quant.onnx");
    config.note("output_name", fmt::format("the model is {}, since tare writes ONNX and not .axmodel", name.string()));
  }
  return name;
}

bool starts_with(const Path& file, std::string_view start) {
  return is_file(file) && read_start(file, std::ssize(start)) == start;
}

// Gives null unless the file is a build's report.
Json read_report(const Path& file) {
  if (!is_file(file)) return {};
  try {
    Json report = parse_json(read_file(file, kGiB), JsonSyntax::kStrict, file);
    return find_member(report, "report_version") != nullptr && find_member(report, "opset") != nullptr ? report
                                                                                                       : Json();
  } catch (const Error& error) {
    if (error.problem().fault != Fault::kInput) throw;
    return {};
  }
}

std::string file_fingerprint(const Path& file) {
  Fingerprint fingerprint;
  fingerprint.add_file(file);
  return fingerprint.hex();
}

}  // namespace

Path data_file_of(const Path& model) { return model.string() + kDataSuffix; }

std::vector<Path> BuildFiles::named_after_model() const {
  return {model,          data_file_of(model), pulsar2_model, data_file_of(pulsar2_model),
          pulsar2_config, layer_configs,       page,          report};
}

BuildOutput::BuildOutput(BuildConfig& config, const OnnxModel& source, bool overwrite, std::string page_prefix)
    : names{model_name(config)},
      folder_(config.root["output_dir"].string()),
      overwrite_(overwrite),
      page_prefix_(std::move(page_prefix)) {
  if (!config.root.file().empty()) inputs_.insert(real_path(config.root.file()));
  for (const auto& [path, stamp] : source.stamps) inputs_.insert(real_path(path));
  require_writable({names.model});
  const Path staging = folder_ / fmt::format(".{}.partial", names.model.string());
  made_folder_ = !path_exists(folder_);
  make_folders(staging);
  lock_ = File::open_or_create(staging / ".lock");
  if (!lock_->try_lock())
    throw Error({.file = final_path(names.model),
                 .cause = "another build is writing it",
                 .remedy = "wait for that build to end"});
  staging_ = staging;
  work_folder_ = config.root["work_dir"].string_or("").empty() ? staging_ : Path(config.root["work_dir"].string());
  make_folders(work_folder_);
}

BuildOutput::~BuildOutput() {
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(staging_, ignored), end; entry != end; entry.increment(ignored)) {
    if (committed_ || entry->path().extension() != kResumeSuffix) try_remove(entry->path());
  }
  remove_if_empty(staging_);
  if (made_folder_) remove_if_empty(folder_);
}

Path BuildOutput::resume_file(const std::string& identity) {
  const Path file = staging_ / (identity + kResumeSuffix);
  if (!path_exists(file)) new_log_ = file;
  return file;
}

std::set<Path> BuildOutput::known_by_prefix() const {
  std::set<Path> ours;
  for (const Path& name : {names.model, names.pulsar2_model, names.frontend}) {
    if (!is_file(folder_ / name) || !is_written_by_tare(folder_ / name)) continue;
    ours.insert(name);
    // The data file of a model with only small constants is empty.
    const Path data = folder_ / data_file_of(name);
    if (is_file(data) && (File::open(data).size() == 0 || read_onnx(folder_ / name, false).external_data))
      ours.insert(data_file_of(name));
  }
  if (starts_with(folder_ / names.page, page_prefix_)) ours.insert(names.page);
  if (starts_with(folder_ / names.pulsar2_config, kPulsar2ConfigPrefix)) ours.insert(names.pulsar2_config);
  if (!starts_with(folder_ / names.analysis_json, "{\n  \"report_version\": 1,\n  \"method\": ")) return ours;
  ours.insert(names.analysis_json);
  if (starts_with(folder_ / names.analysis_table, "Operator  ")) ours.insert(names.analysis_table);
  return ours;
}

// A file that the earlier report lists must still have its fingerprint. Any other, such as a file of release 0.1, is
// recognized by its first bytes.
std::set<Path> BuildOutput::written_by_tare() const {
  std::set<Path> ours = known_by_prefix();
  const Json report = read_report(folder_ / names.report);
  if (report.is_null()) return ours;
  ours.insert(names.report);
  if (find_member(report, "layer_configs_file") != nullptr) ours.insert(names.layer_configs);
  const Json* listed = find_member(report, "files");
  for (const Path& name : names.named_after_model()) {
    const Json* checksum = listed != nullptr ? find_member(*listed, name.string()) : nullptr;
    if (checksum == nullptr || !checksum->is_string() || !is_file(folder_ / name)) continue;
    ours.erase(name);
    if (file_fingerprint(folder_ / name) == checksum->get_ref<const std::string&>()) ours.insert(name);
  }
  return ours;
}

bool BuildOutput::is_input(const Path& name) const { return inputs_.contains(real_path(final_path(name))); }

void BuildOutput::require_writable(const std::vector<Path>& planned, const std::set<Path>& ours) const {
  for (const Path& name : planned) {
    const Path path = final_path(name);
    if (!path_exists(path)) continue;
    const auto refuse = [&](const char* cause) {
      throw Error({.file = path, .cause = cause, .remedy = "write to another folder, or under another name"});
    };
    if (is_input(name)) refuse("it is the input");
    if (is_folder(path)) refuse("it is a folder");
    if (!ours.contains(name)) refuse("it is in the way, and tare did not write it, or it has been changed since");
  }
  if (path_exists(final_path(names.model)) && !overwrite_) {
    throw Error(
        {.file = final_path(names.model), .cause = "it is there already", .remedy = "give --overwrite to replace it"});
  }
}

Path BuildOutput::stage(const Path& name) {
  make_folders((staging_ / name).parent_path());
  remove_path(staging_ / data_file_of(name));
  staged_.push_back(name);
  return staging_ / name;
}

std::vector<Path> BuildOutput::staged_files() const {
  std::vector<Path> files;
  for (const Path& name : staged_) {
    if (is_file(staging_ / data_file_of(name))) files.push_back(data_file_of(name));
    files.push_back(name);
  }
  return files;
}

Json BuildOutput::fingerprints() const {
  JsonObject sums;
  for (const Path& name : staged_files()) {
    if (!name.has_parent_path()) sums.emplace_back(name.string(), file_fingerprint(staging_ / name));
  }
  return sums;
}

void BuildOutput::commit() {
  std::vector<Path> files = staged_files();
  const std::set<Path> ours = written_by_tare();
  require_writable(files, ours);
  const auto is_new = [&](const Path& name) { return contains(files, name); };
  for (const Path& name : names.named_after_model()) {
    // An earlier model must not be left to load with the new data, nor its report to vouch for the new files.
    const bool is_stale = !is_new(name) || is_new(data_file_of(name)) || name == names.report;
    if (is_stale && ours.contains(name) && !is_input(name)) remove_path(final_path(name));
  }
  std::ranges::stable_sort(files, {},
                           [&](const Path& name) { return std::pair(name == names.report, name == names.model); });
  for (const Path& name : files) {
    make_folders(final_path(name).parent_path());
    rename_path(staging_ / name, final_path(name));
  }
  sync_folder(folder_);
  committed_ = true;
}

}  // namespace tare
