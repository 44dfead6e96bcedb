// Says which engines load a checkpoint, on which GPUs, and over how many of them.
#pragma once

#include <string>
#include <vector>

#include "engines/engine.h"

namespace tare {

struct Claim {
  const Engine* engine = nullptr;
  Verdict verdict;
  Verdict of_format;             // The verdict if it had the family's code and enough memory.
  std::vector<const Gpu*> gpus;  // Those on which it loads.
  std::vector<int> ranks;        // The tensor-parallel sizes that work on all of those, for a server.
};

struct Claims {
  // With a GPU, a server also has to fit the checkpoint on some number of them. `on` may be null.
  Claims(Usage asked, const Gpu* on);

  const Claim& of(const Engine& engine) const;
  // Overrules an engine's verdict, for a fault that the usage does not show.
  void deny(const Engine& engine, std::string reason);
  Engines engines() const;  // Those that load it.
  // Returns the tensor-parallel sizes that suit the shapes, fit the GPU, and work in every server that loads it.
  std::vector<int> ranks() const;
  // Whether every quantized layer is multiplied in its format, by the GPU and by a server that loads it there.
  bool is_native(const Gpu& on) const;
  bool is_native(const Gpu& on, const Engine& engine) const;
  // How near the engine comes to loading it: 4 if it does, 3 if it takes the format, 2 if that is not known, 1 if it
  // takes the schemes in this layout for another model or GPU, and else 0. The nearest has the most telling reason.
  int nearness(const Engine& engine) const;

  Usage usage;
  const Gpu* gpu;
  std::vector<Claim> all;     // In the order of engines_for().
  std::vector<Claim> others;  // Reports leave these engines out.
};

// Judges the model's family alone. If no model is known, the answer is that it loads.
Verdict judge_family(const Engine& engine, const Usage& usage);
// Judges the format alone, on one such GPU. If `gpu` is null, the GPU that suits it best counts.
Verdict judge_format(const Engine& engine, const Usage& usage, const Gpu* gpu);

// How many tokens of KV cache the ranks hold together beside the weights. Negative if the weights do not fit.
int64_t cache_tokens(const Usage& usage, const Gpu& gpu, int ranks);

}  // namespace tare
