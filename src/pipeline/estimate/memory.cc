#include "pipeline/estimate/memory.h"

#include <algorithm>

#include "base/ranks.h"
#include "base/sizes.h"
#include "kernels/matmul.h"
#include "layouts/writer.h"
#include "methods/gptq.h"
#include "pipeline/quantize/observations.h"
#include "transforms/transform.h"

namespace tare {
namespace {

constexpr int64_t kFloat = sizeof(float);

int64_t running_memory(const Model& model, const Workload& workload, DType compute) {
  int64_t weights = 0;
  int64_t scratch = 0;
  int64_t routing = 0;
  for (const Step& step : steps_of(model)) {
    weights = std::max({weights, step.common, step.per_expert});
    scratch = std::max(scratch, step.scratch_values(workload.longest_batch));
    if (step.experts != nullptr)
      routing = 2 * workload.tokens * step.experts->routing.chosen * Assignment::kBytesPerToken;
  }
  // The arena leaves gaps, and scratch buffers serve branches of two shapes in turn.
  return (weights * dtype_bytes(compute) * 33 / 32) + (scratch * kFloat * 3 / 2) + routing;
}

// Bounds the memory of one pass through the model.
int64_t pass_memory(const Checkpoint& checkpoint, const Workload& workload, DType compute) {
  int64_t band = 0;
  for (const Site& site : checkpoint.inventory.sites) {
    for (const MatrixSpec& linear : site.linears) {
      // A band is read, transposed, converted and encoded; running and rounding each have their own copy of it.
      const TensorInfo* tensor = checkpoint.weights->find(linear.weight_name());
      if (tensor == nullptr || tensor->shape != linear.stored_shape()) continue;  // `verify` goes on past faults.
      const int64_t element = dtype_bytes(tensor->dtype);
      const int64_t per_value = ((linear.transposed ? 3 : 2) * element) + dtype_bytes(operand_type(compute)) + 2;
      if (site.role != Role::kHead) band = std::max(band, linear.bands()[0].count * linear.cols * per_value);
    }
  }
  return band + checkpoint.reading_memory +
         (workload.tokens > 0 ? running_memory(checkpoint.model, workload, compute) : 0);
}

// oneDNN generates code for each number of rows, and keeps the latest 64. Experts get any number, and batches of short
// windows differ in size.
int64_t generated_code(const Model& model, const Workload& workload) {
  constexpr int64_t kMostProducts = 64;
  constexpr int64_t kPerBatch = 8;
  if (workload.tokens == 0) return 0;
  const int64_t later_batches = divide_up(2 * std::max<int64_t>(workload.tokens - kTokensAtOnce, 0), kTokensAtOnce);
  return (model.has_experts() ? kMostProducts : std::min(kMostProducts, later_batches * kPerBatch)) * 900 * kKiB;
}

// The tokenizer is parsed and the text is cut before the model runs, and their memory is then given back.
int64_t tokenizing_memory(const Model& model, const Workload& workload) {
  constexpr int64_t kPerTokenOfVocabulary = 900;  // This allows two merges for each, as Llama 3 and Gemma have.
  constexpr int64_t kPerToken = 320;              // BPE may take the whole text as one word.
  return workload.tokens > 0 ? (kPerTokenOfVocabulary * model.vocabulary) + (kPerToken * workload.tokens) : 0;
}

// A job's fixed memory covers the model's parameters. A checkpoint may also have other tensors, and each quantized
// linear is up to four, which are held also where they are read as floats.
int64_t stored_tensor_memory(const Checkpoint& checkpoint) {
  constexpr int64_t kPerTensor = 4 * kKiB;
  const int64_t parameters = std::ssize(checkpoint.inventory.parameters);
  const int64_t others = std::max<int64_t>(std::ssize(checkpoint.weights->tensors()) - parameters, 0);
  return kPerTensor * (others + (checkpoint.declarations.empty() ? 0 : parameters + others));
}

// Adds what a job holds once, however many passes it has at a time.
int64_t with_overheads(int64_t bytes, const Checkpoint& checkpoint, const Workload& workload) {
  constexpr int64_t kPerToken = 48;  // It covers a few copies of its id, and its share of a short window's vectors.
  return stored_tensor_memory(checkpoint) + (kPerToken * workload.tokens) +
         std::max(bytes + generated_code(checkpoint.model, workload), tokenizing_memory(checkpoint.model, workload));
}

// Bounds what GPTQ holds beside its two passes over the branch: the branch's codes and one site's Hessian.
int64_t solving_memory(const Checkpoint& checkpoint, const Plan& plan, const Workload& workload) {
  int64_t most = 0;
  for (const Step& step : steps_of(checkpoint.model)) {
    for (const Site& site : step.parts.sites) {
      if (!plan.takes(site, kSolver)) continue;
      const int64_t inputs = site.linears[0].cols;
      const int64_t outputs = outputs_of(site);
      const int64_t wanted = site.split == Split::kInputs ? outputs : std::min(outputs, inputs);
      const int64_t rows = kFloat * workload.longest_batch * ((3 * inputs) + wanted);
      // A rank holds every rank's expert during the exchange, and its own Hessian while it adds to another's.
      const bool shared = world().count() > 1 && site.role == Role::kExpert;
      const int64_t codes = (step.common + (step.per_expert * (shared ? 2 * world().count() : 1))) * 9 / 8;
      most = std::max(most, ((shared ? 2 : 1) * HessianAccumulator::memory(wanted, inputs, workload.longest_batch)) +
                                Solver::memory(outputs, inputs) + rows + codes);
    }
  }
  const MatrixSpec head = checkpoint.model.head();
  if (!plan.takes({Role::kHead, {head}}, kSolver)) return most;
  return std::max(most, HessianAccumulator::memory(head.cols, head.cols, workload.longest_batch) +
                            Solver::memory(head.rows, head.cols) + (3 * kFloat * workload.longest_batch * head.cols));
}

// A matrix whose rows are rotated is held whole.
int64_t rearranging_memory(const Checkpoint& checkpoint, const Plan& plan) {
  int64_t most = 0;
  for (const Site& site : checkpoint.inventory.sites) {
    for (const Transform& transform : all_transforms()) {
      if (transform.mixed_rows == nullptr || !plan.takes(site, transform.step)) continue;
      const MatrixSpec* matrix = transform.mixed_rows(site);
      most = std::max(most, matrix->rows * matrix->cols);
    }
  }
  return most * kFloat;
}

}  // namespace

int64_t activation_bytes(const Model& model, const Plan& plan, int64_t tokens) {
  const int64_t per_loop = model.stream_width() + (model.has_experts() ? model.width : 0);
  return tokens * kFloat * (plan.solves() ? (2 * per_loop) + model.stream_width() + widest_ending(model) : per_loop);
}

int64_t tensor_memory(int64_t count) { return count * 3 * kKiB; }

int64_t working_memory(const Checkpoint& checkpoint, const Workload& workload, DType compute) {
  return with_overheads(pass_memory(checkpoint, workload, compute), checkpoint, workload);
}

int64_t quantizing_memory(const Checkpoint& checkpoint, const Layout& layout, const Plan& plan,
                          const Workload& workload, DType compute) {
  const MethodSteps steps = plan.steps();
  // A smoothed band is held as F32 too, and the search decodes each of its candidates.
  const int64_t per_value =
      ((steps & (kSurveyingSteps | kSolver)) != 0 ? 7 * kFloat : 0) + (layout.holds_codes() ? 1 : kFloat);
  int64_t band = 0;
  for (const Decision& decision : plan.decisions) {
    if (decision.matrix && plan.treatment_of(*decision.matrix) != nullptr) {
      band = std::max(band, decision.matrix->bands()[0].count * decision.matrix->cols);
    }
  }
  int64_t surveyed = 0;
  if ((steps & kSurveyingSteps) != 0) {
    for (const Step& step : steps_of(checkpoint.model)) {
      // A rank also holds its own and one other's, as they are sent and merged.
      surveyed = std::max(surveyed, (world().count() > 1 ? 4 : 2) * Observations::memory(plan, step.parts));
    }
  }
  const int64_t pass = pass_memory(checkpoint, workload, compute);
  const int64_t solving = (steps & kSolver) != 0 ? (2 * pass) + solving_memory(checkpoint, plan, workload) : 0;
  const int64_t rearranging = (steps & kTransformSteps) != 0 ? rearranging_memory(checkpoint, plan) : 0;
  const int64_t own = pass + (band * per_value) + surveyed + solving + rearranging + writing_memory(layout, plan);
  // GGUF's planning holds the tokenizer twice, as it is in the source and as it reads back, and then keeps its header.
  const int64_t vocabulary = layout.is_gguf() ? checkpoint.model.vocabulary : 0;
  return with_overheads(std::max(own, 1200 * vocabulary) + (200 * vocabulary), checkpoint, workload);
}

int64_t saved_stream_bytes(const Model& model, const Plan& plan, int64_t tokens, bool resumed) {
  const int64_t sets = std::min<int64_t>(std::ssize(model.layers) - 1, resumed ? 1 : 2);
  return sets * (plan.solves() ? 2 : 1) * tokens * model.stream_width() * kFloat;
}

}  // namespace tare
