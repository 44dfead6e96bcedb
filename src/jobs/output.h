// What the commands that write a checkpoint share.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "layouts/checkpoint.h"
#include "layouts/writer.h"
#include "pipeline/resume.h"
#include "tare/tare.h"

namespace tare {

// Where MIXED_PRECISION saves its choice, within the output.
inline constexpr const char* kMixRecipeFile = "tare_recipe.yaml";
inline constexpr const char* kReportFile = "tare_report.json";
inline constexpr const char* kReportPage = "tare_report.html";
inline constexpr const char* kModelCardSection = "QUANTIZATION.md";
// These tell of one run, and are never copied from a source.
inline constexpr std::array kRunFiles{kMixRecipeFile, kReportFile, kReportPage, kModelCardSection};

int64_t parse_shard_size(const std::string& option);
// An Error for an unknown name.
const Layout& require_layout(const std::string& name);

struct PlannedOutput {
  PlannedOutput(std::shared_ptr<const Checkpoint> checkpoint, const Layout& chosen, Plan decided, int64_t shard_bytes);

  int64_t total_bytes() const;
  Engines engines() const { return layout_engines & source->model.engines; }

  std::shared_ptr<const Checkpoint> source;
  const Layout& layout;
  Plan plan;
  Engines layout_engines;  // Given a family that they have.
  std::vector<Shard> shards;
  std::vector<std::string> warnings;
};

// Before any download, so that a refusal comes at once.
void check_output(const std::string& output, std::initializer_list<std::string> inputs);

// Runs a job in the output's staging folder, from where an earlier run left it.
Report write_resumably(const Path& output, bool overwrite, const std::function<Report(Staging&, Resume&)>& job);

struct SideFiles {
  std::vector<std::string> copied;
  std::vector<std::string> skipped;  // The source's entries that are neither copied nor rewritten.
};

// Fills a staging folder.
class OutputWriter {
 public:
  // `spilled_bytes` is what else the job will keep on that disk.
  OutputWriter(const PlannedOutput& planned, Staging& staging, Resume& resume, int64_t spilled_bytes);

  ResultSink sink() {
    return [this](const LayerResult& result) { tensors_.write(result); };
  }
  void add_file(ConfigFile file) { configs_.push_back(std::move(file)); }
  const SideFiles& side_files() const { return side_files_; }
  // Adds the configs, and makes the output whole. With several ranks, Resume has settled.
  SideFiles commit();

 private:
  void stage_side_files() const;

  const PlannedOutput& planned_;
  Staging& staging_;
  std::vector<ConfigFile> configs_;
  SideFiles side_files_;
  ShardWriter& shards_;
  LayoutWriter tensors_;
};

}  // namespace tare
