// The file in which a transformed checkpoint keeps its linears' bases. docs/adapters.md gives the format.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "io/tensor_set.h"
#include "transforms/basis.h"

namespace tare {

void write_bases(const Path& file, const Bases& bases);
// Writes one file with the modules of several, and holds one vector at a time.
void join_bases(std::span<const Path> parts, const Path& file);

class BasisFile {
 public:
  explicit BasisFile(const Path& file);

  // Returns an unchanged basis for a module that is not listed. A basis that does not fit the shape is an Error.
  LinearBasis read(const std::string& module, int64_t outputs, int64_t inputs) const;

 private:
  template <class Value>
  std::vector<Value> vector(const std::string& name, DType dtype, int64_t size) const;
  [[noreturn]] void refuse(const std::string& name) const;

  Path file_;
  TensorSet tensors_;
};

}  // namespace tare
