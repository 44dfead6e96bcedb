// From Python's keyword arguments to the C++ API's options.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

namespace tare::python {

namespace nb = nanobind;

// Bytes that are not UTF-8, as in a file's name, become lone surrogates as they do in os.fsdecode.
nb::str to_python(std::string_view text);

// None stands for the default. The options borrow any callbacks, so `arguments` must outlive them.
template <class Options>
Options options_from(const nb::dict& arguments);

}  // namespace tare::python
