// The model card and the saved recipe are there to be edited, but are not in the manifest. Their last line, a comment
// with the checksum of the rest, tells whether they are still as tare wrote them.
#pragma once

#include <string>
#include <string_view>

namespace tare {

// `name` is the file's, whose ending tells Markdown from YAML.
std::string sealed(std::string_view name, const std::string& text);
bool is_sealed(std::string_view name, const std::string& text);

}  // namespace tare
