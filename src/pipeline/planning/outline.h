// Opens a model from its config and tensor headers alone, so that a job can be planned without its weights.
#pragma once

#include "layouts/checkpoint.h"

namespace tare {

// The request may name a folder, a repository, or a lone config file.
ModelOutline outline_of(const ModelRequest& request);
// If the outline has no headers, the checkpoint gets the tensors that its config implies.
Checkpoint open_outline(const ModelOutline& outline, const Opening& opening);

}  // namespace tare
