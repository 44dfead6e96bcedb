// Holds a model's weights over many passes. Each part stays in memory if there is room for it when it is first used,
// and is otherwise read again for every pass. That changes no result.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "model/model.h"
#include "model/pass.h"

namespace tare {

class WeightCache {
 public:
  // `room` is in bytes, and may be shared with other caches.
  WeightCache(const WeightSource& source, DType compute, int64_t& room)
      : weights_(source, compute, /*compact=*/true), pass_(weights_), room_(room) {}

  // `declare` is called once for each name, and lists what `work` loads.
  void use(const std::string& part, const std::function<void(Inventory&)>& declare,
           const std::function<void(Pass&)>& work);
  void look_up(const MatrixSpec& table, std::span<const int32_t> tokens, Matrix out) {
    weights_.look_up(table, {tokens.begin(), tokens.end()}, out);
  }
  void multiply_head(const MatrixSpec& head, ConstMatrix states, Matrix logits);

  // Returns the room in which a whole model stays.
  static int64_t memory_for_all(const Model& model, const WeightSource& source, DType compute);
  bool keeps_all() const { return keeps_all_; }

 private:
  bool keeps(const std::string& part, const std::function<int64_t()>& bytes);

  Weights weights_;
  Pass pass_;
  int64_t& room_;
  std::map<std::string, bool> kept_;
  bool keeps_all_ = true;
  Buffer rounded_;
  Buffer converted_;
};

}  // namespace tare
