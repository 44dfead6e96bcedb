// Names and paths that stay inside a model's folder.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace tare {

// Returns folder / name, which need not exist. A name or a link that leads outside the folder is an error, except for
// the hub cache's own links into its blobs.
Path file_in_model(const Path& folder, std::string_view name);

// Call this for a model without safetensors. If `file` is a pickle of its weights, it throws with the command that
// converts them.
void refuse_pickled_weights(const std::string& model, std::string_view file);

// Whether `name` is relative, with no control character and no part that is empty, "." or "..".
bool is_inner_name(std::string_view name);

// Whether the hub allows this name, as NAME or OWNER/NAME.
bool is_repository_name(std::string_view name);

// Returns the repository whose snapshot this real path is, if it lies in the hub's cache.
std::optional<std::string> repository_of(const Path& snapshot);

// Whether the text is a SHA-1 or a SHA-256 in lower-case hexadecimal, which is how the hub names commits and contents.
bool is_hash(std::string_view text);

}  // namespace tare
