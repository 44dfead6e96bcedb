#pragma once

#include "tare/tare.h"

namespace tare {

Report inspect_onnx(const std::string& path);
Report inspect_build_config(const std::string& path);

}  // namespace tare
