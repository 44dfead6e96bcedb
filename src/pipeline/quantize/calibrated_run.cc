#include "pipeline/quantize/calibrated_run.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "pipeline/estimate/memory.h"

namespace tare {

CalibratedRun::CalibratedRun(const Checkpoint& source, const Plan& plan, std::vector<Batch> batches, DType compute,
                             StoreLimits limits, Heartbeat& heartbeat)
    : source_(source),
      plan_(plan),
      batches_(std::move(batches)),
      limits_(std::move(limits)),
      reference_(source, batches_, compute, limits_),
      streams_{&reference_.store()} {
  if (!plan.solves()) return;
  quantized_ = std::make_unique<CalibrationStream>(source, plan, reference_, compute, limits_,
                                                   [&heartbeat] { heartbeat.beat(); });
  streams_.push_back(&quantized_->store());
}

int64_t CalibratedRun::disk_bytes(const Resume& resume) const {
  return reference_.spilled_bytes() + (quantized_ ? quantized_->spilled_bytes() : 0) +
         saved_stream_bytes(source_.model, plan_, workload_of(batches_).tokens, resume.layers() > 0);
}

void CalibratedRun::run(Quantizer& quantizer, Resume& resume, const ProgressSink& progress) {
  if (resume.layers() > 0) {
    resume.load_streams(streams_);
  } else if (quantized_) {
    quantized_->embed();
  }
  const auto before = [&](const Step& step) {
    quantizer.start(step.parts);
    if (quantized_) quantized_->start(step);
  };
  const auto after = [&](const Step& step) {
    quantizer.finish(step.parts, quantized_.get());
    resume.complete_save();
    if (step.ends_layer && step.layer + 1 < std::ssize(source_.model.layers)) {
      resume.save(quantizer.take_record(), step.layer + 1, streams_);
    }
  };
  reference_.run({&quantizer.observer(), &quantizer.weights(), before, after, resume.layers()}, progress, "quantizing");
  round_ends(quantizer);
}

void CalibratedRun::round_ends(Quantizer& quantizer) {
  Inventory unsolved;
  std::vector<Site> sites = plan_.tables;
  std::ranges::copy_if(source_.inventory.sites, std::back_inserter(sites), [&](const Site& site) {
    return site.role >= Role::kEmbedding && plan_.treatment_of(site) != nullptr;
  });
  for (const Site& site : sites) {
    if (site.role == Role::kHead) reference_.finish();
    if (plan_.takes(site, kSolver)) {
      quantizer.finish_alone(site, quantized_->hessian_of_head(site));
      continue;
    }
    unsolved.sites.push_back(site);
    Buffer spilled;
    for (size_t batch = 0; batch < batches_.size() && site.role == Role::kHead; ++batch)
      quantizer.observer().see_input(site, reference_.final_states(batch, spilled));
  }
  if (!unsolved.sites.empty()) quantizer.finish(unsolved, nullptr);
}

}  // namespace tare
