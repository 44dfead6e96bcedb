// Pulsar2 takes its config in four syntaxes.
#pragma once

#include "io/field.h"

namespace tare {

// Tells JSON, YAML, TOML and prototxt apart by their contents, and gives any of them as JSON.
Field parse_config(const std::string& text, const Path& path);

// Parses protobuf's text format, as the message that the config's fields make.
Json parse_prototxt(const std::string& text, const Path& path);

}  // namespace tare
