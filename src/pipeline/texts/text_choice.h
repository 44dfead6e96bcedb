// Chooses between the built-in calibration text and the model's own, and gets the latter from the run that is being
// resumed, from the cache, or from the model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pipeline/resume/resume.h"
#include "pipeline/texts/calibration.h"
#include "pipeline/texts/kept_text.h"

namespace tare {

class TextChoice {
 public:
  // The windows that top up the text. The model's text would replace them if the user gave a file, and otherwise the
  // text itself.
  struct TopUp {
    std::vector<int64_t> lengths;
    bool is_random = false;  // They are random ids, for lack of a tokenizer.
  };

  // `file_tokens` counts those of the user's file. Every rank must call each function.
  TextChoice(const QuantizeRequest& request, const Checkpoint& source, const Plan& plan, const TopUp& top_up,
             const Resources& resources, int64_t file_tokens);

  // Returns the text that the job would have to write, or null if it is cached or will not be used.
  const OwnText* to_write() const;
  // These return the tokens of the whole text, and how many of them join it only because it is the model's own.
  int64_t tokens() const { return usual_tokens_ + more_tokens(); }
  int64_t more_tokens() const { return obstacle_.empty() ? more_tokens_ : 0; }

  // Puts the model's text in the place of the built-in one, or notes why not, and requires that a resumed run had the
  // same. It may write for a long time, and announces the warnings first.
  void settle(Calibration& calibration, const Staging& staging, Resume& resume, const ProgressSink& progress,
              std::vector<std::string>& warnings) const;

 private:
  // Returns false, and changes nothing, if the text repeats itself.
  bool substitute(const TokenWindows& windows, Calibration& calibration) const;

  const QuantizeRequest& request_;
  const Resources& resources_;
  int64_t usual_tokens_ = 0;
  int64_t more_tokens_ = 0;
  std::optional<KeptText> text_;
  std::string obstacle_;  // It completes "since ...", and is empty if the model may write.
};

}  // namespace tare
