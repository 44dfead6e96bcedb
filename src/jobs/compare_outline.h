// A model in the form in which `compare` plans each scheme.
#pragma once

#include <array>
#include <optional>

#include "pipeline/output/output.h"

namespace tare {

// A layer's experts have the same shapes and get the same treatment, so the first stands for all of them. DeepSeek-R1
// is then planned on 1,700 tensors in place of 46,000.
class FoldedModel {
 public:
  using Opener = std::function<Checkpoint(const Opening&)>;

  explicit FoldedModel(Opener open_whole) : open_whole_(std::move(open_whole)) {}

  // With one expert in each layer, and tensors that cannot be read. The whole is opened once for each form of experts.
  Checkpoint open(const Opening& opening);
  // What a plan for one of those leaves out of the whole model's size.
  static int64_t folded_bytes(const PlannedOutput& planned);

 private:
  Opener open_whole_;
  std::array<std::optional<Checkpoint>, 2> forms_;  // By Opening::separate_experts.
};

}  // namespace tare
