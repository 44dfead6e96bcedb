// The context of a forward pass, through which blocks reach their weights and scratch memory.
#pragma once

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <map>
#include <memory>
#include <utility>

#include "base/buffer.h"
#include "kernels/rope_table.h"
#include "model/batch.h"
#include "model/inventory.h"
#include "model/linear_backward.h"
#include "model/weights.h"

namespace tare {

class Tape;

// Receives the activations that calibration gathers statistics of.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void see_input(const Site& site, ConstMatrix rows) = 0;
  virtual void see_cache(const CacheSpec& cache, ConstMatrix keys, ConstMatrix values) = 0;
  virtual void see_routed(const std::string& experts_module, int64_t expert, int64_t tokens) = 0;

  // Batches or experts that run side by side each show their rows to a fork, which has seen nothing. The forks then
  // join in order.
  virtual std::unique_ptr<Observer> fork() const = 0;
  virtual void join(const Observer& fork) = 0;
};

// A Pass serves one thread at a time.
class Pass {
 public:
  explicit Pass(Weights& weights, Observer* observer = nullptr) : weights_(weights), observer_(observer) {}

  Weights& weights() { return weights_; }
  Observer* observer() { return observer_; }
  Tape* tape() { return tape_; }  // It is null unless the pass is being differentiated.
  // Cuts tokens that are treated one by one into runs whose work stays in the cache. A tape keeps all of it anyway.
  std::vector<Range> runs_of(int64_t tokens) const { return cut(tokens, tape_ != nullptr ? tokens : kTokensAtOnce); }

  // Multiplies by each linear of the site, into one output each.
  void project(const Site& site, ConstMatrix in, std::initializer_list<Matrix> outs);
  // Multiplies by one of a linear's equal runs of rows, such as an expert's in a stack.
  void project_expert(const Site& site, int64_t expert, ConstMatrix in, Matrix out);
  // Call this where keys and values enter the KV cache. It rounds them if the checkpoint's cache is quantized.
  void cache(const CacheSpec& cache, Matrix keys, Matrix values);
  // Rounds the queries, if the engine's attention multiplies in the cache's format.
  void query(const CacheSpec& cache, Matrix queries);
  void record_routed(const std::string& experts_module, int64_t expert, int64_t tokens);
  void require_finite(ConstMatrix outputs, const std::string& place) const;
  // Returns this pass's table for a RoPE, so that passes on different threads share nothing.
  RopeTable& rope_table(const void* rope) { return rope_tables_[rope]; }

  // Gives the pass another observer until the Watch goes out of scope.
  class Watch {
   public:
    Watch(Pass& pass, Observer* observer) : pass_(pass), before_(std::exchange(pass.observer_, observer)) {}
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() { pass_.observer_ = before_; }

   private:
    Pass& pass_;
    Observer* before_;
  };

  // Has a tape follow the pass until the Taping goes out of scope.
  class Taping {
   public:
    Taping(Pass& pass, Tape& tape) : pass_(pass) { pass.tape_ = &tape; }
    Taping(const Taping&) = delete;
    Taping& operator=(const Taping&) = delete;
    ~Taping() { pass_.tape_ = nullptr; }

   private:
    Pass& pass_;
  };

  // Lends a block memory until the Scratch goes out of scope, after which it is reused.
  class Scratch {
   public:
    explicit Scratch(Pass& pass) : pass_(pass), used_before_(pass.used_) {}
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { pass_.used_ = used_before_; }

    Buffer& buffer();
    Matrix matrix(int64_t rows, int64_t cols);

   private:
    Pass& pass_;
    size_t used_before_;
  };

 private:
  void note_product(const MatrixSpec& matrix, Range rows, DType compute, ConstMatrix in, FloatRows prepared,
                    Matrix out);

  Weights& weights_;
  Observer* observer_;
  Tape* tape_ = nullptr;
  LinearBackward backward_;
  std::deque<Buffer> buffers_;
  size_t used_ = 0;
  std::map<const void*, RopeTable> rope_tables_;
  Buffer rounded_input_;
  Buffer converted_input_;
};

}  // namespace tare
