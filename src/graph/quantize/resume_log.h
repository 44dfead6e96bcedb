// Lets a stopped job on a graph resume. Such a job takes the same steps each time, so it logs what each pass over the
// samples and each solved layer gave, and a later run replays those.
#pragma once

#include "base/message.h"
#include "graph/inputs/samples.h"

namespace tare {

// It is the same for jobs that write the same model. `settings` is any text that has their options.
std::string job_identity(const OnnxModel& source, const Samples& samples, const std::string& settings);

// An entry is a 64-bit size, a fingerprint of the step's name and its result, and the result. The file is not synced,
// since a damaged entry only means that the work from there on is done again.
class ResumeLog {
 public:
  ResumeLog() = default;  // It keeps nothing.
  explicit ResumeLog(Path path);

  // Returns the result that an earlier run logged for the next step. Without one, `work` puts it into the message.
  Message recall(const std::string& step, const std::function<void(Message&)>& work);
  int64_t recalled() const { return recalled_; }

 private:
  std::optional<Message> next_entry(const std::string& step);

  Path path_;
  std::optional<File> file_;
  int64_t offset_ = 0;
  int64_t recalled_ = 0;
};

}  // namespace tare
