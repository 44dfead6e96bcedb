// Tokenizes one sample, and cuts it into windows.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/chat/chat_template.h"
#include "text/windows.h"

namespace tare {

struct TokenWindow {
  std::vector<int32_t> tokens;
  std::vector<bool> scored;  // See Windows.
  bool has_bos = false;
  std::shared_ptr<const EmbeddedSample> embedded;
};

// The tokenizer and the chat template are loaded when a sample first needs them.
class WindowCutter {
 public:
  WindowCutter(const WindowRequest& request, const Path& model_folder);

  // Both give the first `most` windows. A sample may be cut again for more, and is then not counted again.
  std::vector<TokenWindow> cut(const Sample& sample, int64_t most, bool is_repeat = false);
  std::vector<TokenWindow> cut(const TextSource& text, int64_t most);

  // Gives the windows with the counts of what was left out. It is an Error if there are none.
  Windows finish(std::vector<TokenWindow> windows, const SkippedRecords& skipped);

 private:
  const Tokenizer& tokenizer();
  std::vector<TokenWindow> cut_ids(std::span<const int32_t> ids, std::optional<int32_t> bos, int64_t most,
                                   int64_t length) const;
  std::vector<TokenWindow> cut_text(const TextSource& text, int64_t most, int64_t length);
  std::vector<int32_t> read_ids(const Record& record, int64_t most) const;
  std::vector<TokenWindow> read_embedded(const RecordText& record) const;
  std::vector<TokenWindow> cut_chat(const RecordText& record, int64_t most, bool is_repeat);
  std::vector<TokenWindow> answered_start(const RenderedChat& chat);
  void require_mostly_taken() const;

  const WindowRequest& request_;
  const Path& model_folder_;
  std::optional<Tokenizer> own_tokenizer_;
  std::optional<Tokenizer>& tokenizer_;
  std::optional<ChatTemplate> template_;

  struct ChatCounts {
    int64_t taken = 0;
    int64_t empty = 0;
    int64_t rejected = 0;
    int64_t unanswered = 0;
    int64_t other_parts = 0;
    int64_t unshown = 0;
  } chats_;
  Problem first_rejection_;
};

}  // namespace tare
