// Finds a model's chat templates and the special tokens that they may name.
#pragma once

#include <string>
#include <string_view>

#include "io/field.h"

namespace tare {

// What a model's files, or its GGUF keys, say of its templates. Of two files the later overrides, as in transformers.
class TemplateFiles {
 public:
  explicit TemplateFiles(const Path& model);

  Path file;           // This holds the default template, and is empty if there is none.
  JsonObject sources;  // The kinds are "default" and "tool_use".
  JsonObject tokens;   // A key such as "bos_token" gives a spelling.

 private:
  void add(const std::string& kind, const std::string& source, const Path& path);
  void add_settings(const Field& settings);
  void add_folder(const Path& folder);
  void add_gguf(const Field& keys);
};

std::string gguf_template_key(std::string_view kind);

}  // namespace tare
