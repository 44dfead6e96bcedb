// Makes tare's forward pass round what an engine would on a GPU, where that is not what the checkpoint describes.
#pragma once

#include <string>
#include <vector>

#include "engines/engine.h"

namespace tare {

// `cache` is the scheme of the KV cache at run time, or null. Returns a sentence for each kind of change.
std::vector<std::string> run_as(const Engine& engine, const Gpu& gpu, const CacheScheme* cache, Checkpoint& checkpoint);

}  // namespace tare
