// The modules that engines build from a checkpoint's matrices, and whether each is stored as floats or as codes.
#pragma once

#include <string>
#include <vector>

#include "audit/exclusion_reader.h"
#include "layouts/checkpoint.h"

namespace tare {

enum class Place : uint8_t {
  kDecoder,  // Or a head.
  kDraft,    // An MTP layer.
  kTower,
};

struct StoredUnit : EngineModule {
  TensorInfo tensor;  // Of its first member.
  int64_t quantized = 0;
  int64_t floats = 0;
  bool unclear = false;
  std::string unstored_member;
  Place place = Place::kDecoder;
};

std::vector<StoredUnit> stored_units(const Checkpoint& checkpoint);

}  // namespace tare
