#include "jobs/build_output.h"

#include <fmt/format.h>

#include <ranges>

#include "graph/onnx_file.h"
#include "io/model_files.h"

namespace tare {

BuildOutput::BuildOutput(BuildConfig& config, const Path& source, bool overwrite)
    : folder_(config.root["output_dir"].string()) {
  const Field name = config.root["output_name"];
  if (!name.string_or("").empty()) {
    model_name_ = name.string();
    if (!is_inner_name(name.string()) || model_name_.has_parent_path()) name.fail_type("a file's name, with no folder");
    if (model_name_.extension() == ".axmodel") {
      model_name_.replace_extension(".quant.onnx");
      config.note("output_name", fmt::format("the model is {}, since it is no .axmodel", model_name_.string()));
    }
  }
  const Path model = final_path(model_name_);
  if (real_path(model) == real_path(source)) {
    throw Error({.file = model, .cause = "it is the input", .remedy = "choose another output_dir or output_name"});
  }
  if (is_folder(model)) throw Error({.file = model, .cause = "it is a folder", .remedy = "choose another output_name"});
  if (path_exists(model) && !overwrite) {
    throw Error({.file = model, .cause = "it is there already", .remedy = "give --overwrite to replace it"});
  }
  const Path staging = folder_ / fmt::format(".{}.partial", model_name_.string());
  made_folder_ = !path_exists(folder_);
  make_folders(staging);
  lock_ = File::open_or_create(staging / "lock");
  if (!lock_->try_lock())
    throw Error({.file = model, .cause = "another build is writing it", .remedy = "wait for that"});
  staging_ = staging;
  work_folder_ = config.root["work_dir"].string_or("").empty() ? staging_ : Path(config.root["work_dir"].string());
  make_folders(work_folder_);
}

BuildOutput::~BuildOutput() {
  try_remove(staging_);
  if (made_folder_) remove_if_empty(folder_);
}

Path BuildOutput::stage(const Path& name) {
  make_folders((staging_ / name).parent_path());
  remove_path(staging_ / (name.string() + kDataSuffix));
  staged_.push_back(name);
  return staging_ / name;
}

void BuildOutput::commit() {
  // An earlier model must not be left to load with the new data.
  const bool has_data = is_file(staging_ / (model_name_.string() + kDataSuffix));
  if (has_data) remove_path(final_path(model_name_));
  std::erase(staged_, model_name_);
  staged_.push_back(model_name_);
  for (const Path& name : staged_) {
    make_folders(final_path(name).parent_path());
    const Path data = name.string() + kDataSuffix;
    if (is_file(staging_ / data)) rename_path(staging_ / data, final_path(data));
    rename_path(staging_ / name, final_path(name));
  }
  sync_folder(folder_);
}

std::string pulsar2_config(const BuildConfig& config, const Path& model) {
  Json out = Json::Object{{"model_type", "QuantONNX"}, {"input", model.string()}};
  for (const char* key : {"output_dir", "target_hardware", "npu_mode", "compiler"}) {
    if (config.root[key].present()) out.set(key, config.root[key].json());
  }
  if (config.root["output_name"].string_or("").ends_with(".axmodel"))
    out.set("output_name", config.root["output_name"].json());
  Json quant = Json::Object();
  for (const char* key : {"input_configs", "conv_bias_data_type"}) {
    if (config.quant(key).present()) quant.set(key, config.quant(key).json());
  }
  out.set("quant", quant);
  return "// Written by tare, for `pulsar2 build --config`. Not tried on hardware, nor in Pulsar2.\n" + out.dump(2) +
         "\n";
}

}  // namespace tare
