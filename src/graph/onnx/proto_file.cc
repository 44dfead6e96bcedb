#include "graph/onnx/proto_file.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include "base/error.h"
#include "base/lists.h"
#include "base/sizes.h"
#include "graph/onnx/constant_store.h"
#include "io/text_file.h"

namespace tare {
namespace {

namespace protobuf = google::protobuf;
using Wire = protobuf::internal::WireFormatLite;

constexpr int64_t kLongField = 16 * kKiB;

class FileStream : public protobuf::io::CopyingInputStream {
 public:
  explicit FileStream(const Path& path) : file_(File::open(path)), size_(file_.size()) {}

  int Read(void* buffer, int size) override {
    const int count = Skip(size);
    file_.read(offset_ - count, {static_cast<std::byte*>(buffer), static_cast<size_t>(count)});
    return count;
  }
  int Skip(int count) override {
    count = static_cast<int>(std::min<int64_t>(count, size_ - offset_));
    offset_ += count;
    return count;
  }

 private:
  File file_;
  int64_t size_;
  int64_t offset_ = 0;
};

// Returns the bytes that precede a field's `size` bytes.
std::string field_header(int number, size_t size) {
  std::string header;
  {
    protobuf::io::StringOutputStream stream(&header);
    protobuf::io::CodedOutputStream out(&stream);
    out.WriteTag(Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED));
    out.WriteVarint64(size);
  }
  return header;
}

bool merge_scalar(protobuf::io::CodedInputStream& in, uint32_t tag, protobuf::Message& message) {
  std::string field;
  {
    protobuf::io::StringOutputStream stream(&field);
    protobuf::io::CodedOutputStream out(&stream);
    if (!Wire::SkipField(&in, tag, &out)) return false;
  }
  return message.MergeFromString(field);
}

// Returns the message that the field holds if it leads to a graph's constants, or else null.
protobuf::Message* way_to_constants(protobuf::Message& message, const protobuf::FieldDescriptor* field) {
  const std::initializer_list<std::string_view> ways{"graph", "initializer", "node", "attribute", "t", "g"};
  if (field == nullptr || !contains(ways, field->name())) return nullptr;
  const protobuf::Reflection& reflection = *message.GetReflection();
  return field->is_repeated() ? reflection.AddMessage(&message, field) : reflection.MutableMessage(&message, field);
}

// Protobuf parses each field of the next `size` bytes, but for the long ones on the way to a tensor's values.
bool merge_without_values(protobuf::io::CodedInputStream& in, int size, protobuf::Message& message) {
  using onnx::TensorProto;
  auto* tensor = protobuf::DynamicCastMessage<TensorProto>(&message);
  const auto [limit, depth_left] = in.IncrementRecursionDepthAndPushLimit(size);
  if (depth_left < 0) return false;
  std::optional<std::pair<int64_t, int64_t>> values;  // These are an offset and a length.
  while (in.BytesUntilLimit() > 0) {
    const uint32_t tag = in.ReadTag();
    const int number = Wire::GetTagFieldNumber(tag);
    int length = 0;
    if (number == 0) return false;
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!merge_scalar(in, tag, message)) return false;
      continue;
    }
    if (!in.ReadVarintSizeAsInt(&length) || length > in.BytesUntilLimit()) return false;
    bool whole = false;
    const bool is_long = length >= kLongField;
    // Packed floats have the bytes that raw data would have.
    const bool holds_values =
        number == TensorProto::kRawDataFieldNumber || number == TensorProto::kFloatDataFieldNumber;
    if (is_long && tensor != nullptr && holds_values && length > size / 2) {
      values.emplace(in.CurrentPosition(), length);
      whole = in.Skip(length);
    } else if (protobuf::Message* inner =
                   is_long ? way_to_constants(message, message.GetDescriptor()->FindFieldByNumber(number)) : nullptr) {
      whole = merge_without_values(in, length, *inner);
    } else {
      std::string field;
      whole = in.ReadString(&field, length) && message.MergeFromString(field_header(number, length) + field);
    }
    if (!whole) return false;
  }
  if (values && tensor->data_location() != TensorProto::EXTERNAL)
    set_external_data(*tensor, std::string(kOwnFile), values->first, values->second);
  in.PopLimit(limit);
  in.DecrementRecursionDepth();
  return true;
}

bool parse_file(const Path& path, onnx::ModelProto& proto) {
  const int64_t size = is_file(path) ? File::open(path).size() : 0;
  if (size < kLongField || size > kMaxProtobufBytes) {
    const std::string bytes = read_file(path, kMaxProtobufBytes);
    refuse_lfs_pointer(path, std::string_view(bytes).substr(0, 64));
    return proto.ParseFromString(bytes);
  }
  FileStream file(path);
  protobuf::io::CopyingInputStreamAdaptor stream(&file);
  protobuf::io::CodedInputStream in(&stream);
  return merge_without_values(in, static_cast<int>(size), proto);
}

}  // namespace

void set_external_data(onnx::TensorProto& tensor, const std::string& location, int64_t offset, int64_t length) {
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] :
       {std::pair("location", location), {"offset", std::to_string(offset)}, {"length", std::to_string(length)}}) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

onnx::ModelProto read_model_proto(const Path& path) {
  onnx::ModelProto proto;
  if (parse_file(path, proto) && proto.has_graph() && proto.opset_import_size() > 0) return proto;
  throw Error({.file = path, .cause = "it is not a whole ONNX model", .remedy = "export or download it again"});
}

// A message's fields may come in any order, so the graph is written last, with its initializers at its end.
void write_model_proto(onnx::ModelProto& proto, std::unordered_map<onnx::TensorProto*, Tensor> values,
                       const Path& path) {
  struct Piece {
    std::string header;
    Tensor data;
  };
  std::vector<Piece> pieces(2);
  for (onnx::TensorProto& tensor : *proto.mutable_graph()->mutable_initializer()) {
    Piece& own = pieces.emplace_back(tensor.SerializeAsString());
    if (const auto left = values.extract(&tensor)) {
      own.data = left.mapped();
      own.header += field_header(onnx::TensorProto::kRawDataFieldNumber, own.data.bytes().size());
    }
    own.header.insert(
        0, field_header(onnx::GraphProto::kInitializerFieldNumber, own.header.size() + own.data.bytes().size()));
  }
  // NOLINTNEXTLINE(*-nondeterministic-pointer-iteration-order): each tensor is set by itself.
  for (const auto& [of_body, data] : values) of_body->set_raw_data(data.data.get(), data.bytes().size());
  proto.mutable_graph()->clear_initializer();
  pieces[1].header = proto.graph().SerializeAsString();
  size_t graph_bytes = 0;
  for (const Piece& own : pieces) graph_bytes += own.header.size() + own.data.bytes().size();
  proto.clear_graph();
  pieces[0].header = proto.SerializeAsString() + field_header(onnx::ModelProto::kGraphFieldNumber, graph_bytes);

  const File file = File::create(path);
  int64_t offset = 0;
  for (const auto& [header, data] : pieces) {
    file.write(offset, header);
    file.write(offset + std::ssize(header), data.bytes());
    ConstantStore::limit_paging(data);
    offset += std::ssize(header) + std::ssize(data.bytes());
  }
  file.sync();
}

}  // namespace tare
