#pragma once

#include <string>

#include "base/dtype.h"

namespace tare {

// Little-endian values of any type, in row-major order.
struct Array {
  DType dtype = DType::kF32;
  Shape shape;
  std::string bytes;
};

}  // namespace tare
