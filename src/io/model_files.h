// Which files belong to a model's folder.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace tare {

// What goes with a model besides its weights: configs, tokenizer, chat templates, processor files, custom code,
// licence and README. That is every file at the top or in the chat templates' folder, except weights of any framework,
// their indexes, archives, hidden files and media.
bool is_side_file(const Path& relative);

// Relative and sorted. A link that is broken, or that file_in_model refuses, is an error.
std::vector<Path> list_side_files(const Path& folder);

// folder / name, which need not exist. A name or a link that reaches outside the folder is an error, except for the
// hub cache's own links into its blobs.
Path file_in_model(const Path& folder, std::string_view name);

// For a model without safetensors: an error with the command that converts it, if `file` holds its weights as a pickle.
void refuse_pickled_weights(const std::string& model, std::string_view file);

// True if `name` is relative and has no control character and no part that is empty, "." or "..".
bool is_inner_name(std::string_view name);

// True for a SHA-1 or a SHA-256 in lower-case hexadecimal, which is how the hub names commits and contents.
bool is_hash(std::string_view text);

}  // namespace tare
