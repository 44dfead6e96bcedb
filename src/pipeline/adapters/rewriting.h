// Moves an adapter that was trained on a source into the basis of a checkpoint that was transformed from that source.
#pragma once

#include "layouts/checkpoint.h"
#include "pipeline/adapters/adapter.h"

namespace tare {

struct RewrittenAdapter {
  int64_t modules = 0;
  int64_t changed_modules = 0;
  bool adds_biases = false;  // Centering has left each pair a constant to add.
};

// Writes the adapter's two files into `folder`. It holds one pair at a time.
RewrittenAdapter rewrite_adapter(const Adapter& adapter, const Checkpoint& checkpoint, const Path& folder);

}  // namespace tare
