#pragma once

#include "graph/config.h"

namespace tare {

// The files of a build. They are written aside, and moved into the output folder together, the model last.
class BuildOutput {
 public:
  // Refuses to replace the source, and without `overwrite` an earlier model.
  BuildOutput(BuildConfig& config, const Path& source, bool overwrite);
  BuildOutput(const BuildOutput&) = delete;
  BuildOutput& operator=(const BuildOutput&) = delete;
  ~BuildOutput();

  const Path& model_name() const { return model_name_; }
  // "model.quant.onnx" becomes "model.quant" + suffix.
  Path beside_model(const std::string& suffix) const { return model_name_.stem().string() + suffix; }
  Path final_path(const Path& name) const { return folder_ / name; }
  const Path& work_folder() const { return work_folder_; }

  // Where to write the file that will have this name.
  Path stage(const Path& name);
  void commit();

 private:
  Path folder_;
  Path model_name_ = "model.quant.onnx";
  Path staging_;
  Path work_folder_;
  bool made_folder_ = false;
  std::optional<File> lock_;
  std::vector<Path> staged_;
};

// A config with which Pulsar2 would compile the quantized model, whose processors are already in it.
std::string pulsar2_config(const BuildConfig& config, const Path& model);

}  // namespace tare
