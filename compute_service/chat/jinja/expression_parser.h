// Walks a template's tokens and reads Jinja's expressions from them. An error leaves the parser at
// the token that caused it.

#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "compute_service/chat/jinja/lexer.h"
#include "compute_service/chat/jinja/syntax.h"

namespace lockstep::compute::jinja {

class ExpressionParser {
 public:
  using Parsed = absl::StatusOr<Expression>;

  // Precedence levels, from the loosest to the tightest. Each level parses its own operators and
  // all that bind tighter.
  enum class Level {
    kConditional,
    kOr,
    kAnd,
    kNot,
    kComparison,
    kSum,
    kConcat,
    kProduct,
    kPower,
    kUnary,
    kPostfix
  };

  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& next() const { return tokens_[at_]; }
  void Advance() { at_ += next().kind != Token::Kind::kEnd; }
  // Whether that symbol or name comes `ahead` tokens from here.
  bool Sees(std::string_view word, size_t ahead = 0) const;
  bool Skip(std::string_view word);
  absl::Status Expect(std::string_view word);
  absl::Status Unexpected(std::string_view wanted) const;

  Parsed Parse(Level level = Level::kConditional);
  // Expressions with commas between them make a tuple.
  Parsed ParseTuple(Level level = Level::kConditional);
  Parsed ParseVariable();
  // What follows a `|`.
  Parsed ParseFilter(Expression operand);

  // Counts a level of recursion for as long as `work` runs.
  template <typename Work>
  auto Deeper(Work work) -> decltype(work()) {
    RETURN_IF_ERROR(CheckDepth(depth_ + 1));
    ++depth_;
    auto result = work();
    --depth_;
    return result;
  }

 private:
  static absl::Status CheckDepth(int depth);
  // Checks and returns `node`, whose operands are complete.
  static Parsed Finish(Expression node);
  // A node at the next token, with its first operand.
  Expression Begin(Expression::Kind kind, Expression operand) const;

  Parsed ParseConditional();
  Parsed ParseComparison();
  Parsed ParseBinary(Level level);
  Parsed ParsePrefix(Expression::Kind kind, Level operand_level);
  Parsed ParseUnary();
  Parsed ParsePostfix();
  Parsed ParseSubscript(Expression operand);
  Parsed ParseTest(Expression operand);
  Parsed ParseArguments(Expression call);
  Parsed ParsePrimary();
  Parsed ParseNumber();
  Parsed ParseCollection(Expression::Kind kind, std::string_view closing);
  absl::Status AddOperand(Expression& node, Level level = Level::kConditional);

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace lockstep::compute::jinja
