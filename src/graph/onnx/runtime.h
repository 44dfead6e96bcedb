// Runs models and single nodes in ONNX Runtime, which is loaded on first use. No other module calls its API.
#pragma once

#include <mutex>

#include "base/file.h"
#include "graph/onnx/graph.h"

struct OrtSession;

namespace tare {

// Maps names to tensors.
using TensorMap = std::unordered_map<std::string, Tensor>;

class Session {
 public:
  // Runs a file on all threads.
  Session(const Path& file, bool optimized);
  // Runs a model on the caller's thread, without graph optimizations.
  explicit Session(const OnnxModel& model);

  // Several threads may call this at once.
  std::vector<Tensor> run(const TensorMap& inputs, const std::vector<std::string>& outputs) const;

 private:
  std::string file_;
  std::shared_ptr<OrtSession> session_;
};

// Computes single nodes. Constants are fed like any other input, so that nodes of one kind share a session and no
// weight is held twice. Several threads may use one runner at once.
class NodeRunner {
 public:
  explicit NodeRunner(const OnnxModel& model) : file_(model.file), opsets_(model.opsets) {}

  // `inputs` holds the node's inputs, and then its captures.
  std::vector<Tensor> run(const Node& node, const std::vector<Tensor>& inputs);

 private:
  std::string file_;
  std::map<std::string, int64_t> opsets_;
  std::mutex mutex_;
  std::unordered_map<std::string, Session> sessions_;
};

}  // namespace tare
