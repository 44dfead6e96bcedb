#include "pipeline/planning/outline.h"

#include "base/sizes.h"
#include "io/pasted_json.h"

namespace tare {

ModelOutline outline_of(const ModelRequest& request) {
  refuse_gguf_source(request.name);
  if (path_exists(request.name) && !is_folder(request.name)) return {read_pasted_json(request.name, 64 * kMiB)};
  return outline_model(request);
}

Checkpoint open_outline(const ModelOutline& outline, const Opening& opening) {
  return outline.tensors ? open_checkpoint(outline.config, *outline.tensors, opening)
                         : imagine_checkpoint(outline.config, opening);
}

}  // namespace tare
