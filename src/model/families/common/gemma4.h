// What Gemma 4 and its unified models, which have no towers, share.
#pragma once

#include "model/config.h"

namespace tare {

Model gemma4_model(const Field& config);
// Declares the decoder beside the modules for images and audio.
Model gemma4_multimodal_model(const Field& config, std::string_view usual_type);

}  // namespace tare
