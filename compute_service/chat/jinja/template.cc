#include "compute_service/chat/jinja/template.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "common/base/utf8.h"
#include "compute_service/chat/jinja/builtins.h"
#include "compute_service/chat/jinja/lexer.h"
#include "compute_service/chat/jinja/limits.h"
#include "compute_service/chat/jinja/operators.h"
#include "compute_service/chat/jinja/parser.h"
#include "compute_service/chat/jinja/print.h"

namespace lockstep::compute::jinja {
namespace {

using Result = absl::StatusOr<Value>;
using Type = Value::Type;

// Each loop iteration, macro call and captured block has its own scope. An `if` has none.
struct Scope : std::enable_shared_from_this<Scope> {
  explicit Scope(const Scope* outer_scope) : outer(outer_scope) {}

  const Scope* outer;  // Outlives this scope.
  std::map<std::string_view, Value> variables;
};

enum class Flow { kOnward, kBreak, kContinue };

// The work of copying the value, but not what it shares.
size_t ShallowSize(const Value& value) {
  if (value.is(Type::kList)) return value.list().items.size() * kBytesPerStep;
  return value.is(Type::kDict) ? value.dict().entries().size() * kBytesPerStep : value.size_bytes();
}

// All operands of a call but the first.
absl::StatusOr<Arguments> ArgumentsOf(const Expression& call, const std::vector<Value>& operands) {
  const auto named = operands.end() - call.words.size();
  Arguments arguments{.positional = {operands.begin() + 1, named}};
  for (size_t i = 0; i < call.words.size(); ++i) {
    if (call.words[i] != "**") {
      arguments.named.Set(call.words[i], named[i]);
      continue;
    }
    if (!named[i].is(Type::kDict)) return TypeError("a dictionary to unpack", named[i]);
    for (const auto& [name, value] : named[i].dict().entries()) {
      if (!name.is(Type::kText)) return TypeError("a name for an argument", name);
      RETURN_IF_ERROR(arguments.named.Set(name, value));
    }
  }
  return arguments;
}

// The bytes that a filter may go through. The first operand is its subject.
size_t FilterWork(std::string_view name, const std::vector<Value>& operands) {
  const Value& subject = operands[0];
  if (name == "length" && !subject.is(Type::kText)) return 0;
  size_t work = subject.size_bytes();
  if (name == "map" || name.starts_with("select") || name.starts_with("reject")) {
    const size_t count = ShallowSize(subject) / (subject.is(Type::kText) ? 1 : kBytesPerStep);
    for (const Value& argument : std::span(operands).subspan(1))
      work += count * argument.size_bytes();
  }
  return work;
}

// One rendering.
class Interpreter {
 public:
  absl::StatusOr<MarkedText> Render(const Block& body, const Dict& variables) {
    const auto scope = std::make_shared<Scope>(nullptr);
    scope->variables = {
        {"range", Value::Of(Function{MakeRange})},
        {"dict", Value::Of(Function{MakeDict})},
        {"namespace", Value::Of(Function{std::bind_front(&Interpreter::MakeNamespace, this)})}};
    for (const auto& [name, value] : variables.entries()) scope->variables[name.text()] = value;
    MarkedText out;
    RETURN_IF_ERROR(Run(body, *scope, out).status());
    return out;
  }

  size_t error_offset() const { return error_offset_.value_or(0); }

 private:
  // Every statement and expression goes through here, which counts it against the budget and
  // records the location of an error.
  template <typename Work>
  auto Step(size_t offset, Work work) -> decltype(work()) {
    ++depth_;
    const absl::Status budget = CheckBudget();
    auto result = budget.ok() ? work() : decltype(work())(budget);
    --depth_;
    if (!result.ok() && !error_offset_) error_offset_ = offset;
    return result;
  }

  absl::Status CheckBudget() {
    if (++step_count_ > kMaxStepCount) {
      return ResourceExhausted("rendering takes more than the limit of {} steps", kMaxStepCount);
    }
    if (depth_ <= kMaxCallDepth) return absl::OkStatus();
    return ResourceExhausted("calls nest deeper than the limit of {}", kMaxCallDepth);
  }

  void Charge(size_t size_bytes) { step_count_ += size_bytes / kBytesPerStep; }

  absl::StatusOr<Flow> Run(const Block& block, Scope& scope, MarkedText& out) {
    for (const Statement& statement : block) {
      ASSIGN_OR_RETURN(const Flow flow,
                       Step(statement.offset, [&] { return Run(statement, scope, out); }));
      if (flow != Flow::kOnward) return flow;
    }
    return Flow::kOnward;
  }

  absl::StatusOr<Flow> Run(const Statement& statement, Scope& scope, MarkedText& out) {
    using enum Statement::Kind;
    switch (statement.kind) {
      case kPrint:
      case kFilter: {
        ASSIGN_OR_RETURN(const Value value, ValueOf(statement, scope));
        Charge(value.size_bytes());
        RETURN_IF_ERROR(Print(value, out));
        return Flow::kOnward;
      }
      case kSet:
      case kSetBlock: {
        ASSIGN_OR_RETURN(const Value value, ValueOf(statement, scope));
        RETURN_IF_ERROR(Assign(statement.expressions[0], value, scope));
        return Flow::kOnward;
      }
      case kIf: {
        size_t branch = 0;
        for (; branch < statement.expressions.size(); ++branch) {
          ASSIGN_OR_RETURN(const Value condition, Evaluate(statement.expressions[branch], scope));
          if (condition.is_true()) break;
        }
        return Run(statement.blocks[branch], scope, out);
      }
      case kFor:
        return RunLoop(statement, scope, out);
      case kMacro: {
        const auto call =
            std::bind_front(&Interpreter::CallMacro, this, &statement, scope.weak_from_this());
        scope.variables[statement.expressions[0].name] = Value::Of(Function{call});
        return Flow::kOnward;
      }
      default:
        return statement.kind == kBreak ? Flow::kBreak : Flow::kContinue;
    }
  }

  // The statement's last expression, which may filter the output of its block.
  Result ValueOf(const Statement& statement, const Scope& scope) {
    if (statement.blocks.empty()) return Evaluate(statement.expressions.back(), scope);
    const auto inner = std::make_shared<Scope>(&scope);
    ASSIGN_OR_RETURN(inner->variables[kBlockOutputName], Capture(statement.blocks[0], *inner));
    return Evaluate(statement.expressions.back(), *inner);
  }

  Result Capture(const Block& block, Scope& scope) {
    MarkedText text;
    RETURN_IF_ERROR(Run(block, scope, text).status());
    return Value::Of(std::move(text));
  }

  absl::Status Assign(const Expression& target, const Value& value, Scope& scope) {
    if (target.kind == Expression::Kind::kVariable) {
      scope.variables[target.name] = value;
    } else if (target.kind == Expression::Kind::kAttribute) {
      ASSIGN_OR_RETURN(const Value owner, Evaluate(target.operands[0], scope));
      if (!owner.is(Type::kNamespace)) return TypeError("a namespace to assign in", owner);
      owner.members().Set(target.name, value);
    } else {
      ASSIGN_OR_RETURN(const std::vector<Value> parts, Iterate(value));
      if (parts.size() != target.operands.size()) {
        return InvalidArgument("cannot unpack {} values into {}", parts.size(),
                               target.operands.size());
      }
      for (size_t i = 0; i < parts.size(); ++i) {
        RETURN_IF_ERROR(Assign(target.operands[i], parts[i], scope));
      }
    }
    return absl::OkStatus();
  }

  Result LoopItems(const Statement& loop, const Scope& scope) {
    ASSIGN_OR_RETURN(const Value source, Evaluate(loop.expressions[1], scope));
    ASSIGN_OR_RETURN(std::vector<Value> items, Iterate(source));
    Charge(items.size() * kBytesPerStep);
    if (loop.expressions.size() < 3) return Value::Of(std::move(items));
    std::vector<Value> chosen;
    Scope inner(&scope);
    for (const Value& item : items) {
      RETURN_IF_ERROR(Assign(loop.expressions[0], item, inner));
      ASSIGN_OR_RETURN(const Value condition, Evaluate(loop.expressions[2], inner));
      if (condition.is_true()) chosen.push_back(item);
    }
    return Value::Of(std::move(chosen));
  }

  absl::StatusOr<Flow> RunLoop(const Statement& loop, const Scope& scope, MarkedText& out) {
    ASSIGN_OR_RETURN(const Value items, LoopItems(loop, scope));
    bool needs_else = true;  // As in Jinja, this stays true until an iteration runs to its end.
    for (size_t index = 0; index < items.list().items.size(); ++index) {
      const auto inner = std::make_shared<Scope>(&scope);
      inner->variables["loop"] = Value::Of(Loop{items, index});
      Charge(2 * kBytesPerStep);
      RETURN_IF_ERROR(Assign(loop.expressions[0], items.list().items[index], *inner));
      ASSIGN_OR_RETURN(const Flow flow, Run(loop.blocks[0], *inner, out));
      if (flow == Flow::kBreak) break;
      if (flow == Flow::kOnward) needs_else = false;
    }
    if (!needs_else) return Flow::kOnward;
    return Run(loop.blocks[1], *std::make_shared<Scope>(&scope), out);
  }

  Result CallMacro(const Statement* macro, const std::weak_ptr<Scope>& home, const Value& /*self*/,
                   const Arguments& arguments) {
    const std::shared_ptr<Scope> outer = home.lock();
    if (outer == nullptr) return Unsupported("calling a macro after its block has ended");
    const std::span parameters = std::span(macro->expressions).subspan(1);
    std::vector<std::string_view> names;
    for (const Expression& parameter : parameters) names.push_back(parameter.name);
    ASSIGN_OR_RETURN(const std::vector<const Value*> values,
                     At(macro->expressions[0].name, MatchArguments(names, arguments)));
    const auto scope = std::make_shared<Scope>(outer.get());
    for (size_t i = 0; i < names.size(); ++i) {
      Value value = values[i] != nullptr ? *values[i] : Value::Undefined(names[i]);
      if (values[i] == nullptr && !parameters[i].operands.empty()) {
        ASSIGN_OR_RETURN(value, Evaluate(parameters[i].operands[0], *scope));
      }
      scope->variables[names[i]] = std::move(value);
    }
    return Capture(macro->blocks[0], *scope);
  }

  Result MakeNamespace(const Value& self, const Arguments& arguments) {
    if (namespaces_.size() == kMaxNamespaceCount) {
      return ResourceExhausted("more namespaces than the limit of {}", kMaxNamespaceCount);
    }
    ASSIGN_OR_RETURN(const Value members, MakeDict(self, arguments));
    Charge(ShallowSize(members));
    return Value::OfNamespace(namespaces_.emplace_back(members.dict()));
  }

  Result Evaluate(const Expression& node, const Scope& scope) {
    return Step(node.offset, [&]() -> Result {
      using enum Expression::Kind;
      switch (node.kind) {
        case kConstant:
          return node.constant;
        case kVariable:
          return LookUp(node.name, scope);
        case kAnd:
        case kOr:
        case kConditional:
          return EvaluateLazily(node, scope);
        case kComparison:
          return EvaluateComparison(node, scope);
        default:
          return EvaluateEagerly(node, scope);
      }
    });
  }

  static Result LookUp(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end()) {
        return found->second;
      }
    }
    for (const std::string_view missing : {"varargs", "kwargs", "cycler", "joiner", "lipsum"}) {
      if (name == missing) return Unsupported("`{}`", name);
    }
    return Value::Undefined(name);
  }

  Result EvaluateLazily(const Expression& node, const Scope& scope) {
    const bool is_conditional = node.kind == Expression::Kind::kConditional;
    ASSIGN_OR_RETURN(Value first, Evaluate(node.operands[is_conditional ? 1 : 0], scope));
    if (is_conditional) return Evaluate(node.operands[first.is_true() ? 0 : 2], scope);
    if (first.is_true() == (node.kind == Expression::Kind::kOr)) return first;
    return Evaluate(node.operands[1], scope);
  }

  Result EvaluateComparison(const Expression& node, const Scope& scope) {
    ASSIGN_OR_RETURN(Value left, Evaluate(node.operands[0], scope));
    for (size_t i = 0; i < node.words.size(); ++i) {
      ASSIGN_OR_RETURN(Value right, Evaluate(node.operands[i + 1], scope));
      const bool scans = node.words[i].ends_with("in") && !right.is(Type::kDict);
      Charge(scans ? right.size_bytes() : std::min(left.size_bytes(), right.size_bytes()));
      ASSIGN_OR_RETURN(const bool holds, Compare(node.words[i], left, right));
      if (!holds) return Value::Of(false);
      left = std::move(right);
    }
    return Value::Of(true);
  }

  Result EvaluateEagerly(const Expression& node, const Scope& scope) {
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const Expression& operand : node.operands) {
      ASSIGN_OR_RETURN(operands.emplace_back(), Evaluate(operand, scope));
    }
    const bool looks_up = node.kind == Expression::Kind::kAttribute ||
                          (node.kind == Expression::Kind::kItem && !operands[0].is(Type::kText));
    ASSIGN_OR_RETURN(Value value, Combine(node, std::move(operands)));
    if (!looks_up) Charge(ShallowSize(value));
    if (value.depth() > kMaxValueDepth) {
      return ResourceExhausted("a value nests deeper than the limit of {}", kMaxValueDepth);
    }
    RETURN_IF_ERROR(CheckValueSize(value.size_bytes()));
    return value;
  }

  Result Combine(const Expression& node, std::vector<Value> operands) {
    using enum Expression::Kind;
    switch (node.kind) {
      case kList:
      case kTuple:
        return Value::Of(std::move(operands),
                         node.kind == kList ? ListKind::kList : ListKind::kTuple);
      case kDict: {
        Dict dict;
        for (size_t i = 0; i < operands.size(); i += 2) {
          RETURN_IF_ERROR(dict.Set(operands[i], operands[i + 1]));
        }
        return Value::Of(std::move(dict));
      }
      case kAttribute:
        return GetAttribute(operands[0], node.name);
      case kItem:
      case kSlice:
        // Finding a character by its number walks the string.
        if (operands[0].is(Type::kText)) Charge(operands[0].size_bytes());
        return node.kind == kItem ? GetItem(operands[0], operands[1])
                                  : GetSlice(operands[0], operands[1], operands[2], operands[3]);
      case kSign:
        if (!operands[0].is_number()) return TypeError("a number", operands[0]);
        return Calculate("*", operands[0], Value::OfInteger(node.name == "-" ? -1 : 1));
      case kArithmetic:
        return Calculate(node.name, operands[0], operands[1]);
      case kNot:
        return Value::Of(!operands[0].is_true());
      default:
        return Invoke(node, operands);
    }
  }

  // A call, a filter or a test.
  Result Invoke(const Expression& node, const std::vector<Value>& operands) {
    const Value& subject = operands[0];
    ASSIGN_OR_RETURN(const Arguments arguments, ArgumentsOf(node, operands));
    if (node.kind == Expression::Kind::kTest) {
      Charge(arguments[0].size_bytes());
      ASSIGN_OR_RETURN(const bool passes, ApplyTest(node.name, subject, arguments));
      return Value::Of(passes);
    }
    if (node.kind == Expression::Kind::kFilter) {
      Charge(FilterWork(node.name, operands));
      RETURN_IF_ERROR(CheckBudget());
      return ApplyFilter(node.name, subject, arguments);
    }
    if (!subject.is(Type::kFunction)) return TypeError("something to call", subject);
    Charge(ShallowSize(subject.function().self));
    return subject.function().call(subject.function().self, arguments);
  }

  std::deque<Dict> namespaces_;
  size_t step_count_ = 0;
  int depth_ = 0;
  std::optional<size_t> error_offset_;  // Of the innermost step that failed.
};

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  if (source.size() > kMaxSourceSizeBytes) {
    return InvalidArgument("it has {} bytes; the limit is {}", source.size(), kMaxSourceSizeBytes);
  }
  RETURN_IF_ERROR(CheckUtf8(source));
  Template result;
  result.source_ = NormalizeLineEnds(source);
  ASSIGN_OR_RETURN(result.body_, ParseTemplate(result.source_));
  return result;
}

absl::StatusOr<MarkedText> Template::Render(const Dict& variables) const {
  Interpreter interpreter;
  absl::StatusOr<MarkedText> text = interpreter.Render(body_, variables);
  return At(LineAndColumn(source_, interpreter.error_offset()), std::move(text));
}

}  // namespace lockstep::compute::jinja
