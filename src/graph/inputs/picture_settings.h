// Prepares pictures as the preprocessor_config.json of a Hugging Face model says.
#pragma once

#include "graph/onnx/graph.h"
#include "io/field.h"

namespace tare {

class PictureSettings {
 public:
  // The config lies beside the model, or in the folder above. Without one it throws, and names `picture`.
  PictureSettings(const OnnxModel& model, const std::string& picture);

  Tensor read(std::string_view bytes, const std::string& file) const;

 private:
  Port port_;  // Its dynamic axes have the config's sizes.
  Field normalization_{Json(), ""};
};

}  // namespace tare
