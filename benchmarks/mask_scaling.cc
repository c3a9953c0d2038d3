// Prints the masks a second that some threads get from one grammar and one vocabulary, each taking
// the same text again and again in a new matcher.
//
//   mask-scaling VOCABULARY SCHEMA TEXT THREADS SECONDS

#include <atomic>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "common/base/clock.h"
#include "common/tokens/tokenizer.h"
#include "grammar_service/frontend/compile.h"
#include "grammar_service/mask/matcher.h"

namespace lockstep::grammar {
namespace {

absl::Status Run(const std::vector<std::string>& arguments) {
  int thread_count = 0;
  double seconds = 0;
  if (arguments.size() != 5 || !absl::SimpleAtoi(arguments[3], &thread_count) ||
      !absl::SimpleAtod(arguments[4], &seconds) || thread_count < 1) {
    return InvalidArgument("usage: mask-scaling VOCABULARY SCHEMA TEXT THREADS SECONDS");
  }
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(arguments[0]));
  ASSIGN_OR_RETURN(const auto grammar, Compile({.text = arguments[1]}));
  ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, tokenizer->EncodeVerbatim(arguments[2]));
  const auto index = VocabularyIndex::Create(tokenizer->vocabulary());

  std::atomic<int64_t> mask_count = 0;
  const Clock::time_point start = Clock::now();
  const auto follow = [&]() -> absl::Status {
    TokenMask buffer(index->vocabulary().token_count());
    for (; SecondsSince(start) < seconds; mask_count += std::ssize(tokens)) {
      ASSIGN_OR_RETURN(Matcher matcher, Matcher::Create(grammar, index));
      for (const TokenId token : tokens) {
        ASSIGN_OR_RETURN(const auto mask, matcher.Mask());
        buffer = *mask;
        if (!buffer.Allows(token)) return InvalidArgument("the schema rejects the text");
        RETURN_IF_ERROR(matcher.Advance(token).status());
      }
    }
    return absl::OkStatus();
  };
  std::vector<absl::Status> statuses(thread_count);
  std::vector<std::jthread> threads;
  threads.reserve(statuses.size());
  for (absl::Status& status : statuses) threads.emplace_back([&] { status = follow(); });
  threads.clear();
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  fmt::print("{:.0f}\n", static_cast<double>(mask_count) / SecondsSince(start));
  return absl::OkStatus();
}

}  // namespace
}  // namespace lockstep::grammar

int main(int argc, char** argv) {
  const absl::Status status = lockstep::grammar::Run({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "{}\n", lockstep::Message(status));
  return status.ok() ? 0 : 1;
}
