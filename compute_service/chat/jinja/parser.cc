#include "compute_service/chat/jinja/parser.h"

#include <algorithm>
#include <initializer_list>

#include "common/base/utf8.h"
#include "compute_service/chat/jinja/expression_parser.h"
#include "compute_service/chat/jinja/limits.h"

namespace lockstep::compute::jinja {
namespace {

using Level = ExpressionParser::Level;
using Keywords = std::initializer_list<std::string_view>;

bool IsAssignable(const Expression& target) {
  if (target.kind == Expression::Kind::kTuple)
    return std::ranges::all_of(target.operands, IsAssignable);
  return target.kind == Expression::Kind::kVariable ||
         (target.kind == Expression::Kind::kAttribute &&
          target.operands[0].kind == Expression::Kind::kVariable);
}

Expression BlockOutput() { return {.kind = Expression::Kind::kVariable, .name = kBlockOutputName}; }

class Parser {
 public:
  explicit Parser(ExpressionParser& tokens) : tokens_(tokens) {}

  // Parses statements up to a tag named in `ends`, or to the end of the template if `ends` is
  // empty.
  absl::StatusOr<Block> ParseBlock(Keywords ends) {
    Block block;
    while (tokens_.next().kind != Token::Kind::kEnd) {
      Statement statement{.offset = tokens_.next().offset};
      if (tokens_.next().kind == Token::Kind::kText) {
        statement.expressions.push_back({.constant = Value::OfText(tokens_.next().text)});
        tokens_.Advance();
      } else if (tokens_.Skip("{{")) {
        RETURN_IF_ERROR(Add(statement, tokens_.ParseTuple()));
        RETURN_IF_ERROR(tokens_.Expect("}}"));
      } else {
        tokens_.Advance();
        if (std::ranges::any_of(ends, [&](auto end) { return tokens_.Sees(end); })) return block;
        RETURN_IF_ERROR(tokens_.Deeper([&] { return ParseTag(statement); }));
        RETURN_IF_ERROR(tokens_.Expect("%}"));
      }
      block.push_back(std::move(statement));
    }
    if (ends.size() > 0) return tokens_.Unexpected(fmt::format("`{}`", *ends.begin()));
    return block;
  }

 private:
  static absl::Status Add(Statement& statement, absl::StatusOr<Expression> expression) {
    ASSIGN_OR_RETURN(statement.expressions.emplace_back(), std::move(expression));
    return absl::OkStatus();
  }

  absl::Status AddBlock(Statement& statement, Keywords ends) {
    RETURN_IF_ERROR(tokens_.Expect("%}"));
    ASSIGN_OR_RETURN(statement.blocks.emplace_back(), ParseBlock(ends));
    return absl::OkStatus();
  }

  // Parses a statement's last block, which `break` and `continue` cannot leave.
  absl::Status AddClosedBlock(Statement& statement, std::string_view end) {
    const bool outer = std::exchange(in_loop_, false);
    RETURN_IF_ERROR(AddBlock(statement, {end}));
    in_loop_ = outer;
    return tokens_.Expect(end);
  }

  absl::Status AddTarget(Statement& statement) {
    RETURN_IF_ERROR(Add(statement, tokens_.ParseTuple(Level::kPostfix)));
    if (IsAssignable(statement.expressions.back())) return absl::OkStatus();
    return InvalidArgument("what precedes this cannot be assigned to");
  }

  absl::Status AddFilters(Statement& statement, absl::StatusOr<Expression> operand) {
    while (operand.ok() && tokens_.Skip("|")) operand = tokens_.ParseFilter(*std::move(operand));
    return Add(statement, std::move(operand));
  }

  absl::Status ParseTag(Statement& statement) {
    if (tokens_.Skip("if")) return ParseIf(statement);
    if (tokens_.Skip("for")) return ParseFor(statement);
    if (tokens_.Skip("set")) return ParseSet(statement);
    if (tokens_.Skip("macro")) return ParseMacro(statement);
    if (tokens_.Skip("filter")) {
      statement.kind = Statement::Kind::kFilter;
      RETURN_IF_ERROR(AddFilters(statement, tokens_.ParseFilter(BlockOutput())));
      return AddClosedBlock(statement, "endfilter");
    }
    // It marks the assistant's words for training, and changes no text.
    if (tokens_.Skip("generation")) {
      statement.kind = Statement::Kind::kFilter;
      statement.expressions.push_back(BlockOutput());
      return AddClosedBlock(statement, "endgeneration");
    }
    const std::string& name = tokens_.next().text;
    const bool is_jump = tokens_.Sees("break") || tokens_.Sees("continue");
    if (is_jump && in_loop_) {
      statement.kind = name == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue;
      tokens_.Advance();
      return absl::OkStatus();
    }
    if (is_jump || name.starts_with("end") || name == "else" || name == "elif") {
      return InvalidArgument("`{}` is out of place", name);
    }
    return Unsupported("the tag `{}`", name);
  }

  absl::Status ParseIf(Statement& statement) {
    statement.kind = Statement::Kind::kIf;
    do {
      RETURN_IF_ERROR(Add(statement, tokens_.ParseTuple(Level::kOr)));
      RETURN_IF_ERROR(AddBlock(statement, {"endif", "elif", "else"}));
    } while (tokens_.Skip("elif"));
    if (tokens_.Skip("else")) RETURN_IF_ERROR(AddBlock(statement, {"endif"}));
    statement.blocks.resize(statement.expressions.size() + 1);
    return tokens_.Expect("endif");
  }

  absl::Status ParseFor(Statement& statement) {
    statement.kind = Statement::Kind::kFor;
    RETURN_IF_ERROR(AddTarget(statement));
    RETURN_IF_ERROR(tokens_.Expect("in"));
    RETURN_IF_ERROR(Add(statement, tokens_.ParseTuple(Level::kOr)));
    if (tokens_.Skip("if")) RETURN_IF_ERROR(Add(statement, tokens_.Parse()));
    if (tokens_.Sees("recursive")) return Unsupported("a `recursive` loop");
    const bool outer = std::exchange(in_loop_, true);
    RETURN_IF_ERROR(AddBlock(statement, {"endfor", "else"}));
    in_loop_ = outer;
    if (tokens_.Skip("else")) RETURN_IF_ERROR(AddBlock(statement, {"endfor"}));
    statement.blocks.resize(2);
    return tokens_.Expect("endfor");
  }

  absl::Status ParseSet(Statement& statement) {
    RETURN_IF_ERROR(AddTarget(statement));
    statement.kind = tokens_.Skip("=") ? Statement::Kind::kSet : Statement::Kind::kSetBlock;
    if (statement.kind == Statement::Kind::kSet) return Add(statement, tokens_.ParseTuple());
    RETURN_IF_ERROR(AddFilters(statement, BlockOutput()));
    return AddClosedBlock(statement, "endset");
  }

  absl::Status ParseMacro(Statement& statement) {
    statement.kind = Statement::Kind::kMacro;
    RETURN_IF_ERROR(Add(statement, tokens_.ParseVariable()));
    RETURN_IF_ERROR(tokens_.Expect("("));
    while (!tokens_.Sees(")")) {
      RETURN_IF_ERROR(Add(statement, tokens_.ParseVariable()));
      if (tokens_.Skip("=")) {
        ASSIGN_OR_RETURN(statement.expressions.back().operands.emplace_back(), tokens_.Parse());
      }
      if (!tokens_.Skip(",")) break;
    }
    RETURN_IF_ERROR(tokens_.Expect(")"));
    return AddClosedBlock(statement, "endmacro");
  }

  ExpressionParser& tokens_;
  bool in_loop_ = false;
};

}  // namespace

absl::StatusOr<Block> ParseTemplate(std::string_view source) {
  ASSIGN_OR_RETURN(std::vector<Token> all_tokens, Tokenize(source));
  ExpressionParser tokens(std::move(all_tokens));
  absl::StatusOr<Block> block = Parser(tokens).ParseBlock({});
  return At(LineAndColumn(source, tokens.next().offset), std::move(block));
}

}  // namespace lockstep::compute::jinja
