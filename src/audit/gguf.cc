// The checks of `verify` that are particular to GGUF.
#include <fmt/format.h>

#include "audit/checks.h"
#include "gguf/gguf_model.h"
#include "layouts/gguf/reader.h"
#include "text/gguf_fidelity.h"
#include "text/gguf_tokenizer.h"
#include "text/tokenizer.h"

namespace tare {
namespace {

void audit_vocabulary(const GgufFiles& files, const Checkpoint& checkpoint, Findings& findings) {
  if (!has_gguf_tokenizer(files.keys))
    return findings.warning(files.keys.file(), "", "it has no tokenizer, so it cannot read text");
  const auto tokens = static_cast<int64_t>(vocabulary_key(files.keys, "tokens").json().size());
  if (tokens != checkpoint.model.vocabulary) {
    findings.error(files.keys.file(), "tokenizer.ggml.tokens",
                   fmt::format("it has {} tokens, but the embedding has {} rows", tokens, checkpoint.model.vocabulary));
  }
  try {
    Tokenizer::load(checkpoint.folder);
  } catch (const Error& error) {
    if (error.problem().fault != Fault::kInput) throw;
    findings.warning(error.problem().file, error.problem().place, error.problem().cause);
  }
}

}  // namespace

std::optional<Checkpoint> open_gguf_for_audit(const Path& path, Findings& findings) {
  try {
    const GgufFiles files = read_gguf(path);
    Checkpoint checkpoint = open_gguf(path, files, findings.complain());
    audit_vocabulary(files, checkpoint, findings);
    return checkpoint;
  } catch (const Error& error) {
    // A file is not at fault for what tare lacks, nor is a folder for holding several.
    const Problem& problem = error.problem();
    if (problem.fault != Fault::kInput || problem.place == "general.architecture" || is_folder(problem.file) ||
        problem.cause.ends_with(kUndecodedType)) {
      throw;
    }
    findings.complain()(problem);
    findings.skip("everything else", "the model cannot be opened");
    return std::nullopt;
  }
}

WeightErrors compare_gguf(const Path& path, const Checkpoint& source, Provenance& provenance, Findings& findings,
                          const ProgressSink& progress_sink) {
  const GgufFiles files = read_gguf(path);
  const std::string file = files.keys.file();
  if (const std::string setting = gguf_difference(files, source.model); !setting.empty()) {
    findings.error(
        file, "",
        fmt::format("its keys make another model than {} does: they differ in the {}", source.config.file(), setting));
    findings.skip("the weights' error, and what was lost or changed", "the two are different models");
    return {};
  }
  if (has_gguf_tokenizer(files.keys) && Tokenizer::exists_in(source.folder)) {
    std::vector<std::string> differences;
    findings.attempt([&] { compare_with_gguf(Tokenizer::load(source.folder), files.keys, differences); });
    for (const std::string& difference : differences) findings.note(difference);
  }
  const int64_t errors = findings.error_count();
  const Checkpoint checkpoint = open_gguf_as(path, files, source.config, source.model, findings.complain());
  if (findings.error_count() > errors) return {};
  return compare_tensors(checkpoint, source, provenance, findings, progress_sink);
}

}  // namespace tare
