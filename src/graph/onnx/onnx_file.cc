#include "graph/onnx/onnx_file.h"

#include <fmt/format.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "graph/onnx/constant_store.h"
#include "graph/onnx/proto_file.h"
#include "io/local_paths.h"
#include "io/model_files.h"
#include "tare/version.h"

// libonnx's headers for these two define the whole converter inline, and take minutes to compile.
namespace onnx::version_conversion {
ModelProto ConvertVersion(const ModelProto& model, int version);  // NOLINT(readability-identifier-naming): libonnx's.
}
namespace onnx::inliner {
void InlineLocalFunctions(ModelProto& model, bool convert);  // NOLINT(readability-identifier-naming): libonnx's.
}

namespace tare {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 25;
constexpr int64_t kLargeConstant = kKiB;  // Shape inference reads the smaller ones.

std::string own_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

std::string stamp_of(const File& file) {
  return fmt::format("{} {} {}", file.size(), file.write_time(), file.change_time());
}

class Reader {
 public:
  Reader(OnnxModel& model, bool with_data) : model_(model), with_data_(with_data) {}

  // Constants are left in `found`, graph by graph, since sibling bodies may use one name.
  Graph graph(onnx::GraphProto& proto, LocalConstants& found) {
    Graph graph{.name = without_folders(proto.name())};
    std::unordered_set<std::string> initialized;
    for (TensorProto& tensor : *proto.mutable_initializer()) {
      initialized.insert(tensor.name());
      if (tensor.data_type() == TensorProto::STRING) {
        graph.nodes.push_back(constant_node(tensor));
      } else {
        found.values.emplace_back(tensor.name(), value(tensor, tensor.name()));
      }
    }
    for (onnx::SparseTensorProto& sparse : *proto.mutable_sparse_initializer()) {
      initialized.insert(sparse.values().name());
      found.values.emplace_back(sparse.values().name(), dense(sparse));
    }
    for (const onnx::ValueInfoProto& input : proto.input()) {
      if (!initialized.contains(input.name())) graph.inputs.push_back(port(input));
    }
    for (const onnx::ValueInfoProto& output : proto.output()) graph.outputs.push_back(port(output));
    for (onnx::NodeProto& own : *proto.mutable_node()) {
      if (std::optional<Tensor> constant = constant_of(own)) {
        found.values.emplace_back(own.output(0), *std::move(constant));
      } else {
        graph.nodes.push_back(node(own, found));
      }
    }
    return graph;
  }

 private:
  [[noreturn]] void fail(const std::string& place, const std::string& cause, const std::string& remedy) const {
    throw Error({.file = model_.file, .place = place, .cause = cause, .remedy = remedy});
  }

  [[noreturn]] void refuse_size(const std::string& name, int64_t bytes, int64_t needed) const {
    fail(name, fmt::format("it has {} bytes, and its shape needs {}", bytes, needed), "export the model again");
  }

  static Node constant_node(const TensorProto& tensor) {
    AttributeProto attribute;
    attribute.set_name("value");
    attribute.set_type(AttributeProto::TENSOR);
    *attribute.mutable_t() = tensor;
    return {"Constant", {}, {tensor.name()}, {{"value", Opaque{attribute.SerializeAsString()}}}};
  }

  static Port port(const onnx::ValueInfoProto& proto) {
    Port port{.name = proto.name()};
    if (!proto.type().has_tensor_type()) {
      port.other_type = {proto.type().SerializeAsString()};
      return port;
    }
    const auto& tensor = proto.type().tensor_type();
    port.type = static_cast<ElementType>(tensor.elem_type());
    if (!tensor.has_shape()) return port;
    port.shape.emplace();
    for (const auto& dim : tensor.shape().dim()) {
      port.shape->push_back({dim.has_dim_value() ? dim.dim_value() : -1, dim.dim_param()});
    }
    return port;
  }

  std::optional<Tensor> constant_of(onnx::NodeProto& proto) {
    if (proto.op_type() != "Constant" || !own_domain(proto.domain()).empty()) return std::nullopt;
    if (proto.attribute_size() != 1 || proto.output_size() != 1) return std::nullopt;
    AttributeProto& own = *proto.mutable_attribute(0);
    if (own.has_t() && own.t().data_type() != TensorProto::STRING) return value(*own.mutable_t(), proto.output(0));
    if (own.name() == "value_float") return Tensor::floats({}, {own.f()});
    if (own.name() == "value_int") return Tensor::of(ElementType::kS64, {}, std::vector{own.i()});
    if (own.name() == "value_ints") return Tensor::list({own.ints().begin(), own.ints().end()});
    if (own.name() != "value_floats") return std::nullopt;
    return Tensor::floats({own.floats_size()}, {own.floats().begin(), own.floats().end()});
  }

  Node node(onnx::NodeProto& proto, LocalConstants& found) {
    Node node{.op = proto.op_type(),
              .inputs = {proto.input().begin(), proto.input().end()},
              .outputs = {proto.output().begin(), proto.output().end()},
              .name = proto.name(),
              .domain = own_domain(proto.domain())};
    for (AttributeProto& own : *proto.mutable_attribute()) {
      if (own.has_g()) {
        LocalConstants inner;
        node.bodies.push_back(graph(*own.mutable_g(), inner));
        node.bodies.back().attribute = own.name();
        found.of_bodies.push_back(std::move(inner));
      } else {
        node.attributes[own.name()] = attribute(own);
      }
    }
    return node;
  }

  Attribute attribute(AttributeProto& proto) {
    switch (proto.type()) {
      case AttributeProto::INT:
        return proto.i();
      case AttributeProto::FLOAT:
        return proto.f();
      case AttributeProto::STRING:
        return proto.s();
      case AttributeProto::INTS:
        return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
      case AttributeProto::FLOATS:
        return std::vector<float>(proto.floats().begin(), proto.floats().end());
      default:
        break;
    }
    if (proto.t().data_location() == TensorProto::EXTERNAL && with_data_) {
      const Tensor own = value(*proto.mutable_t(), proto.name());
      proto.mutable_t()->clear_external_data();
      proto.mutable_t()->clear_data_location();
      proto.mutable_t()->set_raw_data(own.data.get(), own.bytes().size());
    }
    return Opaque{proto.SerializeAsString()};
  }

  Tensor value(TensorProto& proto, const std::string& name) {
    Tensor tensor{static_cast<ElementType>(proto.data_type()), {proto.dims().begin(), proto.dims().end()}};
    double count = 1;
    for (const int64_t size : tensor.shape) count *= size < 0 ? HUGE_VAL : std::max(static_cast<double>(size), 1.0);
    if (element_bits(tensor.type) == 0 || count > 0x1p48)
      fail(name, "its type or shape is not valid", "export it again");
    if (proto.data_location() == TensorProto::EXTERNAL) return external(proto, name, std::move(tensor));
    const auto owner = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
    const auto append = [&](const auto& values) {
      const size_t bytes = std::clamp<size_t>(element_bits(tensor.type) / 8, 1, sizeof(values[0]));
      for (const auto own : values) owner->append(reinterpret_cast<const char*>(&own), bytes);
    };
    append(proto.float_data());
    append(proto.double_data());
    append(proto.int32_data());
    append(proto.int64_data());
    append(proto.uint64_data());
    tensor.data = {owner, reinterpret_cast<std::byte*>(owner->data())};
    if (owner->size() != tensor.bytes().size()) refuse_size(name, std::ssize(*owner), std::ssize(tensor.bytes()));
    return model_.kept(std::move(tensor));
  }

  // A sparse tensor's indices are offsets into the flattened tensor, or rows of coordinates.
  Tensor dense(onnx::SparseTensorProto& proto) {
    const std::string& name = proto.values().name();
    const auto require = [&](bool holds) {
      if (!holds) fail(name, "this sparse initializer is not valid, or is over 2 GB", "save the model with dense ones");
    };
    const Tensor values = value(*proto.mutable_values(), name);
    const Tensor indices = value(*proto.mutable_indices(), name);
    Tensor tensor{values.type, {proto.dims().begin(), proto.dims().end()}};
    const int64_t width = element_bits(values.type) / 8;
    auto bytes = static_cast<double>(width);
    for (const int64_t size : tensor.shape) bytes *= size < 1 ? HUGE_VAL : static_cast<double>(size);
    const Shape sizes = indices.rank() == 2 ? tensor.shape : Shape{bytes <= kMaxProtobufBytes ? tensor.size() : 0};
    require(width > 0 && bytes <= kMaxProtobufBytes && indices.type == ElementType::kS64 &&
            indices.size() == values.size() * std::ssize(sizes));
    if (!values.data || !indices.data) return tensor;
    tensor = Tensor::allocate(tensor.type, tensor.shape);
    std::ranges::fill(tensor.bytes(), std::byte{0});
    const int64_t* next = indices.values<int64_t>().data();
    for (int64_t i = 0; i < values.size(); ++i) {
      int64_t place = 0;
      for (const int64_t size : sizes) {
        require(*next >= 0 && *next < size);
        place = (place * size) + *next++;
      }
      std::copy_n(values.data.get() + (i * width), width, tensor.data.get() + (place * width));
    }
    return tensor;
  }

  Tensor external(const TensorProto& proto, const std::string& name, Tensor tensor) {
    std::map<std::string, std::string> keys{{"offset", "0"}};
    for (const auto& entry : proto.external_data()) keys[entry.key()] = entry.value();
    const bool is_inline = keys["location"] == kOwnFile;
    model_.external_data |= !is_inline;
    if (!with_data_) return tensor;
    const auto number = [&](const std::string& text) {
      int64_t parsed = -1;
      return std::from_chars(text.data(), text.data() + text.size(), parsed).ptr == text.data() + text.size() ? parsed
                                                                                                              : -1;
    };
    const File file =
        File::open(is_inline ? Path(model_.file)
                             : file_in_model(std::filesystem::absolute(model_.file).parent_path(), keys["location"]));
    if (!is_inline) model_.stamps.try_emplace(file.path(), stamp_of(file));
    const int64_t offset = number(keys["offset"]);
    const int64_t bytes = std::ssize(tensor.bytes());
    if (is_inline && number(keys["length"]) != bytes) refuse_size(name, number(keys["length"]), bytes);
    if (offset < 0 || offset > file.size() - bytes || (keys.contains("length") && number(keys["length"]) != bytes)) {
      throw Error({.file = file.path(),
                   .place = name,
                   .cause = fmt::format("the file does not hold its {} bytes at offset {}", bytes, keys["offset"]),
                   .remedy = "get the model and its data file again, from one export"});
    }
    tensor = Tensor::allocate(tensor.type, tensor.shape);
    file.read(offset, tensor.bytes());
    return model_.kept(std::move(tensor));
  }

  OnnxModel& model_;
  bool with_data_;
};

void write_port(const Port& port, onnx::ValueInfoProto& proto) {
  proto.set_name(port.name);
  if (!port.other_type.bytes.empty()) expect(proto.mutable_type()->ParseFromString(port.other_type.bytes));
  if (port.type == ElementType::kNone) return;
  onnx::TypeProto& type = *proto.mutable_type();
  auto& tensor = *(port.sequence ? type.mutable_sequence_type()->mutable_elem_type() : &type)->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int32_t>(port.type));
  if (!port.shape) return;
  auto& shape = *tensor.mutable_shape();
  for (const auto& [size, label] : *port.shape) {
    auto& dim = *shape.add_dim();
    if (size >= 0) dim.set_dim_value(size);
    if (size < 0 && !label.empty()) dim.set_dim_param(label);
  }
}

void write_attribute(const std::string& name, const Attribute& value, AttributeProto& proto) {
  if (const auto* opaque = std::get_if<Opaque>(&value)) return expect(proto.ParseFromString(opaque->bytes));
  constexpr std::array kTypes{AttributeProto::INT, AttributeProto::FLOAT, AttributeProto::STRING, AttributeProto::INTS,
                              AttributeProto::FLOATS};
  proto.set_name(name);
  proto.set_type(kTypes.at(value.index()));
  if (const auto* own = std::get_if<int64_t>(&value)) proto.set_i(*own);
  if (const auto* own = std::get_if<float>(&value)) proto.set_f(*own);
  if (const auto* own = std::get_if<std::string>(&value)) proto.set_s(*own);
  if (const auto* own = std::get_if<std::vector<int64_t>>(&value)) proto.mutable_ints()->Add(own->begin(), own->end());
  if (const auto* own = std::get_if<std::vector<float>>(&value)) proto.mutable_floats()->Add(own->begin(), own->end());
}

// Maps each tensor to the one graph that reads it, or to null if several do.
using Readers = std::unordered_map<std::string, onnx::GraphProto*>;

void write_graph(const Graph& graph, onnx::GraphProto& proto, Readers& readers) {
  proto.set_name(graph.name.empty() ? "graph" : graph.name);
  for (const Port& port : graph.inputs) write_port(port, *proto.add_input());
  for (const Port& port : graph.outputs) write_port(port, *proto.add_output());
  for (const Node& node : graph.nodes) {
    onnx::NodeProto& own = *proto.add_node();
    own.set_op_type(node.op);
    own.set_name(node.name);
    if (!node.domain.empty()) own.set_domain(node.domain);
    for (const std::string& input : node.inputs) {
      own.add_input(input);
      if (const auto known = readers.try_emplace(input, &proto).first; known->second != &proto) known->second = nullptr;
    }
    for (const std::string& output : node.outputs) own.add_output(output);
    for (const auto& [name, value] : node.attributes) write_attribute(name, value, *own.add_attribute());
    for (const Graph& body : node.bodies) {
      AttributeProto& attribute = *own.add_attribute();
      attribute.set_name(body.attribute);
      attribute.set_type(AttributeProto::GRAPH);
      write_graph(body, *attribute.mutable_g(), readers);
    }
  }
}

// Returns the oldest IR version that has the opset, so that as many runtimes as possible load the file.
int64_t ir_version_for(int64_t opset) {
  if (opset >= 23) return opset - 12;
  return opset >= 21 ? 10 : (opset >= 19 ? 9 : 8);
}

// Stores a large constant's data elsewhere.
using Placer = std::function<void(const Tensor&, TensorProto&)>;
onnx::ModelProto to_proto(const OnnxModel& model, const Placer& place_large = nullptr) {
  onnx::ModelProto proto;
  expect(proto.ParseFromString(model.metadata.bytes));
  proto.set_ir_version(ir_version_for(model.opset()));
  proto.set_producer_name("tare");
  proto.set_producer_version(std::string(version()));
  for (const auto& [domain, opset] : model.opsets) {
    auto& import = *proto.add_opset_import();
    import.set_domain(domain);
    import.set_version(opset);
  }
  Readers readers;
  write_graph(model.graph, *proto.mutable_graph(), readers);
  for (const Port& port : model.graph.outputs) readers.erase(port.name);
  for (const auto& [name, tensor] : model.constants) {
    // ONNX Runtime's fusions look for a body's weights in that body.
    TensorProto& own = *(readers[name] != nullptr ? readers[name] : proto.mutable_graph())->add_initializer();
    own.set_name(name);
    own.set_data_type(static_cast<int32_t>(tensor.type));
    own.mutable_dims()->Add(tensor.shape.begin(), tensor.shape.end());
    if (place_large && std::ssize(tensor.bytes()) > kLargeConstant) {
      place_large(tensor, own);
    } else {
      own.set_raw_data(tensor.data.get(), tensor.bytes().size());
    }
  }
  return proto;
}

OnnxModel from_proto(onnx::ModelProto& proto, const std::string& file, bool with_data,
                     std::shared_ptr<ConstantStore> store) {
  OnnxModel model{.file = file, .store = std::move(store)};
  for (const auto& import : proto.opset_import()) model.opsets[own_domain(import.domain())] = import.version();
  model.opsets.try_emplace("", 13);  // A model of other domains' operators alone need not name it.
  LocalConstants constants;
  model.graph = Reader(model, with_data).graph(*proto.mutable_graph(), constants);
  canonicalize(model, std::move(constants));
  onnx::ModelProto rest;
  if (proto.has_domain()) rest.set_domain(proto.domain());
  if (proto.has_model_version()) rest.set_model_version(proto.model_version());
  if (proto.has_doc_string()) rest.set_doc_string(without_folders(proto.doc_string()));
  *rest.mutable_metadata_props() = proto.metadata_props();
  for (auto& entry : *rest.mutable_metadata_props()) entry.set_value(without_folders(entry.value()));
  model.metadata = {rest.SerializeAsString()};
  return model;
}

}  // namespace

bool is_onnx_name(std::string_view path) { return lower_case(path).ends_with(".onnx"); }

std::optional<Path> onnx_file_at(const Path& path) {
  if (!is_folder(path)) return is_onnx_name(path.string()) ? std::optional(path) : std::nullopt;
  const bool is_output = is_file(path / kUsualModelName) && !path_exists(path / "config.json");
  return is_output || is_file(path / "model.quant.report.json") ? std::optional(path / kUsualModelName) : std::nullopt;
}

OnnxModel read_onnx(const Path& path, bool with_data, std::shared_ptr<ConstantStore> store) {
  const std::string stamp = is_file(path) ? stamp_of(File::open(path)) : "";  // A pipe has none.
  onnx::ModelProto proto = read_model_proto(path);
  try {
    if (proto.functions_size() > 0) onnx::inliner::InlineLocalFunctions(proto, true);
  } catch (const std::runtime_error& error) {
    throw Error({.file = path,
                 .cause = fmt::format("its functions cannot be inlined: {}", error.what()),
                 .remedy = "export it without functions"});
  }
  OnnxModel model = from_proto(proto, path, with_data, std::move(store));
  if (!stamp.empty()) model.stamps[path] = stamp;
  return model;
}

void require_unchanged(const OnnxModel& model) {
  for (const auto& [path, stamp] : model.stamps) {
    if (is_file(path) && stamp_of(File::open(path)) == stamp) continue;
    throw Error({.file = path,
                 .cause = "it has changed since the build read it, so nothing was written",
                 .remedy = "build again once it is complete"});
  }
}

void make_runnable(OnnxModel& model) {
  const int64_t opset = std::clamp(model.opset(), kOldestOpset, kNewestOpset);
  if (opset == model.opset()) return;
  // The converter copies the model several times, so it sees the large constants as inputs.
  OnnxModel light = model;
  for (const auto& [name, tensor] : model.constants) {
    if (std::ssize(tensor.bytes()) <= kLargeConstant) continue;
    light.constants.erase(name);
    Port& port = light.graph.inputs.emplace_back(name, tensor.type, std::vector<Dimension>());
    for (const int64_t size : tensor.shape) port.shape->push_back({size});
  }
  onnx::ModelProto proto;
  try {
    proto = onnx::version_conversion::ConvertVersion(to_proto(light), static_cast<int>(opset));
  } catch (const std::exception& error) {
    throw Error(
        {.file = model.file,
         .cause = fmt::format("it cannot be converted from opset {} to {}: {}", model.opset(), opset, error.what()),
         .remedy = fmt::format("export it at opset {}", opset)});
  }
  OnnxModel converted = from_proto(proto, model.file, true, model.store);
  expect(converted.graph.outputs.size() == model.graph.outputs.size());
  model.graph.nodes = std::move(converted.graph.nodes);
  model.constants.merge(converted.constants);
  model.opsets[""] = opset;
}

std::optional<Attribute> blank_attribute(const OnnxModel& model, const Node& node, const std::string& name) {
  const onnx::OpSchema* schema =
      node.domain.empty() ? onnx::OpSchemaRegistry::Schema(node.op, static_cast<int>(model.opset())) : nullptr;
  if (schema == nullptr || !schema->attributes().contains(name)) return std::nullopt;
  const auto type = schema->attributes().at(name).type;
  return type == AttributeProto::FLOAT || type == AttributeProto::FLOATS ? Attribute(0.0F) : Attribute(int64_t{0});
}

std::string serialize(const OnnxModel& model) { return to_proto(model).SerializeAsString(); }

bool needs_data_file(const OnnxModel& model) {
  return model.external_data || model.constant_bytes() > kMaxProtobufBytes - (256 * kMiB);
}

void write_onnx(const OnnxModel& model, const Path& path) {
  if (!needs_data_file(model)) {
    std::unordered_map<TensorProto*, Tensor> values;
    onnx::ModelProto proto = to_proto(model, [&](const Tensor& tensor, TensorProto& own) { values[&own] = tensor; });
    return write_model_proto(proto, std::move(values), path);
  }
  const File data = File::create(path.string() + kDataSuffix);
  int64_t offset = 0;
  const onnx::ModelProto proto = to_proto(model, [&](const Tensor& tensor, TensorProto& own) {
    set_external_data(own, data.path().filename(), offset, std::ssize(tensor.bytes()));
    data.write(offset, tensor.bytes());
    ConstantStore::limit_paging(tensor);
    offset = round_up(offset + std::ssize(tensor.bytes()), 4 * kKiB);
  });
  data.sync();
  write_file(path, proto.SerializeAsString());
}

// Protobuf writes fields in the order of their numbers: two bytes of ir_version, and then producer_name.
bool is_written_by_tare(const Path& path) {
  const std::string start = read_start(path, 8);
  return start.starts_with('\x08') && start.ends_with("\x12\x04tare");
}

}  // namespace tare
