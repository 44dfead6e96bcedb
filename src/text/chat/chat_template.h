// Puts chats through a model's own template, which Jinja renders in a confined child process.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/file.h"
#include "text/data/record.h"
#include "text/python/helper.h"

namespace tare {

struct RenderedChat {
  std::string text;                                // It is empty if no message says anything.
  std::string rejection;                           // The template gave this reason in place of a text.
  std::vector<std::pair<size_t, size_t>> answers;  // The assistant's turns begin and end at these bytes.
  int64_t other_parts = 0;                         // So many parts of the content are not text, and were left out.
  int64_t unshown = 0;                             // The template passed over so many messages.
};

struct Turn {
  std::string role;
  std::string text;
};

class ChatTemplate {
 public:
  static bool exists_in(const Path& model_folder);
  // A model without a template still takes a prompt with its answer, as plain text.
  explicit ChatTemplate(const Path& model_folder);

  // The record may have any form of chat. Answers are found if they start within so many characters.
  RenderedChat render(const RecordText& record, int64_t answers_within = 0);
  // Returns the text that the assistant is to go on from, with its turn begun by `answer_start`.
  std::string prompt(const std::vector<Turn>& turns, std::string_view answer_start = "");
  // Returns a Go template that gives Ollama the same prompts without a leading `bos`, or "" if none was found.
  std::string in_go(std::string_view bos);

  const std::string& end_token() const { return end_token_; }

 private:
  friend std::string user_turn_opening(const Path& model_folder);
  Json call(std::string_view function, JsonObject arguments);

  Path folder_;
  Path file_;  // This holds the template, and is empty if there is none.
  std::string end_token_;
  PythonHelper helper_;
};

// Returns the text that opens a user's turn, or "" if the model has no template that gives one.
std::string user_turn_opening(const Path& model_folder);

}  // namespace tare
