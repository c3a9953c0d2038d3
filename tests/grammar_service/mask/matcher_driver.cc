// Lets Python tests drive matchers. Bytes travel as arrays of numbers.
//
//   {"vocabulary": PATH} or {"tokens": [BYTES]}   sets the vocabulary; the list gets an end token
//   {"kind", "grammar"}                           sets the grammar, and gives its report; it takes
//                                                 "any_key_order", "lenient" and "literal_schema"
//   {"masks_after": BYTES}                        the allowed tokens, found in three ways
//   {"verdicts": [TEXT]}                          complete, prefix or rejected for each
//   {"walks": N, "seed", "favourites": [TEXT]}    texts written at random under the mask, then
//   ended
//   {"generate": N, "seed", "favourites": [TEXT]} one such text of N tokens, without the checks

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/tokens/tokenizer.h"
#include "grammar_service/frontend/compile.h"
#include "grammar_service/mask/matcher.h"
#include "tests/support/json_lines.h"
#include "tests/support/random.h"

namespace lockstep::grammar {
namespace {

using Texts = std::set<std::string, std::less<>>;

constexpr int kMaxFreeTokenCount = 40;
constexpr int kMaxTriedTokenCount = 2000;  // A larger vocabulary is not tried token by token.

std::string BytesOf(const json::value& numbers) {
  std::string bytes;
  for (const json::value& number : numbers.as_array())
    bytes += static_cast<char>(number.as_int64());
  return bytes;
}

json::array NumbersOf(std::string_view bytes) {
  json::array numbers;
  for (const char byte : bytes) numbers.emplace_back(static_cast<uint8_t>(byte));
  return numbers;
}

absl::StatusOr<std::vector<TokenId>> Allowed(const Matcher& matcher) {
  ASSIGN_OR_RETURN(const auto mask, matcher.Mask());
  TokenMask filled(mask->token_count());
  std::ranges::fill(filled.mutable_words(), ~0U);
  RETURN_IF_ERROR(matcher.FillMask(filled.mutable_words()));
  if (filled != *mask) return absl::InternalError("FillMask differs from Mask");
  std::vector<TokenId> tokens;
  mask->ForEachAllowed([&](TokenId token) { tokens.push_back(token); });
  return tokens;
}

class Driver {
 public:
  Driver() { Use(Vocabulary::OfBytes()); }

  absl::StatusOr<json::value> Answer(const json::object& request) {
    if (request.contains("vocabulary") || request.contains("tokens")) return SetVocabulary(request);
    if (request.contains("grammar")) return SetGrammar(request);
    if (request.contains("masks_after")) return Masks(BytesOf(request.at("masks_after")));
    if (request.contains("verdicts")) return Verdicts(request.at("verdicts").as_array());
    if (request.contains("generate")) return Generate(request);
    return Walks(request);
  }

 private:
  void Use(const std::shared_ptr<const Vocabulary>& vocabulary) {
    vocabulary_ = vocabulary;
    cached_index_ = VocabularyIndex::Create(vocabulary);
    uncached_index_ = VocabularyIndex::Create(vocabulary, {.max_cache_bytes = 0});
  }

  absl::StatusOr<json::value> SetVocabulary(const json::object& request) {
    if (const json::value* path = Find(request, "vocabulary")) {
      ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(path->as_string().c_str()));
      Use(tokenizer->vocabulary());
    } else {
      std::vector<Vocabulary::Token> tokens;
      for (const json::value& token : request.at("tokens").as_array())
        tokens.push_back({BytesOf(token)});
      tokens.push_back({"<end>", TokenKind::kEnd});
      ASSIGN_OR_RETURN(const auto vocabulary, Vocabulary::Create(tokens));
      Use(vocabulary);
    }
    json::array texts;  // Null for a control token.
    for (TokenId token = 0; token < vocabulary_->token_count(); ++token) {
      texts.emplace_back(nullptr);
      if (vocabulary_->kind(token) == TokenKind::kText)
        texts.back() = NumbersOf(vocabulary_->bytes(token));
    }
    const std::span<const TokenId> ends = vocabulary_->end_tokens();
    return json::object{{"texts", texts}, {"ends", json::array(ends.begin(), ends.end())}};
  }

  absl::StatusOr<json::value> SetGrammar(const json::object& request) {
    const auto is_set = [&](std::string_view option) {
      const json::value* value = Find(request, option);
      return value != nullptr && value->as_bool();
    };
    ConstraintSource source = {.kind = *ConstraintKindNamed(request.at("kind").as_string()),
                               .text = std::string(request.at("grammar").as_string()),
                               .options = {.any_key_order = is_set("any_key_order"),
                                           .lenient = is_set("lenient"),
                                           .literal_schema = is_set("literal_schema")}};
    if (const json::value* version = Find(request, "reading_version")) {
      source.reading_version = version->to_number<int>();
    }
    ASSIGN_OR_RETURN(const auto compiled, Compile(source));
    ASSIGN_OR_RETURN(cached_, Matcher::Create(compiled, cached_index_));
    ASSIGN_OR_RETURN(uncached_, Matcher::Create(compiled, uncached_index_));
    const CompileReport& found = compiled->report();
    json::object report = {{"conflict_count", found.conflict_count},
                           {"relaxed_count", found.relaxed.size()}};
    for (const auto& [name, lines] : {std::pair("left_out", &found.left_out),
                                      {"lexer_differences", &found.lexer_differences}}) {
      if (!lines->empty()) report[name] = json::array(lines->begin(), lines->end());
    }
    return report;
  }

  absl::StatusOr<json::value> Masks(const std::string& text) {
    json::object answer;
    for (auto [name, matcher] :
         {std::pair("cached", *cached_), std::pair("uncached", *uncached_)}) {
      ASSIGN_OR_RETURN(const size_t size_bytes, matcher.AdvanceBytes(text));
      if (size_bytes != text.size()) return InvalidArgument("rejected at byte {}", size_bytes);
      ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, Allowed(matcher));
      answer[name] = json::array(tokens.begin(), tokens.end());
      if (answer.contains("advanced")) continue;
      json::array& advanced = answer["advanced"].emplace_array();
      for (TokenId token = 0; token < vocabulary_->token_count(); ++token) {
        ASSIGN_OR_RETURN(const bool is_taken, Matcher(matcher).Advance(token));
        if (is_taken) advanced.emplace_back(token);
      }
    }
    return answer;
  }

  absl::StatusOr<json::value> Verdicts(const json::array& texts) {
    json::array verdicts;
    for (const json::value& text : texts) {
      Matcher matcher = *cached_;
      ASSIGN_OR_RETURN(const size_t size_bytes, matcher.AdvanceBytes(text.as_string()));
      verdicts.emplace_back(size_bytes < text.as_string().size() ? "rejected"
                            : matcher.IsComplete()               ? "complete"
                                                                 : "prefix");
    }
    return json::object{{"verdicts", verdicts}};
  }

  // Takes a random token. Mostly that is one of `favourites`, if any is allowed. Returns false if
  // only the end is.
  absl::StatusOr<bool> Step(const Texts& favourites, Random& random, Matcher& matcher,
                            std::string& text) {
    ASSIGN_OR_RETURN(std::vector<TokenId> tokens, Allowed(matcher));
    if (tokens.empty()) return InvalidArgument("a dead end after `{}`", text);
    std::erase_if(tokens, [&](TokenId one) { return vocabulary_->kind(one) != TokenKind::kText; });
    if (tokens.empty()) return false;
    std::vector<TokenId> liked = tokens;
    std::erase_if(liked,
                  [&](TokenId one) { return !favourites.contains(vocabulary_->bytes(one)); });
    if (!liked.empty() && random.Between(0, 7) > 0) tokens = std::move(liked);
    const TokenId token = tokens[random.Between(0, tokens.size() - 1)];
    ASSIGN_OR_RETURN(const bool is_taken, matcher.Advance(token));
    if (!is_taken)
      return InvalidArgument("token {} is allowed after `{}`, but refused", token, text);
    text += vocabulary_->bytes(token);
    return true;
  }

  // Holds the mask, the forced bytes and the ending to each other, with and without the caches.
  // Returns the ending.
  absl::StatusOr<std::string> Check(const Matcher& matcher, const std::string& text) {
    Matcher uncached = *uncached_;
    RETURN_IF_ERROR(uncached.AdvanceBytes(text).status());
    ASSIGN_OR_RETURN(const auto mask, matcher.Mask());
    if (Allowed(uncached) != Allowed(matcher)) return InvalidArgument("the caches change the mask");
    for (TokenId token = 0;
         token < mask->token_count() && mask->token_count() <= kMaxTriedTokenCount; ++token) {
      ASSIGN_OR_RETURN(const bool is_taken, Matcher(matcher).Advance(token));
      if (is_taken != mask->Allows(token))
        return InvalidArgument("the mask is wrong about `{}`", vocabulary_->bytes(token));
    }
    ASSIGN_OR_RETURN(const Completion completion, matcher.Ending());
    if (uncached.Ending() != matcher.Ending())
      return InvalidArgument("the ending depends on earlier work");
    Matcher ended = matcher;
    std::string ending;
    for (const TokenId token : completion.tokens) {
      ending += vocabulary_->bytes(token);
      if (!ended.Advance(token).value_or(false))
        return InvalidArgument("the ending `{}` is refused", ending);
    }
    if (!ended.IsComplete()) return InvalidArgument("the ending `{}` makes no sentence", ending);
    ASSIGN_OR_RETURN(const std::string forced, matcher.ForcedBytes());
    if (!ending.starts_with(forced)) return InvalidArgument("`{}` is not forced", forced);
    return ending;
  }

  absl::StatusOr<std::string> Walk(const Texts& favourites, Random& random) {
    Matcher matcher = *cached_;
    std::string text;
    for (int left = random.Between(0, kMaxFreeTokenCount);; --left) {
      ASSIGN_OR_RETURN(const std::string ending,
                       At(fmt::format("after `{}`", text), Check(matcher, text)));
      if (left == 0) return text + ending;
      ASSIGN_OR_RETURN(const bool goes_on, Step(favourites, random, matcher, text));
      if (!goes_on) return text;
    }
  }

  absl::StatusOr<json::value> Generate(const json::object& request) {
    Random random(request.at("seed").as_int64());
    Texts favourites;
    for (const json::value& one : request.at("favourites").as_array())
      favourites.emplace(one.as_string());
    Matcher matcher = *cached_;
    std::string text;
    for (int64_t left = request.at("generate").as_int64(); left > 0; --left) {
      ASSIGN_OR_RETURN(const bool goes_on, Step(favourites, random, matcher, text));
      if (!goes_on) break;
    }
    ASSIGN_OR_RETURN(const Completion ending, At("the ending", matcher.Ending()));
    for (const TokenId token : ending.tokens) text += vocabulary_->bytes(token);
    return json::object{{"text", NumbersOf(text)}};
  }

  absl::StatusOr<json::value> Walks(const json::object& request) {
    Random random(request.at("seed").as_int64());
    Texts favourites;
    for (const json::value& one : request.at("favourites").as_array())
      favourites.emplace(one.as_string());
    json::array texts;
    for (int64_t i = 0; i < request.at("walks").as_int64(); ++i) {
      ASSIGN_OR_RETURN(const std::string text, Walk(favourites, random));
      texts.push_back(NumbersOf(text));
    }
    return json::object{{"texts", texts}};
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::shared_ptr<const VocabularyIndex> cached_index_;
  std::shared_ptr<const VocabularyIndex> uncached_index_;
  std::optional<Matcher> cached_;
  std::optional<Matcher> uncached_;
};

}  // namespace
}  // namespace lockstep::grammar

int main() {
  lockstep::grammar::Driver driver;
  lockstep::AnswerJsonLines(
      [&](const lockstep::json::value& request) { return driver.Answer(request.as_object()); });
}
