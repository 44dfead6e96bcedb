// Plans a GGUF output. Unlike the other layouts it quantizes the embedding and the head, and the linears of a site may
// differ in their types.
#pragma once

#include <string>
#include <vector>

#include "gguf/gguf_model.h"
#include "layouts/checkpoint.h"

namespace tare {

// Throws an Error if llama.cpp cannot run the model, which must have been opened with separate experts.
GgufModel require_gguf_model(const Checkpoint& source);

// Matrices that have one type, since they lie in one GGUF tensor, as a layer's experts do.
struct TypeGroup {
  std::vector<Site> sites;      // Each has one of the matrices. A tied embedding has the head's role.
  std::vector<size_t> entries;  // These index GgufModel::entries.
  int64_t block_limit = 0;      // A type's blocks have to divide this.

  int64_t weight_count() const;
};

// Returns the groups that can be quantized, in the order of their entries.
std::vector<TypeGroup> type_groups(const GgufModel& model, const Checkpoint& source);

Plan make_gguf_plan(const Recipe& recipe, const Checkpoint& source);

// Completes a plan that has its treatments, its mix and its float type.
void complete_gguf_plan(Plan& plan, const GgufModel& model, const Checkpoint& source);

}  // namespace tare
