#pragma once

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <vector>

#include "base/buffer.h"
#include "model/inventory.h"
#include "model/sequence_state.h"
#include "model/weights.h"

namespace tare {

// Sees what calibration needs to see.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void see_input(const Site& site, ConstMatrix rows) = 0;
  virtual void see_cache(const CacheSpec& cache, ConstMatrix keys, ConstMatrix values) = 0;
  virtual void see_routed(const std::string& experts_module, int64_t expert, int64_t tokens) = 0;
};

// Sequences that go through a block together, as the rows of one matrix.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<Range> sequences;
  std::vector<SequenceState*> states;  // What each sequence continues. Empty if they are whole.

  int64_t size() const { return std::ssize(tokens); }
  int64_t first_position(size_t sequence) const { return states.empty() ? 0 : states[sequence]->length(); }
  int64_t reach(size_t sequence) const {
    return states.empty() ? sequences[sequence].count : states[sequence]->reach();
  }
};

// Blocks that treat tokens one by one take at most this many at a time, which keeps their work in the cache.
inline constexpr int64_t kTokensAtOnce = 512;

// What blocks run with.
class Pass {
 public:
  explicit Pass(Weights& weights, Observer* observer = nullptr) : weights_(weights), observer_(observer) {}

  Weights& weights() { return weights_; }

  // One output per linear of the site.
  void project(const Site& site, ConstMatrix in, std::initializer_list<Matrix> outs);
  // With one of a linear's equal runs of rows, such as an expert's in a stack.
  void project_expert(const Site& site, int64_t expert, ConstMatrix in, Matrix out);
  // Where keys and values enter the KV cache: rounds them if the checkpoint's cache is quantized.
  void cache(const CacheSpec& cache, Matrix keys, Matrix values);
  // Where queries meet that cache.
  void query(const CacheSpec& cache, Matrix queries);
  void note_routed(const std::string& experts_module, int64_t expert, int64_t tokens);
  void require_finite(ConstMatrix outputs, const std::string& place) const;

  // Memory that is the block's until the Scratch goes out of scope, and is then reused.
  class Scratch {
   public:
    explicit Scratch(Pass& pass) : pass_(pass), used_before_(pass.used_) {}
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { pass_.used_ = used_before_; }

    Buffer& buffer();
    Matrix matrix(int64_t rows, int64_t cols) { return buffer().matrix(rows, cols); }

   private:
    Pass& pass_;
    size_t used_before_;
  };

 private:
  Weights& weights_;
  Observer* observer_;
  std::deque<Buffer> buffers_;
  size_t used_ = 0;
  Buffer rounded_input_;
  Buffer converted_input_;
};

}  // namespace tare
