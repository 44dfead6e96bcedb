// Trains a solved model's scales and norms on its KL from the source (Hinton et al. 2015, arXiv:1503.02531).
#pragma once

#include "pipeline/distill/training_text.h"
#include "pipeline/output/output.h"

namespace tare {

struct DistillationRecord {
  int64_t tokens = 0;
  int64_t steps = 0;
  int64_t resumed_steps = 0;
  // These are mean KLs on the held-back text, in nats.
  double kl_before = 0;
  double kl_after = 0;

  bool is_kept() const { return kl_after < kl_before; }
};

// Throws an Error if the plan distills a model that has no backward pass, or that cannot write text.
void require_distillable(const PlannedOutput& planned);

// Turns the writer's draft into its output, on this rank alone. It saves its progress in the staging folder, and goes
// on from what it finds there.
DistillationRecord distill(const PlannedOutput& planned, const TrainingText& text, const Resources& resources,
                           const Staging& staging, OutputWriter& writer, const ProgressSink& sink);

// What distill() needs, from the plan alone. Sizes are in bytes, and all is 0 if the plan does not distill.
struct DistillationCost {
  DistillationCost(const PlannedOutput& planned, DType compute);

  int64_t working_memory = 0;
  int64_t activations = 0;    // These can spill.
  int64_t disk = 0;           // This is beside the output and what spills.
  int64_t source_tokens = 0;  // The source runs on this many at once.
  double products_per_token = 0;
};

}  // namespace tare
