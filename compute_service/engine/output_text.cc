#include "compute_service/engine/output_text.h"

#include <algorithm>

#include "common/base/utf8.h"

namespace lockstep::compute {

void OutputText::NoteCompleteSizes(std::span<const size_t> sizes_bytes) {
  std::erase_if(complete_sizes_bytes_, [&](size_t size) { return size < taken_size_bytes_; });
  complete_sizes_bytes_.insert(complete_sizes_bytes_.end(), sizes_bytes.begin(), sizes_bytes.end());
}

bool OutputText::MayStopAt(size_t size_bytes) const {
  return cut_ == StopRule::kAnywhere ||
         std::ranges::binary_search(complete_sizes_bytes_, size_bytes);
}

bool OutputText::Append(std::string_view bytes) {
  held_ += bytes;
  size_t first_unsettled = held_.size();
  for (size_t start = settled_size_bytes_; start < held_.size(); ++start) {
    if (!MayStopAt(taken_size_bytes_ + start)) continue;
    const std::string_view rest = std::string_view(held_).substr(start);
    for (const std::string& stop : stop_strings_) {
      if (rest.starts_with(stop)) {
        held_.resize(start);
        stop_string_ = stop;
        return true;
      }
      if (stop.starts_with(rest)) first_unsettled = std::min(first_unsettled, start);
    }
  }
  settled_size_bytes_ = first_unsettled;
  return false;
}

bool OutputText::WouldStop(std::span<const size_t> sizes_bytes, std::string_view bytes) const {
  OutputText trial = *this;
  trial.NoteCompleteSizes(sizes_bytes);
  return trial.Append(bytes);
}

std::string OutputText::TakeSettled() {
  const size_t size = WholeUtf8Size(std::string_view(held_).substr(0, settled_size_bytes_));
  std::string text = ReplaceInvalidUtf8(std::string_view(held_).substr(0, size));
  held_.erase(0, size);
  settled_size_bytes_ -= size;
  taken_size_bytes_ += size;
  return text;
}

std::string OutputText::TakeRest() {
  if (cut_ == StopRule::kWhereComplete) held_.resize(WholeUtf8Size(held_));
  settled_size_bytes_ = 0;
  return ReplaceInvalidUtf8(std::exchange(held_, {}));
}

}  // namespace lockstep::compute
