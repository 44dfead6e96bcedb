// Writes a build's files to a staging folder, and then moves them into place together, with the model and the report
// last. It replaces only files that tare wrote, and none that the build reads.
#pragma once

#include <set>

#include "graph/config/config.h"

namespace tare {

// The names are relative to the output folder.
struct BuildFiles {
  Path model;
  Path report = beside_model(".report.json");
  Path page = beside_model(".report.html");
  Path pulsar2_config = beside_model(".pulsar2.json");
  Path pulsar2_model = beside_model(".pulsar2.onnx");
  Path layer_configs = beside_model(".layer_configs.json");
  Path analysis_table = "quant/debug/precision_analysis.txt";
  Path analysis_json = "quant/debug/precision_analysis.json";
  Path frontend = "frontend/optimized.onnx";

  // "model.quant.onnx" becomes "model.quant" + suffix.
  Path beside_model(const std::string& suffix) const { return model.stem().string() + suffix; }
  // Lists the model and the files named after it. Builds of other models in the folder share the rest.
  std::vector<Path> named_after_model() const;
};

// Gives the name of a model's external data.
Path data_file_of(const Path& model);

class BuildOutput {
 public:
  // Refuses an existing model, unless tare wrote it and `overwrite` is given. Every build's page starts with
  // `page_prefix`.
  BuildOutput(BuildConfig& config, const OnnxModel& source, bool overwrite, std::string page_prefix);
  BuildOutput(const BuildOutput&) = delete;
  BuildOutput& operator=(const BuildOutput&) = delete;
  ~BuildOutput();

  const Path& staging_folder() const { return staging_; }
  const Path& work_folder() const { return work_folder_; }

  // Gives the path of a job's ResumeLog. Until commit(), such files outlive the job, so that the same one can resume.
  Path resume_file(const std::string& identity);
  // Returns the job's result. If the job finds a fault in its input, any log that it began is dropped.
  template <class Job>
  auto run(const Job& job) {
    try {
      return job();
    } catch (const Error& error) {
      if (error.problem().fault == Fault::kInput && !new_log_.empty()) try_remove(new_log_);
      throw;
    }
  }

  // Refuses now, before the work, what commit() would refuse.
  void require_writable(const std::vector<Path>& planned) const { require_writable(planned, written_by_tare()); }
  // Gives the path at which to write the file that will have this name.
  Path stage(const Path& name);
  // Maps the name of each staged file that is named after the model to its fingerprint.
  Json fingerprints() const;
  // This also removes the files that an earlier build of this model has and this one lacks.
  void commit();

  const BuildFiles names;

 private:
  Path final_path(const Path& name) const { return folder_ / name; }
  std::vector<Path> staged_files() const;
  std::set<Path> known_by_prefix() const;
  std::set<Path> written_by_tare() const;
  bool is_input(const Path& name) const;
  void require_writable(const std::vector<Path>& planned, const std::set<Path>& ours) const;

  Path folder_;
  bool overwrite_;
  std::string page_prefix_;
  std::set<Path> inputs_;  // Links in these paths are resolved.
  Path staging_;
  Path work_folder_;
  Path new_log_;
  bool made_folder_ = false;
  bool committed_ = false;
  std::optional<File> lock_;
  std::vector<Path> staged_;
};

}  // namespace tare
