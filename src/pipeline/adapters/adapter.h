// Opens a LoRA adapter (Hu et al., 2021, arXiv:2106.09685) as PEFT saves it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/field.h"
#include "io/tensor_set.h"

namespace tare {

inline constexpr const char* kMergeFirst = "merge it into the source (PEFT's merge_and_unload), and quantize that";

// PEFT and transformers wrap a model's modules, and not always as its checkpoint does.
std::string without_wrappers(std::string_view name);

struct Adapter {
  // The tensors that add scaling x (up x down x input + bias) to one linear's output.
  struct Pair {
    const TensorInfo* down = nullptr;        // This is lora_A, of [rank, inputs].
    const TensorInfo* up = nullptr;          // This is lora_B, of [outputs, rank].
    const TensorInfo* bias = nullptr;        // Most have none.
    const TensorInfo* magnitudes = nullptr;  // Only DoRA has these.
    bool is_of_embedding = false;
  };

  // Refuses any other kind of adapter, and one whose pairs are not whole.
  explicit Adapter(const Path& folder);
  Adapter(const Adapter&) = delete;
  Adapter& operator=(const Adapter&) = delete;

  // The first axis becomes the rows.
  Matrix read_floats(const TensorInfo& tensor, Buffer& buffer) const;

  Field config;
  TensorSet tensors;
  std::map<std::string, Pair> pairs;  // The key is the module, under PEFT's name for it.
  std::vector<const TensorInfo*> others;
};

}  // namespace tare
