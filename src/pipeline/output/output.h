// The planned output of `quantize` and `convert`, and the writer that stages it and moves it into place.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engines/claims.h"
#include "layouts/checkpoint.h"
#include "layouts/gguf/output.h"
#include "layouts/writer.h"
#include "pipeline/output/side_file_copy.h"
#include "pipeline/resume/own_files.h"
#include "pipeline/resume/resume.h"
#include "tare/tare.h"

namespace tare {

// Returns 0 if the option is not given.
int64_t parse_shard_size(const std::string& option);
inline constexpr int64_t kUsualShardBytes =
    5'000'000'000;  // GGUF is split only on request, since Ollama takes one file.
// Throws an Error for an unknown name.
const Layout& require_layout(const std::string& name);

struct PlannedOutput {
  PlannedOutput(std::shared_ptr<const Checkpoint> checkpoint, const Layout& chosen, Plan decided, int64_t shard_bytes,
                const Gpu* gpu = nullptr);

  int64_t total_bytes() const;  // It counts a GGUF file's header, which holds the tokenizer, but no other.

  std::shared_ptr<const Checkpoint> source;
  const Layout& layout;
  Plan plan;
  std::shared_ptr<const GgufOutput> gguf;  // This is null in any other layout.
  std::vector<Shard> shards;
  Claims claims;
  std::vector<std::string> warnings;
};

// Refuses an output that is missing or would overwrite an input. Call it before any download.
void check_output(const std::string& output, std::initializer_list<std::string> inputs);

// Runs a job in the output's staging folder, from where an earlier run left it.
Report write_resumably(const Path& output, bool overwrite, const std::function<Report(Staging&, Resume&)>& job);

// Gives the source's folder, and downloads it if need be. From here on, `resume` watches it for changes.
Path locate_source(ModelRequest request, const Staging& staging, Resume& resume);

// Fills a staging folder. The tensors of a plan that distills go to a draft first.
class OutputWriter {
 public:
  // `spilled_bytes` is what else the job will keep on that disk.
  OutputWriter(const PlannedOutput& planned, Staging& staging, Resume& resume, int64_t spilled_bytes,
               SideFileCopy::BasisUse basis);

  const ResultSink& sink() const { return sink_; }
  void add_file(ConfigFile file) { configs_.push_back(std::move(file)); }
  const SideFiles& side_files() const { return copy_.files(); }
  // Makes the draft a checkpoint, and returns its folder. Only the first rank calls this and the next.
  Path complete_draft();
  // Writes the output's tensors: those that `revise` passes on, and the others as the draft has them.
  void revise_draft(const std::function<void(const ResultSink&)>& revise);
  // Makes the staging folder a checkpoint that the first rank can open. With several ranks, call Resume::settle
  // first.
  void complete();
  // Completes the folder, with any files that were added since, and moves it into place.
  void commit();

 private:
  void stage_side_files();

  const PlannedOutput& planned_;
  Staging& staging_;
  Resume& resume_;
  SideFileCopy copy_;
  std::vector<ConfigFile> configs_;
  Path first_folder_;  // The sink writes here.
  ShardWriter& shards_;
  ResultSink sink_;
  std::optional<std::map<std::string, uint32_t>> checksums_;  // The shards have these once they are complete.
};

}  // namespace tare
