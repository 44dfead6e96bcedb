#include "pipeline/evaluate/text_pass.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/disk_space.h"
#include "base/environment.h"
#include "base/strings.h"
#include "eval/tasks/journal.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/resume/activation_snapshot.h"
#include "pipeline/run/layer_loop.h"
#include "tare/version.h"

namespace tare {
namespace {

// The fingerprint names the snapshot, so it covers everything that the activations depend on.
std::string pass_fingerprint(const RunnableModel& model, std::span<const Batch> batches, DType compute) {
  Fingerprint fingerprint;
  fingerprint.add(fmt::format("{} {} {} {}", version(), dtype_name(compute), model.decoding.attention_window,
                              model.cache != nullptr ? model.cache->name : ""));
  model.add_to(fingerprint);
  for (const Batch& batch : batches) {
    for (const Range window : batch.sequences) {
      fingerprint.add(std::as_bytes(std::span(batch.tokens).subspan(window.first, window.count)));
    }
    for (const auto& sample : batch.embedded) {
      if (sample) fingerprint.add(sample->fingerprint());
    }
  }
  return fingerprint.hex();
}

std::vector<Batch> scored_batches(const Windows& windows) {
  std::vector<Batch> batches = batches_of(windows);
  auto batch = batches.begin();
  for (const std::vector<bool>& scored : windows.scored) {
    append(batch->scored, scored);
    if (std::ssize(batch->scored) == batch->size()) ++batch;
  }
  return batches;
}

// Takes this rank's batches through one model, up to its LM head. If no snapshot can be kept, it runs without one and
// adds a warning.
class TextPass {
 public:
  // The snapshot leaves `spilled` bytes of its disk free, since the activations may spill to the same one.
  TextPass(const RunnableModel& model, std::span<const Batch> batches, DType compute, StoreLimits& limits,
           int64_t spilled, std::vector<std::string>& warnings)
      : warnings_(warnings), loop_(model.checkpoint, batches, compute, limits) {
    warn_on_error([&] {
      snapshot_.emplace(unfinished_evaluations() / (pass_fingerprint(model, batches, compute) + ".rows"), loop_.store(),
                        spilled);
    });
  }

  // The result is valid while the pass lives.
  FinalStates run(const ProgressSink& progress, const std::string& title) {
    LayerLoop::Hooks hooks;
    if (snapshot_) warn_on_error([&] { hooks.first_layer = snapshot_->load().layers; });
    hooks.after_branch = [&](const Step& step) {
      if (snapshot_ && step.ends_layer)
        warn_on_error([&] { snapshot_->save_if_due({step.layer + 1, loop_.batches().size()}); });
    };
    loop_.run(hooks, progress, title);
    return loop_.finish_for_head();
  }

  void remove_snapshot() {
    if (snapshot_) snapshot_->remove();
  }

 private:
  void warn_on_error(const std::function<void()>& use_snapshot) {
    try {
      use_snapshot();
    } catch (const Error& error) {
      add_once(warnings_, unresumable_warning(error));
      remove_snapshot();
      snapshot_.reset();
    }
  }

  std::vector<std::string>& warnings_;
  LayerLoop loop_;
  std::optional<ActivationSnapshot> snapshot_;
};

}  // namespace

Path spill_folder() {
  const Path chosen = environment_variable({"TMPDIR"});
  return !chosen.empty() ? chosen : "/var/tmp";  // /tmp is often a tmpfs, which would use memory.
}

Metrics measure_text(const ModelPair& models, const Windows& windows, Resources& resources,
                     const ProgressSink& progress, std::vector<std::string>& warnings) {
  const Checkpoint& model = models.model.checkpoint;
  const Checkpoint* source = models.source ? &models.source->checkpoint : nullptr;
  const std::vector<Batch> batches = world().share_of(scored_batches(windows));
  const auto needs = [&](const Checkpoint& checkpoint) {
    return working_memory(checkpoint, workload_of(batches), resources.compute) +
           measuring_memory(checkpoint.model.head(), windows.tokens());
  };
  // The two models run one after the other, but the headers of each stay open.
  const auto working = [&] {
    if (source == nullptr) return needs(model);
    return std::max(needs(model), needs(*source)) + tensor_memory(std::ssize(source->weights->tensors()));
  };
  resources.fit(working, model.inventory, warnings);
  StoreLimits limits = resources.store_limits(working(), model.inventory, spill_folder());
  const auto activations = [&](const Checkpoint* checkpoint) {
    return checkpoint != nullptr ? activation_bytes(checkpoint->model, Plan(), workload_of(batches).tokens) : 0;
  };
  const int64_t spilled = limits.spilled(activations(&model) + activations(source));
  require_disk_space(spill_folder(), spilled, "the evaluation",
                     "set TMPDIR to another disk, raise --max-memory, or use fewer samples");

  TextPass model_pass(models.model, batches, resources.compute, limits, spilled, warnings);
  resources.announce(warnings);
  const FinalStates model_states = model_pass.run(progress, "running the model");
  std::optional<TextPass> source_pass;
  std::optional<FinalStates> source_states;
  if (models.source) {
    source_pass.emplace(*models.source, batches, resources.compute, limits, spilled, warnings);
    source_states.emplace(source_pass->run(progress, "running the source"));
  }
  const Metrics metrics = measure(batches, model_states, source_states ? &*source_states : nullptr, world(), progress);
  model_pass.remove_snapshot();
  if (source_pass) source_pass->remove_snapshot();
  return metrics;
}

}  // namespace tare
