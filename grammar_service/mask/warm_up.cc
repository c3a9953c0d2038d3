#include "grammar_service/mask/warm_up.h"

#include <algorithm>
#include <string>

#include "grammar_service/frontend/compile.h"
#include "grammar_service/mask/matcher.h"

namespace lockstep::grammar {
namespace {

constexpr int kMaxWarmedLength = 256;

}  // namespace

void WarmUp(const std::shared_ptr<const VocabularyIndex>& index, const Limits& limits) {
  // If the vocabulary cannot write the text, the cache just stays cold.
  const auto ask_for_masks = [&](const std::string& schema, std::string_view text) {
    const auto grammar = Compile({.text = schema}, limits);
    auto matcher = grammar.ok() ? Matcher::Create(*grammar, index) : grammar.status();
    for (size_t at = 0; matcher.ok() && matcher->Mask().ok() && at < text.size(); ++at) {
      if (matcher->AdvanceBytes(text.substr(at, 1)).value_or(0) == 0) return;
    }
  };
  const CompileOptions defaults;
  const std::string gap(defaults.max_whitespace_bytes, ' ');
  const std::string digits(defaults.max_digit_count, '1');
  ask_for_masks("{}", fmt::format(R"({0}[{0}{{{0}"\n\u00e9é€😀":{0}-{1}.{1}e-{1}{0}}},{0}0{0}])",
                                  gap, digits));
  for (const std::string_view draft : {"04", "07"}) {
    const std::string schema =
        fmt::format(R"({{"$schema": "/draft-{}/", "items": {{"type": "integer"}}}})", draft);
    ask_for_masks(schema, fmt::format("[-{},0.0]", digits));
  }
  const int max_length = std::min(index->tables().trie.max_depth(), kMaxWarmedLength);
  ask_for_masks(fmt::format(R"({{"maxLength": {}}})", max_length),
                '"' + std::string(max_length, 'a'));
}

}  // namespace lockstep::grammar
