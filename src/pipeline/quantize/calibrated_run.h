#pragma once

#include <memory>
#include <vector>

#include "pipeline/quantize/follower.h"
#include "pipeline/quantize/quantizer.h"

namespace tare {

// This rank's part of the text, on its way through the source and, for a solver, through the quantized model.
class CalibratedRun {
 public:
  CalibratedRun(const Checkpoint& source, const Plan& plan, std::vector<Batch> batches, DType compute,
                const StoreLimits& limits, Heartbeat& pulse);

  // What spills, and the saved streams: those after a layer, and those before it unless they are there already.
  int64_t disk_bytes(const Resume& resume) const;
  void run(Quantizer& quantizer, Resume& resume, const ProgressSink& progress);

 private:
  void round_head(Quantizer& quantizer);

  const Checkpoint& source_;
  const Plan& plan_;
  std::vector<Batch> batches_;
  LayerLoop loop_;
  std::unique_ptr<Follower> follower_;
  std::vector<ActivationStore*> streams_;
};

}  // namespace tare
