#include "cli/batch_reader.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "cli/batch_file.h"
#include "cli/constraint_flags.h"
#include "cli/table_batch.h"
#include "common/base/file.h"
#include "common/base/utf8.h"

namespace lockstep {
namespace {

constexpr size_t kReadSizeBytes = 1 << 16;
// How much is read to tell whether a file is one JSON document.
constexpr size_t kMaxProbedSizeBytes = 64 << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<BatchReader>> BatchReader::Open(const std::string& file) {
  ASSIGN_OR_RETURN(const int descriptor, OpenForReading(PathOf(file)));
  std::unique_ptr<BatchReader> reader(new BatchReader(file, descriptor));
  RETURN_IF_ERROR(reader->ReadEncoding());
  RETURN_IF_ERROR(reader->CheckForm());
  return reader;
}

std::unique_ptr<BatchReader> BatchReader::OfLines(std::string lines) {
  std::unique_ptr<BatchReader> reader(new BatchReader("", -1));
  reader->buffer_ = std::move(lines);
  reader->has_ended_ = true;
  return reader;
}

BatchReader::~BatchReader() {
  if (descriptor_ >= 0) close(descriptor_);
}

void BatchReader::ReadMore() {
  if (!keeps_lines_ || start_offset_) {
    buffer_.erase(0, begin_);
    end_ -= std::exchange(begin_, 0);
  }
  const size_t old_size = buffer_.size();
  buffer_.resize(old_size + kReadSizeBytes);
  const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor_, &buffer_[old_size], kReadSizeBytes));
  if (count < 0) status_ = InvalidArgument("{}: {}", file_, std::strerror(errno));
  buffer_.resize(old_size + std::max<ssize_t>(count, 0));
  if (buffer_.size() - begin_ > kMaxBatchSizeBytes) {
    status_ = InvalidArgument("{}: a line, or a file in UTF-16, may have at most {} bytes", file_,
                              kMaxBatchSizeBytes);
  }
  has_ended_ = count == 0 || !status_.ok();
}

absl::Status BatchReader::ReadEncoding() {
  const off_t offset = lseek(descriptor_, 0, SEEK_CUR);
  while (buffer_.size() < kByteOrderMark.size() && !has_ended_) ReadMore();
  if (buffer_.starts_with("\x1F\x8B")) {
    return InvalidArgument("{}: this is gzipped; unpack it first", file_);
  }
  const bool is_utf16 = buffer_.starts_with("\xFF\xFE") || buffer_.starts_with("\xFE\xFF");
  while (is_utf16 && !has_ended_) ReadMore();
  RETURN_IF_ERROR(status_);
  if (struct stat facts = {};
      !is_utf16 && fstat(descriptor_, &facts) == 0 && S_ISREG(facts.st_mode)) {
    start_offset_ = offset + (buffer_.starts_with(kByteOrderMark) ? std::ssize(kByteOrderMark) : 0);
  }
  ASSIGN_OR_RETURN(buffer_, At(file_, DecodeText(std::move(buffer_))));
  return absl::OkStatus();
}

// Refuses a JSON array or an indented object, each of whose lines would otherwise be a separate
// error.
absl::Status BatchReader::CheckForm() {
  const std::optional<Line> first = Next();
  Rewind();
  if (!first && status_.ok()) spdlog::warn("{}: there are no requests", file_);
  if (!first || ParseBatchLine(first->text).ok()) return status_;
  if (IsTableName(file_))
    return InvalidArgument("{}: a table needs --prompt-template, such as 'Summarize: {{COLUMN}}'",
                           file_);
  while (buffer_.size() < kMaxProbedSizeBytes && !has_ended_) ReadMore();
  const absl::StatusOr<json::value> whole = ParseJson(buffer_);
  const bool is_array = has_ended_ ? whole.ok() && whole->is_array()
                                   : buffer_[buffer_.find_first_not_of(" \t\r\n")] == '[';
  if (!is_array && (!whole.ok() || ParseJson(first->text).ok())) return status_;
  return InvalidArgument(
      "{}: a batch has one request on each line; `jq -c '{}'` converts this file", file_,
      is_array ? ".[]" : ".");
}

bool BatchReader::HasLine() {
  while (begin_ < buffer_.size()) {
    if (std::exchange(follows_return_, false) && buffer_[begin_] == '\n') {
      end_ = ++begin_;
      continue;
    }
    const auto is_line_end = [](char byte) { return byte == '\n' || byte == '\r'; };
    end_ = std::find_if(buffer_.data() + end_, buffer_.data() + buffer_.size(), is_line_end) -
           buffer_.data();
    if (end_ == buffer_.size() && !has_ended_) return false;
    if (buffer_.find_first_not_of(" \t", begin_) < end_) return true;
    follows_return_ = buffer_[end_] == '\r';
    begin_ = end_ = std::min(end_ + 1, buffer_.size());
    ++line_count_;
  }
  return has_ended_;
}

std::optional<BatchReader::Line> BatchReader::Next() {
  while (!HasLine()) ReadMore();
  if (begin_ == buffer_.size() || !status_.ok()) return std::nullopt;
  Line line = {buffer_.substr(begin_, end_ - begin_), ++line_count_};
  follows_return_ = buffer_[end_] == '\r';
  begin_ = end_ = std::min(end_ + 1, buffer_.size());
  return line;
}

bool BatchReader::AwaitLine(std::chrono::milliseconds timeout) {
  for (pollfd event = {descriptor_, POLLIN}; !HasLine(); ReadMore()) {
    if (poll(&event, 1, static_cast<int>(timeout.count())) <= 0) return false;
  }
  return true;
}

void BatchReader::Rewind() {
  if (start_offset_ && status_.ok()) {
    lseek(descriptor_, *start_offset_, SEEK_SET);
    buffer_.clear();
    has_ended_ = false;
  }
  begin_ = end_ = 0;
  follows_return_ = false;
  line_count_ = 0;
}

std::optional<int64_t> BatchReader::Start() {
  std::optional<int64_t> count;
  if (start_offset_ || has_ended_) {
    Rewind();
    for (count = 0; Next();) ++*count;
  }
  Rewind();
  keeps_lines_ = false;
  return count;
}

}  // namespace lockstep
