// Tells what a record holds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "text/data/record.h"

namespace tare {

// How a data set is to be read. The options' names differ between calibration and evaluation.
struct DataChoice {
  std::string split;
  std::string column;
  bool is_for_evaluation = false;

  std::string option(std::string_view name) const {
    return (is_for_evaluation ? "--" : "--calib-") + std::string(name);
  }
  std::vector<std::string> keys() const;  // No other key of a record is looked at.
};

struct Sample {
  enum class Kind : uint8_t {
    kEmpty,
    kText,
    kIds,
    kChat,
    kPassage,  // The record's source is a piece of a plain text, and no JSON.
  };

  Kind kind;
  RecordText record;
  bool continues = false;  // It is a passage that follows the one before it in the same text.
};

// A record of no known form is an Error that names its place and its keys.
Sample sample_of(RecordText text, const DataChoice& choice);

}  // namespace tare
