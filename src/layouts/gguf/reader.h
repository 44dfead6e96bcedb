// Opens anyone's GGUF as a Checkpoint, whose tensors have the names and forms that transformers gives them.
#pragma once

#include "io/gguf_files.h"
#include "layouts/checkpoint.h"

namespace tare {

// An Error's cause ends in this if a tensor has a type of llama.cpp's that tare lacks. That is never a complaint.
inline constexpr std::string_view kUndecodedType = "which tare does not decode";

// `path` is what the files were read from. The model is the one that their keys describe.
Checkpoint open_gguf(const Path& path, const GgufFiles& files, const Complain& complain = throw_error);

// Reads the files as the weights of another checkpoint's model, so that the two have the same names.
Checkpoint open_gguf_as(const Path& path, const GgufFiles& files, const Field& config, Model model,
                        const Complain& complain);

}  // namespace tare
