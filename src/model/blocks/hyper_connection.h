// Manifold-constrained hyper-connections (Xie et al. 2025, arXiv:2512.24880). The model has several residual streams. A
// block reads a mix of them, and its output is dealt out to a doubly stochastic remix of them, all with weights that
// each token's streams give.
//
// The streams lie in the side channels, and this is a branch of its own before each block's. It replaces the ordinary
// stream by the block's input, to which the block then adds as usual. The next one takes that sum apart again.
#pragma once

#include <cstdint>
#include <string>

#include "model/block_api.h"

namespace tare {

struct HyperConnection {
  enum class Place : uint8_t {
    kFirst,  // Each stream starts as the embedding.
    kInner,
    kLast,  // It only mixes the streams for the head, and its tensors lie outside the layers.
  };

  int64_t streams = 0;
  int64_t iterations = 0;  // This counts the rounds of Sinkhorn's normalisation.
  double epsilon = 0;
  double norm_epsilon = 0;
  std::string name;  // Its tensors are name + "_fn", "_base" and "_scale".
  Place place = Place::kInner;

  // The side channels hold the streams and then a matrix, which makes the next streams from the ordinary one and these.
  int64_t side_width(int64_t width) const { return streams * (width + streams + 1); }
  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix side) const;
};

}  // namespace tare
