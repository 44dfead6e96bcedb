// ONNX Runtime, which is loaded on first use. Only this knows its API.
#pragma once

#include <mutex>

#include "base/file.h"
#include "graph/onnx/graph.h"

struct OrtSession;

namespace tare {

// Tensors by name.
using Frame = std::unordered_map<std::string, Tensor>;

class Session {
 public:
  // On all threads. 8-bit products are kept from saturating, as they would on x86-64 without VNNI.
  Session(const Path& file, bool optimized);
  // On its caller's thread, unoptimized.
  explicit Session(const OnnxModel& model);

  // Safe from several threads at once.
  std::vector<Tensor> run(const Frame& inputs, const std::vector<std::string>& outputs) const;

 private:
  std::string file_;
  std::shared_ptr<OrtSession> session_;
};

// Computes single nodes. Constants are inputs like any other, so that nodes of one kind share a session, and no weight
// is held twice. Safe from several threads at once.
class NodeRunner {
 public:
  explicit NodeRunner(const OnnxModel& model) : file_(model.file), opsets_(model.opsets) {}

  // The node's inputs, and then its captures.
  std::vector<Tensor> run(const Node& node, const std::vector<Tensor>& inputs);

 private:
  std::string file_;
  std::map<std::string, int64_t> opsets_;
  std::mutex mutex_;
  std::unordered_map<std::string, Session> sessions_;
};

}  // namespace tare
