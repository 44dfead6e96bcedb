// Folds the rotations that engines apply at run time, as QuIP's (Chee et al., 2023, arXiv:2307.13304) and SpinQuant's
// R4 (Liu et al., 2024, arXiv:2405.16406), into the decoded weights. The result is an ordinary linear with the same
// outputs.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "layouts/packed_set.h"

namespace tare {

class OnlineRotations {
 public:
  // Takes the rotations' matrices out of `tensors`.
  OnlineRotations(Declaration& declaration, TensorSet& tensors, const Complain& complain);

  // Gives the linear its folds, and rotates its bias. What it cannot fold goes into the declaration's `unsupported`.
  void fold_into(PackedLinear& linear);
  // Records as unsupported a rotation of a matrix that is stored as floats.
  void check_floats(const PackedSet& packed);
  // Returns the bytes that the matrices take once they are read.
  int64_t memory() const;

 private:
  class Hadamard;
  struct Use {
    const OnlineRotation* rotation;
    std::vector<Pattern> targets;
    std::vector<Pattern> ignored;

    bool covers(const std::string& module) const;
  };

  void fold(const OnlineRotation& rotation, PackedLinear& linear);
  void refuse(const std::string& module, const std::string& cause);

  Declaration& declaration_;
  TensorSet& tensors_;
  const Complain& complain_;
  std::vector<Use> uses_;
  // By name and size. Linears share a matrix, and a checkpoint may store it only under the first of them.
  std::map<std::pair<std::string, int64_t>, std::shared_ptr<Hadamard>> matrices_;
};

}  // namespace tare
