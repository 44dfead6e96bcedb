// Protobuf's parser needs a message's descriptor, which is made here from the table of fields.
#include "graph/config/dialects.h"

#include <fmt/format.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <array>
#include <map>

#include "base/error.h"
#include "base/strings.h"
#include "graph/config/fields.h"

namespace tare {
namespace {

namespace protobuf = google::protobuf;
using protobuf::FieldDescriptorProto;

// Only the NPU's compiler reads a message of this type, so its fields are passed over.
constexpr const char* kUnreadType = "Unread";

// Each enum gets a message around it, since values of one name may not share a scope.
std::string add_enum(protobuf::FileDescriptorProto& file, const std::string& name, std::string_view choices) {
  protobuf::DescriptorProto& scope = *file.add_message_type();
  scope.set_name(name);
  protobuf::EnumDescriptorProto& values = *scope.add_enum_type();
  values.set_name("Choice");
  for (const std::string_view choice : split(choices, ' ')) {
    protobuf::EnumValueDescriptorProto& value = *values.add_value();
    value.set_name(choice);
    value.set_number(INT32_MIN + values.value_size());  // No number that a config gives can pass for one of Pulsar2's.
  }
  return name + ".Choice";
}

// It is proto2, which remembers that a field was given its default value.
protobuf::FileDescriptorProto config_schema() {
  constexpr std::array kScalars{FieldDescriptorProto::TYPE_BOOL, FieldDescriptorProto::TYPE_INT32,
                                FieldDescriptorProto::TYPE_DOUBLE, FieldDescriptorProto::TYPE_STRING};
  protobuf::FileDescriptorProto file;
  file.set_name("build_config.proto");
  file.add_dependency(protobuf::Struct::descriptor()->file()->name());
  std::map<std::string_view, protobuf::DescriptorProto*> messages{{"", file.add_message_type()}};
  messages[""]->set_name("BuildConfig");
  file.add_message_type()->set_name(kUnreadType);
  for (const FieldSpec& spec : field_specs()) {
    const size_t start = spec.path.rfind('.') + 1;
    protobuf::DescriptorProto& parent = *messages.at(spec.path.substr(0, start > 0 ? start - 1 : 0));
    FieldDescriptorProto& field = *parent.add_field();
    field.set_name(spec.path.substr(start));
    field.set_number(parent.field_size());
    field.set_label(spec.is_list ? FieldDescriptorProto::LABEL_REPEATED : FieldDescriptorProto::LABEL_OPTIONAL);
    std::string type(spec.path);
    std::ranges::replace(type, '.', '_');
    if (spec.kind == kObject) (messages[spec.path] = file.add_message_type())->set_name(type);
    if (spec.kind == kAny) type = spec.instead == kHardware ? kUnreadType : "google.protobuf.Struct";
    // A choice such as cuda:0 is no identifier, so its field is a string.
    const bool is_enum = !spec.choices.empty() && spec.choices.find(':') == std::string_view::npos;
    if (is_enum) type = add_enum(file, type, spec.choices);
    if (spec.kind < kObject && !is_enum) {
      field.set_type(kScalars.at(spec.kind));
    } else {
      field.set_type_name("." + type);
    }
  }
  return file;
}

// An unknown field reaches it as a warning.
class FirstComplaint : public protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int /*column*/, absl::string_view message) override {
    if (cause.empty()) std::tie(place, cause) = std::pair(fmt::format("line {}", line + 1), message);
  }
  void RecordWarning(int line, int column, absl::string_view message) override {
    if (!message.starts_with(fmt::format("Message type \"{}\"", kUnreadType))) RecordError(line, column, message);
  }

  std::string place;
  std::string cause;
};

}  // namespace

Json parse_prototxt(const std::string& text, const Path& path) {
  protobuf::DescriptorPool pool(protobuf::DescriptorPool::generated_pool());
  const protobuf::FileDescriptor* schema = pool.BuildFile(config_schema());
  expect(schema != nullptr);
  protobuf::DynamicMessageFactory factory;
  const std::unique_ptr<protobuf::Message> config(factory.GetPrototype(schema->message_type(0))->New());
  FirstComplaint complaint;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&complaint);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxJsonDepth);
  std::string json;
  if (parser.ParseFromString(text, config.get()) && complaint.cause.empty()) {
    complaint.cause =
        protobuf::util::MessageToJsonString(*config, &json, {.preserve_proto_field_names = true}).message();
    if (complaint.cause.empty()) return parse_json(json, JsonSyntax::kStrict, path);
  }
  throw Error({.file = path,
               .place = complaint.place,
               .cause = "it is not a build config in prototxt: " + printable(complaint.cause, 300),
               .remedy = "correct it; an enum's value is a name without quotes"});
}

}  // namespace tare
