// The checks of `tare verify`. Each reads a checkpoint and records what is wrong with it in Findings.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "audit/findings.h"
#include "audit/provenance.h"
#include "base/progress.h"
#include "engines/claims.h"

namespace tare {

using WeightErrors = std::vector<std::pair<std::string, double>>;  // Each linear's name and relative error.

// How large and how small the weights are, which bounds what the activations can be.
struct WeightExtremes {
  double gain = 1;
  double amplification = 1;
  bool has_vanishing_weights = false;

  // `peak` is the tensor's largest magnitude.
  void add_matrix(double peak, int64_t inputs);
  void add_vector(double peak);
};

struct Verification {
  Findings findings;
  std::optional<Checkpoint> checkpoint;  // None if it cannot be opened.
  std::optional<Claims> claims;
  WeightErrors errors;
  bool is_onnx = false;
};

// Opens as much of a checkpoint as can be read, and records every fault of its shards, index and tensor shapes.
std::optional<Checkpoint> open_for_audit(const Path& folder, Findings& findings);
// Does the same for a GGUF model, and checks its tokenizer. Throws an Error for an architecture or a type that tare
// lacks.
std::optional<Checkpoint> open_gguf_for_audit(const Path& path, Findings& findings);
// Finds disagreements within and between config files that do not keep tare itself from reading the checkpoint.
void audit_config_files(const Checkpoint& checkpoint, Findings& findings);
// Checks that the members of a fused layer are alike, as are a layer's experts, and that no layer lacks a pre-scale or
// cache scale that its peers have.
void audit_groups(const Checkpoint& checkpoint, Findings& findings);
// Asks each engine whether it loads the checkpoint. A target that does not is an error.
Claims audit_engines(const Checkpoint& checkpoint, const Engines& targets, const Gpu* gpu, Findings& findings);
// Checks that each linear is either quantized or excluded, as each engine reads the config file that it follows. An
// engine that would get one wrong loses its claim. With targets, only their faults are findings.
void audit_exclusions(const Checkpoint& checkpoint, const Engines& targets, Claims& claims, Findings& findings);
// Checks the tensors outside the decoder: those that nothing accounts for, and those of an MTP layer.
void audit_leftovers(const Checkpoint& checkpoint, Findings& findings);
// An inferred architecture has no list of required tensors, so this checks its layers and experts against each other,
// and against the customary keys of its config.
void audit_inferred(const Checkpoint& checkpoint, Findings& findings);
// Reads every tensor once, and finds the values that no sound checkpoint has. With `has_source`, it leaves the
// statistical tests out, since the comparison settles those.
void audit_values(const Checkpoint& checkpoint, bool has_source, Findings& findings, const ProgressSink& progress_sink);
// Judges the scales for activations and the KV cache, as the last part of audit_values.
void audit_static_scales(const Checkpoint& checkpoint, const WeightExtremes& extremes, Findings& findings);
// Turns the suspicions about an intact output of tare's into one note, since they then come from the source.
void settle_suspicions(Provenance& provenance, Findings& findings);

// Opens a source as floats, with its experts in the checkpoint's form.
Checkpoint open_source_of(const Checkpoint& checkpoint, const Path& folder);
// Finds the source's tensors that are lost, or changed by anything but rounding and function-preserving transforms.
WeightErrors compare_tensors(const Checkpoint& checkpoint, const Checkpoint& source, Provenance& provenance,
                             Findings& findings, const ProgressSink& progress_sink);
// Does that for a GGUF model, and compares its keys with the source's config and tokenizer.
WeightErrors compare_gguf(const Path& path, const Checkpoint& source, Provenance& provenance, Findings& findings,
                          const ProgressSink& progress_sink);
// Finds the source's side files and config settings that are lost or changed. The files in `reports` are not compared.
void compare_side_files(const Checkpoint& checkpoint, const Checkpoint& source, const std::set<Path>& reports,
                        Findings& findings);

// Records what was not checked. Throws if nothing failed only because none of the codes could be read.
void note_limits(const Checkpoint& checkpoint, Provenance& provenance, bool has_source, Findings& findings);

}  // namespace tare
