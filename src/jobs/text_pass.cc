#include "jobs/text_pass.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/environment.h"
#include "io/fingerprint.h"
#include "jobs/journal.h"
#include "tare/version.h"

namespace tare {
namespace {

std::string fingerprint_of(const RunnableModel& model, const DecodingOptions& decoding, std::span<const Batch> batches,
                           DType compute) {
  Fingerprint fingerprint;
  fingerprint.add(fmt::format("{} {} {} {}", version(), dtype_name(compute), decoding.attention_window,
                              model.cache != nullptr ? model.cache->name : ""));
  for (const std::string& change : model.engine_changes) fingerprint.add(model.engine + change);
  fingerprint.add_model(model.checkpoint.folder);
  for (const Batch& batch : batches) {
    for (const Range window : batch.sequences) {
      fingerprint.add(std::as_bytes(std::span(batch.tokens).subspan(window.first, window.count)));
    }
  }
  return fingerprint.hex();
}

}  // namespace

Path spill_folder() {
  const Path chosen = environment_variable({"TMPDIR"});
  return !chosen.empty() ? chosen : "/var/tmp";  // /tmp is often memory.
}

TextPass::TextPass(const RunnableModel& model, const DecodingOptions& decoding, std::span<const Batch> batches,
                   DType compute, const Room& room, std::vector<std::string>& warnings)
    : checkpoint_(model.checkpoint),
      warnings_(warnings),
      loop_(checkpoint_, batches, compute, {room.memory, spill_folder()}) {
  try {
    waypoint_.emplace(unfinished_evaluations() / (fingerprint_of(model, decoding, batches, compute) + ".rows"),
                      loop_.store(), room.spilled);
  } catch (const Error& error) {
    give_up(error);
  }
}

void TextPass::give_up(const Error& error) {
  if (const std::string warning = unresumable_warning(error); std::ranges::count(warnings_, warning) == 0)
    warnings_.push_back(warning);
  forget();
  waypoint_.reset();
}

void TextPass::with_waypoint(const std::function<void(ActivationSnapshot&)>& use) {
  try {
    if (waypoint_) use(*waypoint_);
  } catch (const Error& error) {
    give_up(error);
  }
}

FinalStates TextPass::run(const ProgressSink& progress, const std::string& task) {
  LayerLoop::Hooks hooks;
  with_waypoint([&](ActivationSnapshot& waypoint) { hooks.first_layer = waypoint.load().layers; });
  hooks.after_branch = [&](const Step& step) {
    if (!step.ends_layer) return;
    with_waypoint([&](ActivationSnapshot& waypoint) { waypoint.pass({step.layer + 1, loop_.batches().size()}); });
  };
  loop_.run(hooks, progress, task);
  return loop_.finish_for_head();
}

void TextPass::forget() {
  if (waypoint_) waypoint_->remove();
}

}  // namespace tare
