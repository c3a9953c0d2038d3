#include "common/tokens/pre_tokenizer.h"

#include <utility>

#include "common/base/json_access.h"

namespace lockstep {
namespace {

constexpr size_t kMaxStepCount = 32;  // Each is a level of recursion.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kPunctuation = R"([!-/:-@\[-`{-~\p{P}])";

}  // namespace

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

absl::StatusOr<PreTokenizer> PreTokenizer::FromJson(const json::value& description) {
  PreTokenizer pre_tokenizer;
  if (!description.is_null()) RETURN_IF_ERROR(pre_tokenizer.AddSteps(description));
  return pre_tokenizer;
}

absl::Status PreTokenizer::AddSteps(const json::value& description) {
  const std::string_view type = StringOf(Member(description, "type"));
  if (type == "Sequence") {
    for (const json::value& step : ItemsOf(Member(description, "pretokenizers"))) {
      RETURN_IF_ERROR(AddSteps(step));
    }
    return absl::OkStatus();
  }
  if (byte_level_) {
    return InvalidArgument("the pre-tokenizer \"{}\" is not supported after ByteLevel", type);
  }
  if (steps_.size() == kMaxStepCount) {
    return InvalidArgument("more pre-tokenizers than the limit of {}", kMaxStepCount);
  }
  Step step;
  if (type == "Split") {
    ASSIGN_OR_RETURN(step.pattern, Pattern::FromJson(Member(description, "pattern")));
    ASSIGN_OR_RETURN(step.behavior, ReadBehavior(Member(description, "behavior")));
    step.invert = BoolOr(Member(description, "invert"), false);
  } else if (type == "Digits") {
    const bool individual = BoolOr(Member(description, "individual_digits"), false);
    ASSIGN_OR_RETURN(step.pattern, Pattern::FromRegex(individual ? R"(\p{N})" : R"(\p{N}+)"));
  } else if (type == "Punctuation") {
    ASSIGN_OR_RETURN(step.pattern, Pattern::FromRegex(kPunctuation));
    ASSIGN_OR_RETURN(step.behavior, ReadBehavior(Member(description, "behavior")));
  } else if (type == "ByteLevel") {
    byte_level_ = true;
    if (BoolOr(Member(description, "add_prefix_space"), true)) step.prefix = Prefix::kAlways;
    if (BoolOr(Member(description, "use_regex"), true)) {
      ASSIGN_OR_RETURN(step.pattern, Pattern::FromRegex(kGpt2Words));
    }
  } else if (type == "Metaspace") {
    ASSIGN_OR_RETURN(step, ReadMetaspace(description));
    space_mark_ = step.space;
  } else {
    return InvalidArgument(
        "the pre-tokenizer \"{}\" is not supported; ByteLevel, Metaspace, Split, Digits and "
        "Punctuation are",
        type);
  }
  steps_.push_back(std::move(step));
  return absl::OkStatus();
}

absl::StatusOr<PreTokenizer::Step> PreTokenizer::ReadMetaspace(const json::value& description) {
  Step step{.space = std::string(StringOf(Member(description, "replacement"))),
            .behavior = Behavior::kMergedWithNext};
  ASSIGN_OR_RETURN(step.pattern, At("Metaspace", Pattern::FromLiteral(step.space)));
  if (!BoolOr(Member(description, "split"), true)) step.pattern.reset();
  const std::string_view scheme = StringOf(Member(description, "prepend_scheme"));
  if (scheme == "never" || !BoolOr(Member(description, "add_prefix_space"), true)) return step;
  if (!scheme.empty() && scheme != "first" && scheme != "always") {
    return InvalidArgument("the prepend_scheme \"{}\" is not supported", scheme);
  }
  step.prefix = scheme == "first" ? Prefix::kFirst : Prefix::kAlways;
  return step;
}

absl::StatusOr<PreTokenizer::Behavior> PreTokenizer::ReadBehavior(const json::value& name) {
  if (name.is_null() || StringOf(name) == "Isolated") return Behavior::kIsolated;
  if (StringOf(name) == "Removed") return Behavior::kRemoved;
  if (StringOf(name) == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (StringOf(name) == "MergedWithNext") return Behavior::kMergedWithNext;
  if (StringOf(name) == "Contiguous") return Behavior::kContiguous;
  return InvalidArgument("the split behavior {} is not supported", WriteJson(name));
}

absl::Status PreTokenizer::CutFrom(size_t step_index, std::string_view text, TextPlace place,
                                   const WordSink& sink) const {
  if (text.empty()) return absl::OkStatus();
  if (step_index == steps_.size()) return sink(text);
  const Step& step = steps_[step_index];
  const bool wants_prefix = step.prefix == Prefix::kAlways
                                ? place != TextPlace::kVerbatim
                                : step.prefix == Prefix::kFirst && place == TextPlace::kStart;
  std::string rewritten;
  if (wants_prefix || step.space != " ") {
    rewritten = ReplaceAll(text, " ", step.space);
    if (wants_prefix && !rewritten.starts_with(step.space)) rewritten.insert(0, step.space);
    text = rewritten;
  }
  if (!step.pattern) return CutFrom(step_index + 1, text, place, sink);
  return Split(step, text, [&](ByteRange word) {
    const bool moved_on = place == TextPlace::kStart && word.begin > 0;
    return CutFrom(step_index + 1, text.substr(word.begin, word.end - word.begin),
                   moved_on ? TextPlace::kLater : place, sink);
  });
}

absl::Status PreTokenizer::Split(const Step& step, std::string_view text,
                                 const std::function<absl::Status(ByteRange)>& visit) {
  ByteRange word;  // Held back, since the next part may join it.
  bool after_match = false;
  const auto add_part = [&](size_t end, bool is_match) {
    if (end == word.end) return absl::OkStatus();
    const bool joins =
        (step.behavior == Behavior::kContiguous && is_match == after_match) ||
        (step.behavior == Behavior::kMergedWithPrevious && is_match && !after_match) ||
        (step.behavior == Behavior::kMergedWithNext && !is_match && after_match);
    if (!joins) {
      RETURN_IF_ERROR(visit(word));
      word.begin = step.behavior == Behavior::kRemoved && is_match ? end : word.end;
    }
    word.end = end;
    after_match = is_match;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(step.pattern->ForEachMatch(text, [&](ByteRange match) {
    RETURN_IF_ERROR(add_part(match.begin, step.invert));
    return add_part(match.end, !step.invert);
  }));
  RETURN_IF_ERROR(add_part(text.size(), step.invert));
  return visit(word);
}

}  // namespace lockstep
