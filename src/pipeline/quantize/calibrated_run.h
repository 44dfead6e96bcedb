// Takes this rank's part of the calibration text through the source model and, if the plan uses the solver, through the
// quantized model too.
#pragma once

#include <memory>
#include <vector>

#include "pipeline/quantize/calibration_stream.h"
#include "pipeline/quantize/quantizer.h"

namespace tare {

class CalibratedRun {
 public:
  CalibratedRun(const Checkpoint& source, const Plan& plan, std::vector<Batch> batches, DType compute,
                StoreLimits limits, Heartbeat& heartbeat);

  // Counts the spilled activations and the streams saved for resuming: those after a layer, and those before it unless
  // they are already on disk.
  int64_t disk_bytes(const Resume& resume) const;
  void run(Quantizer& quantizer, Resume& resume, const ProgressSink& progress);

 private:
  // Rounds what lies before and after the layers: the embeddings and the head.
  void round_ends(Quantizer& quantizer);

  const Checkpoint& source_;
  const Plan& plan_;
  std::vector<Batch> batches_;
  StoreLimits limits_;
  LayerLoop reference_;
  std::unique_ptr<CalibrationStream> quantized_;
  std::vector<ActivationStore*> streams_;
};

}  // namespace tare
