#include "grammar_service/mask/expectation.h"

#include "grammar_service/grammar/quoting.h"

namespace lockstep::grammar {
namespace {

constexpr size_t kMaxShownSizeBytes = 32;
constexpr int kMinRangeSize = 5;

// Returns the bytes that are allowed next, but at most `max_count` of them.
ByteSet FindNextBytes(Recognizer& recognizer, const Continuations& continuations, int max_count) {
  ByteSet possible;
  for (const ParserConfig& config : continuations.configs)
    possible |= recognizer.automaton().lexer.next_bytes(config.lexeme);
  ByteSet bytes;
  possible.ForEach([&](uint8_t byte) {
    if (bytes.Count() < max_count && !recognizer.Step(continuations, byte).empty()) bytes.Add(byte);
  });
  return bytes;
}

}  // namespace

bool HasNextByte(Recognizer& recognizer, const Continuations& continuations) {
  return FindNextBytes(recognizer, continuations, 1).Count() > 0;
}

std::string FindForcedBytes(Recognizer& recognizer, ParserConfigs configs, std::string tail,
                            size_t max_size_bytes) {
  const size_t old_size = tail.size();
  while (tail.size() - old_size < max_size_bytes && !recognizer.budget().spent()) {
    const Continuations continuations = recognizer.FindContinuations(configs, tail);
    const ByteSet next = FindNextBytes(recognizer, continuations, 2);
    if (next.Count() != 1 || recognizer.CanLeaveText(continuations)) break;
    next.ForEach([&](uint8_t byte) { tail += static_cast<char>(byte); });
    configs = recognizer.Step(continuations, tail.back());
  }
  return tail.substr(old_size);
}

std::vector<std::string> DescribeNextText(Recognizer& recognizer, const ParserConfigs& configs,
                                          const std::string& tail) {
  const Continuations continuations = recognizer.FindContinuations(configs, tail);
  ByteSet bytes = FindNextBytes(recognizer, continuations, 256);
  std::vector<std::string> classes;
  const auto name_if_whole = [&](const ByteSet& members, const char* name) {
    ByteSet present = bytes;
    present &= members;
    if (present != members) return;
    bytes &= ~members;
    classes.emplace_back(name);
  };
  name_if_whole(ByteSet::Range(0xC2, 0xF4), "a character outside ASCII");
  name_if_whole(ByteSet::Of(" \t\n\r"), "whitespace");

  std::vector<std::string> phrases;
  const auto quote = [](int byte) { return QuoteBytes(std::string(1, static_cast<char>(byte))); };
  for (int first = 0; first < 256; ++first) {
    if (!bytes.Has(first)) continue;
    int last = first;
    while (last < 255 && bytes.Has(last + 1)) ++last;
    if (last - first + 1 >= kMinRangeSize) {
      phrases.push_back(quote(first) + " to " + quote(last));
      first = last;
    } else {
      std::string text(1, static_cast<char>(first));
      text += FindForcedBytes(recognizer, recognizer.Step(continuations, first), tail + text,
                              kMaxShownSizeBytes - 1);
      phrases.push_back(QuoteBytes(text));
    }
  }
  phrases.insert(phrases.end(), classes.begin(), classes.end());
  return phrases;
}

}  // namespace lockstep::grammar
