#include "graph/onnx/runtime.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <onnxruntime/core/session/onnxruntime_c_api.h>

#include "base/error.h"
#include "base/strings.h"
#include "base/threads.h"
#include "graph/onnx/onnx_file.h"

namespace tare {
namespace {

// These handles are never released, since tensors may outlive any static object.
struct Library {
  const OrtApi* api = nullptr;
  OrtEnv* environment = nullptr;
  OrtMemoryInfo* memory = nullptr;
};

Library load_library() {
  Library library;
  // The wheel's copy has a name of its own, so that it never stands in for another package's.
  void* handle = ::dlopen("libtare-onnxruntime.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) handle = ::dlopen("libonnxruntime.so.1", RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? ::dlsym(handle, "OrtGetApiBase") : nullptr;
  if (entry != nullptr) library.api = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)()->GetApi(ORT_API_VERSION);
  if (library.api == nullptr ||
      library.api->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "tare", &library.environment) != nullptr ||
      library.api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &library.memory) != nullptr) {
    throw Error({.fault = Fault::kMachine,
                 .file = "libonnxruntime.so.1",
                 .cause = fmt::format("ONNX Runtime 1.{} or later cannot be loaded", ORT_API_VERSION),
                 .remedy = "install the Python package again, or run tare through ./tare"});
  }
  return library;
}

const Library& library() {
  static const Library kLibrary = load_library();
  return kLibrary;
}

const OrtApi& api() { return *library().api; }

void check(OrtStatus* status, const std::string& file = "") {
  if (status == nullptr) return;
  const std::string message(trim(api().GetErrorMessage(status)));
  api().ReleaseStatus(status);
  if (message.find("bad_alloc") != std::string::npos) throw std::bad_alloc();
  throw Error({.file = file,
               .cause = "ONNX Runtime cannot run it: " + message,
               .remedy = "check that the model runs in ONNX Runtime, on inputs like the calibration samples"});
}

std::shared_ptr<OrtSessionOptions> options_for(int threads, bool optimized) {
  OrtSessionOptions* options = nullptr;
  check(api().CreateSessionOptions(&options));
  std::shared_ptr<OrtSessionOptions> owner(options, api().ReleaseSessionOptions);
  check(api().SetIntraOpNumThreads(options, threads));
  check(api().SetSessionGraphOptimizationLevel(options, optimized ? ORT_ENABLE_ALL : ORT_DISABLE_ALL));
  check(api().DisableCpuMemArena(options));
  check(api().DisableMemPattern(options));
  check(api().AddSessionConfigEntry(options, "session.intra_op.allow_spinning", "0"));
  return owner;
}

std::shared_ptr<void> to_value(const Tensor& tensor) {
  if (tensor.foreign) return tensor.foreign;
  OrtValue* value = nullptr;
  check(api().CreateTensorWithDataAsOrtValue(library().memory, tensor.data.get(), tensor.bytes().size(),
                                             tensor.shape.data(), tensor.shape.size(),
                                             static_cast<ONNXTensorElementDataType>(tensor.type), &value));
  return std::shared_ptr<OrtValue>(value, api().ReleaseValue);
}

// Returns kNone for a value that is not a tensor.
ElementType type_of(const OrtTypeInfo* info, Shape& shape) {
  const OrtTensorTypeAndShapeInfo* tensor = nullptr;
  check(api().CastTypeInfoToTensorInfo(info, &tensor));
  if (tensor == nullptr) return ElementType::kNone;
  ONNXTensorElementDataType type{};
  size_t rank = 0;
  check(api().GetTensorElementType(tensor, &type));
  check(api().GetDimensionsCount(tensor, &rank));
  shape.resize(rank);
  check(api().GetDimensions(tensor, shape.data(), rank));
  return static_cast<ElementType>(type);
}

Tensor from_value(const std::shared_ptr<OrtValue>& value) {
  Tensor tensor{.foreign = value};
  OrtTypeInfo* info = nullptr;
  check(api().GetTypeInfo(value.get(), &info));
  if (info == nullptr) return tensor;
  const std::shared_ptr<OrtTypeInfo> owner(info, api().ReleaseTypeInfo);
  const OrtSequenceTypeInfo* sequence = nullptr;
  check(api().CastTypeInfoToSequenceTypeInfo(info, &sequence));
  if (sequence != nullptr) {
    check(api().GetSequenceElementType(sequence, &info));
    const std::shared_ptr<OrtTypeInfo> element(info, api().ReleaseTypeInfo);
    Shape unused;
    return {.type = type_of(info, unused), .foreign = value, .sequence = true};
  }
  tensor.type = type_of(info, tensor.shape);
  if (element_bits(tensor.type) == 0) return tensor;
  if (tensor.size() == 0) return Tensor::allocate(tensor.type, tensor.shape);
  void* data = nullptr;
  check(api().GetTensorMutableData(value.get(), &data));
  return {tensor.type, tensor.shape, {value, static_cast<std::byte*>(data)}};
}

std::string signature_of(const Node& node, const std::vector<Tensor>& inputs) {
  std::string key = fmt::format("{} {} {}:", node.domain, node.op, node.bodies.empty() ? "" : node.name);
  for (const Tensor& input : inputs)
    key += fmt::format("{}{}", static_cast<int>(input.type), input.sequence ? '*' : ',');
  for (const std::string& output : node.outputs) key += output.empty() ? '-' : '+';
  for (const auto& [name, value] : node.attributes) {
    std::visit(
        [&]<class T>(const T& own) {
          if constexpr (std::is_same_v<T, Opaque>) {
            key += own.bytes;
          } else {
            key += fmt::format(" {}={}", name, own);
          }
        },
        value);
  }
  return key;
}

}  // namespace

Session::Session(const Path& file, bool optimized) : file_(file) {
  OrtSession* session = nullptr;
  check(
      api().CreateSession(library().environment, file.c_str(), options_for(thread_count(), optimized).get(), &session),
      file_);
  session_.reset(session, api().ReleaseSession);
}

Session::Session(const OnnxModel& model) : file_(model.file) {
  const std::string bytes = serialize(model);
  OrtSession* session = nullptr;
  check(api().CreateSessionFromArray(library().environment, bytes.data(), bytes.size(), options_for(1, false).get(),
                                     &session),
        file_);
  session_.reset(session, api().ReleaseSession);
}

std::vector<Tensor> Session::run(const TensorMap& inputs, const std::vector<std::string>& outputs) const {
  std::vector<const char*> input_names;
  std::vector<std::shared_ptr<void>> owners;
  std::vector<const OrtValue*> values;
  for (const auto& [name, tensor] : inputs) {
    input_names.push_back(name.c_str());
    values.push_back(static_cast<const OrtValue*>(owners.emplace_back(to_value(tensor)).get()));
  }
  const std::vector<const char*> output_names = mapped(outputs, [](const std::string& name) { return name.c_str(); });
  std::vector<OrtValue*> results(outputs.size());
  check(api().Run(session_.get(), nullptr, input_names.data(), values.data(), values.size(), output_names.data(),
                  results.size(), results.data()),
        file_);
  return mapped(results, [](OrtValue* result) { return from_value({result, api().ReleaseValue}); });
}

std::vector<Tensor> NodeRunner::run(const Node& node, const std::vector<Tensor>& inputs) {
  OnnxModel alone{.file = file_, .graph = {.nodes = {node}}, .opsets = opsets_};
  Node& own = alone.graph.nodes[0];
  own.name.clear();
  const std::vector<std::string> captures = node.captures();
  TensorMap frame;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i < own.inputs.size() && own.inputs[i].empty()) continue;
    const std::string& name =
        i < own.inputs.size() ? own.inputs[i] = fmt::format("input {}", i) : captures[i - own.inputs.size()];
    alone.graph.inputs.push_back({.name = name, .type = inputs[i].type, .sequence = inputs[i].sequence});
    frame[name] = inputs[i];
  }
  std::vector<std::string> names;
  for (std::string& output : own.outputs) {
    if (output.empty()) continue;
    output = names.emplace_back(fmt::format("output {}", names.size()));
    alone.graph.outputs.push_back({output});
  }
  try {
    std::unique_lock lock(mutex_);
    const Session& session = sessions_.try_emplace(signature_of(node, inputs), alone).first->second;
    lock.unlock();
    std::vector<Tensor> outputs = session.run(frame, names);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) outputs.emplace(outputs.begin() + static_cast<int64_t>(i));
    }
    return outputs;
  } catch (const Error& error) {
    Problem problem = error.problem();
    if (problem.fault == Fault::kInput) problem.place = "node " + node.name;
    throw Error(problem);
  }
}

}  // namespace tare
