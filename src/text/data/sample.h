// Tells what a record holds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"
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
    kUnknown,  // It is an object without any key that is looked for, as a log's line for a failed request is.
    kText,
    kIds,
    kEmbedded,  // The record names the file of an EmbeddedSample.
    kChat,
    kPassage,  // The record's source is a piece of a plain text, and no JSON.
  };

  Kind kind;
  RecordText record;
  bool continues = false;  // It is a passage that follows the one before it in the same text.
};

// A record that is neither an object, a string nor a chat is an Error.
Sample sample_of(RecordText text, const DataChoice& choice);

// Counts the records that hold no sample.
class SkippedRecords {
 public:
  // Returns whether the sample is one of them.
  bool count(const Sample& sample, const DataChoice& choice);
  // If half of the records are of no known form, the data is meant to be read otherwise, which is an Error.
  void require_few() const;

  int64_t empty = 0;
  int64_t unknown = 0;
  Problem first_unknown;

 private:
  int64_t usable_ = 0;
};

}  // namespace tare
