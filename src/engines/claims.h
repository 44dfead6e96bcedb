// What tare says of a checkpoint and each engine, on one GPU or on any.
#pragma once

#include <string>
#include <vector>

#include "engines/engine.h"

namespace tare {

struct Claim {
  const Engine* engine = nullptr;
  Verdict verdict;
  Verdict of_format;             // Given code for the family, and GPUs that are large enough.
  std::vector<const Gpu*> gpus;  // That it loads on.
  std::vector<int> ranks;        // The sizes of tensor parallelism that work on all of those; empty unless it serves.
};

struct Claims {
  // With a GPU, a server also has to fit the checkpoint on some number of them. `on` may be null.
  Claims(Usage asked, const Gpu* on);

  const Claim& of(const Engine& engine) const;
  // For a fault that the usage does not show.
  void deny(const Engine& engine, std::string reason);
  Engines engines() const;  // Those that load it.
  // Those that every server which loads it takes. Without any, those that its shapes divide by, and that fit.
  std::vector<int> ranks() const;
  // Whether every quantized layer is multiplied in its format, by the GPU and by a server that loads it there.
  bool is_native(const Gpu& on) const;
  bool is_native(const Gpu& on, const Engine& engine) const;
  // How near the engine comes to loading it: 4 if it does, 3 if it takes the format, 2 if that is not known, 1 if it
  // takes the schemes in this layout for another model or GPU, and else 0. The nearest has the most telling reason.
  int nearness(const Engine& engine) const;

  Usage usage;
  const Gpu* gpu;
  std::vector<Claim> all;  // In the order of all_engines().
};

// Of the family alone. With no model, there is nothing against it.
Verdict judge_family(const Engine& engine, const Usage& usage);
// Of the format alone, on one rank of that GPU, or of the one that suits it best if that is null.
Verdict judge_format(const Engine& engine, const Usage& usage, const Gpu* gpu);

// How many tokens of KV cache the ranks hold together beside the weights. Negative if the weights do not fit.
int64_t cache_tokens(const Usage& usage, const Gpu& gpu, int ranks);

}  // namespace tare
