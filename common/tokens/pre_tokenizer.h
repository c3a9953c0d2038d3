// The "pre_tokenizer" of a tokenizer.json: splits text into words. No token crosses a word
// boundary. Immutable.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/tokens/pattern.h"

namespace lockstep {

// The position of a piece of text in the input, which decides whether a space is put before it.
enum class TextPlace {
  kStart,
  kLater,
  kVerbatim,  // Nothing may be added.
};

class PreTokenizer {
 public:
  using WordSink = std::function<absl::Status(std::string_view)>;

  // Leaves the text as one word.
  PreTokenizer() = default;

  static absl::StatusOr<PreTokenizer> FromJson(const json::value& description);

  // `text` must be UTF-8. Words are never empty, and are plain bytes even under ByteLevel.
  absl::Status Cut(std::string_view text, TextPlace place, const WordSink& sink) const {
    return CutFrom(0, text, place, sink);
  }

  // Whether the model's symbols are bytes, and not characters.
  bool byte_level() const { return byte_level_; }
  // What a space is replaced with, such as "▁"; or empty.
  const std::string& space_mark() const { return space_mark_; }

 private:
  // What becomes of the matches of a step's pattern.
  enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };
  enum class Prefix { kNever, kFirst, kAlways };

  // A step replaces the spaces, puts a space in front if there is none, and then splits the text.
  struct Step {
    std::string space = " ";
    Prefix prefix = Prefix::kNever;
    std::optional<Pattern> pattern;
    Behavior behavior = Behavior::kIsolated;
    bool invert = false;
  };

  absl::Status AddSteps(const json::value& description);
  static absl::StatusOr<Step> ReadMetaspace(const json::value& description);
  static absl::StatusOr<Behavior> ReadBehavior(const json::value& name);

  absl::Status CutFrom(size_t step_index, std::string_view text, TextPlace place,
                       const WordSink& sink) const;
  static absl::Status Split(const Step& step, std::string_view text,
                            const std::function<absl::Status(ByteRange)>& visit);

  std::vector<Step> steps_;
  bool byte_level_ = false;
  std::string space_mark_;
};

// `text` with every `from`, which must not be empty, replaced.
std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to);

}  // namespace lockstep
