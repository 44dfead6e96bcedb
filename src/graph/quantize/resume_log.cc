#include "graph/quantize/resume_log.h"

#include "graph/onnx/onnx_file.h"
#include "io/fingerprint.h"
#include "tare/version.h"

namespace tare {
namespace {

std::string entry_header(const std::string& step, const std::string& result) {
  Fingerprint print;
  print.add(step);
  print.add(result);
  Message header;
  header.put(std::ssize(result));
  return header.bytes() + print.hex();
}

}  // namespace

std::string job_identity(const OnnxModel& source, const Samples& samples, const std::string& settings) {
  Fingerprint print;
  print.add(version());
  print.add(settings);
  print.add(serialize({.graph = source.graph, .opsets = source.opsets}));
  for (const auto& [name, value] : source.constants) print.add(name + fingerprint_of(value));
  for (int64_t sample = 0; sample < samples.count() + samples.held_back_count(); ++sample) {
    for (const Port& port : source.graph.inputs) print.add(fingerprint_of(samples.read(sample, port.name)));
  }
  return print.hex();
}

ResumeLog::ResumeLog(Path path) : path_(std::move(path)) {
  if (is_file(path_)) file_ = File::open_or_create(path_);
}

std::optional<Message> ResumeLog::next_entry(const std::string& step) {
  std::string header = entry_header(step, "");
  const int64_t start = offset_ + std::ssize(header);
  if (!file_ || file_->size() < start) return std::nullopt;
  file_->read(offset_, std::as_writable_bytes(std::span(header)));
  int64_t size = 0;
  Message(header).take(size);
  if (size < 0 || size > file_->size() - start) return std::nullopt;
  std::string result(size, '\0');
  file_->read(start, std::as_writable_bytes(std::span(result)));
  if (header != entry_header(step, result)) return std::nullopt;
  offset_ = start + size;
  return Message(std::move(result));
}

Message ResumeLog::recall(const std::string& step, const std::function<void(Message&)>& work) {
  if (std::optional<Message> logged = next_entry(step)) {
    ++recalled_;
    return *std::move(logged);
  }
  Message result;
  work(result);
  if (path_.empty()) return result;
  if (!file_) file_ = File::create_private(path_);
  file_->resize(offset_);
  const std::string header = entry_header(step, result.bytes());
  file_->write(offset_, header);
  file_->write(offset_ + std::ssize(header), result.bytes());
  offset_ += std::ssize(header) + std::ssize(result.bytes());
  return result;
}

}  // namespace tare
