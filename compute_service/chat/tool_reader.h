// Takes apart, as it comes, an answer that was written under a ToolGrammar. Not thread-safe.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compute_service/chat/tools.h"

namespace lockstep::compute {

class ToolReader {
 public:
  struct CallPart {
    int index = 0;
    std::string name;  // Whole, in a call's first part.
    std::string arguments;
  };
  struct Parts {
    std::string text;
    std::vector<CallPart> calls;
  };

  // `syntax` must outlive this.
  ToolReader(const CallSyntax& syntax, bool has_answer_schema)
      : syntax_(syntax), has_answer_schema_(has_answer_schema) {}

  // `text` is what the token has settled of the answer.
  Parts Read(TokenId token, std::string_view text);
  bool is_in_call() const { return place_ == Place::kName || place_ == Place::kArguments; }

  // The text that was kept back, once the answer has ended.
  std::string TakeRest();

 private:
  enum class Place { kStart, kText, kAnswer, kName, kArguments, kBetween };

  void Take(char byte, Parts& parts);
  void TakeControl(std::string_view name, Parts& parts);
  // Moves on if what is held ends in a part of the syntax.
  void ReadSyntax(Parts& parts);
  // Where what is held ends in the start of an opener, or else its size; and that start without its
  // gap.
  std::pair<size_t, std::string> FindOpenerStart() const;
  void SettleText(Parts& parts);
  // Follows a JSON value. False if the byte is the brace of something around it.
  bool IsInValue(char byte);

  const CallSyntax& syntax_;
  const bool has_answer_schema_;
  Place place_ = Place::kStart;
  std::string held_;
  int call_count_ = 0;

  int depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace lockstep::compute
