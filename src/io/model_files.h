// Names and paths that stay inside a model's folder.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace tare {

// folder / name, which need not exist. A name or a link that reaches outside the folder is an error, except for the
// hub cache's own links into its blobs.
Path file_in_model(const Path& folder, std::string_view name);

// For a model without safetensors: an error with the command that converts it, if `file` holds its weights as a pickle.
void refuse_pickled_weights(const std::string& model, std::string_view file);

// True if `name` is relative and has no control character and no part that is empty, "." or "..".
bool is_inner_name(std::string_view name);

// True for what the hub allows, as NAME or OWNER/NAME.
bool is_repository_name(std::string_view name);

// The name of the model whose snapshot this real path is, if it lies in the hub's cache.
std::optional<std::string> repository_of(const Path& snapshot);

// True for a SHA-1 or a SHA-256 in lower-case hexadecimal, which is how the hub names commits and contents.
bool is_hash(std::string_view text);

}  // namespace tare
