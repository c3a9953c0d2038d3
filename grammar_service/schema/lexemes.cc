#include "grammar_service/schema/lexemes.h"

#include <algorithm>
#include <utility>

#include "grammar_service/regex/shortest.h"
#include "grammar_service/schema/subschema.h"

namespace lockstep::grammar {
namespace {

constexpr int64_t kLexemeEntrySizeBytes = 64;

bool HasAllUtf8Bytes(ByteSet alphabet) {
  alphabet |= ByteSet::Range(0xC0, 0xC1);
  alphabet |= ByteSet::Range(0xF5, 0xFF);
  return alphabet == ByteSet::All();
}

}  // namespace

std::string IdentityOf(std::string_view text) {
  if (text.starts_with('"')) return '"' + Unquote(text);
  return TypesOf(text) == kNumberTypes ? Decimal::Parse(text).Canonical() : std::string(text);
}

Lexemes::Lexemes(const NormalForm& form, const CompileOptions& options, Automaton& automaton)
    : form_(form),
      automaton_(automaton),
      has_all_utf8_bytes_(HasAllUtf8Bytes(automaton.terms.alphabet())),
      max_digit_count_(options.max_digit_count),
      content_terms_(automaton.budget),
      own_content_(form.contents, content_terms_),
      contents_(content_terms_, StringMachine::WritableBytes(automaton.terms.alphabet()),
                automaton.budget),
      strings_(contents_, automaton.terms, automaton.budget),
      numbers_(options.max_digit_count, contents_, automaton.terms, automaton.budget),
      serialization_(options, automaton.terms) {}

TermId Lexemes::Listed(const Value& value, TermId seen) {
  std::vector<std::string> texts;
  TermIds ways;
  for (const auto& [identity, types, number] : value.listed) {
    if (!automaton_.budget.Spend()) break;
    if (seen != kNoText && contents_.deriver.Matches(seen, identity)) continue;
    if ((types & kNumberTypes) != 0) {
      ways.push_back(serialization_.Number(number, types));
    } else {
      texts.push_back(types == kStringType ? Quote(std::string_view(identity).substr(1))
                                           : identity);
    }
  }
  ways.push_back(automaton_.terms.Literals(std::move(texts)));
  return automaton_.terms.Union(ways);
}

const std::vector<TermId>& Lexemes::Scalars(ValueId value, TermId seen) {
  if (const auto known = scalars_.find({value, seen}); known != scalars_.end())
    return known->second;
  const Value& whole = form_.values[value];
  std::vector<TermId> terms;
  if (!whole.listed.empty()) terms.push_back(Listed(whole, seen));
  for (const auto& [content, excluded, length, is_unescaped] : whole.strings) {
    const TermId all_excluded =
        content_terms_.Union({own_content_(excluded), contents_.deriver.Derive(seen, '"')});
    terms.push_back(strings_.Strings(own_content_(content), all_excluded, length,
                                     is_unescaped ? Escapes::kNone : Escapes::kAny));
  }
  for (const auto& [types, excluded, range] : whole.numbers) {
    const TermId all_excluded = content_terms_.Union({own_content_(excluded), seen});
    const bool is_free =
        range.is_free() && all_excluded == kNoText &&
        (types == kNumberTypes || types == kIntegerType || types == (kIntegerType | kWholeType));
    terms.push_back(is_free ? serialization_.Numbers(types)
                            : numbers_.Numbers(types, range, all_excluded));
  }
  std::erase(terms, kNoText);
  automaton_.budget.Allocate(kLexemeEntrySizeBytes + std::span(terms).size_bytes());
  static const std::vector<TermId> kNone;
  return automaton_.budget.spent() ? kNone : scalars_[{value, seen}] = std::move(terms);
}

TermId Lexemes::NamesOf(ShapeId shape) {
  if (const auto known = names_.find(shape); known != names_.end()) return known->second;
  const Shape& whole = form_.shapes[shape];
  std::vector<std::string> names;
  names.reserve(whole.named_count);
  for (size_t i = 0; i < whole.named_count; ++i) names.push_back(whole.members[i].name);
  const TermId term = content_terms_.Literals(std::move(names));
  return automaton_.budget.spent() ? kNoText : names_[shape] = term;
}

TermId Lexemes::Key(ShapeId shape, size_t member, TermId seen) {
  const Shape& whole = form_.shapes[shape];
  if (whole.IsNamed(member)) seen = kNoText;
  if (const auto known = keys_.find({shape, member, seen}); known != keys_.end())
    return known->second;
  const Shape::Member& key = whole.members[member];
  const TermId term = whole.IsNamed(member)
                          ? automaton_.terms.Literal(Quote(key.name))
                          : strings_.Strings(own_content_(key.keys),
                                             content_terms_.Union({NamesOf(shape), seen}), {});
  automaton_.budget.Allocate(kLexemeEntrySizeBytes);
  return automaton_.budget.spent() ? kNoText : keys_[{shape, member, seen}] = term;
}

bool Lexemes::HasScalar(ValueId value) {
  const Value& whole = form_.values[value];
  const auto is_sure = [](const Value::Numbers& numbers) {
    return numbers.range.is_free() && numbers.excluded == kNoText;
  };
  const auto is_whole = [](const Value::Strings& strings) { return strings.excluded == kNoText; };
  if (has_all_utf8_bytes_ &&
      (!whole.listed.empty() || std::ranges::any_of(whole.strings, is_whole) ||
       std::ranges::any_of(whole.numbers, is_sure))) {
    return true;
  }
  return whole.listed.size() + whole.strings.size() + whole.numbers.size() > 0 &&
         !Scalars(value).empty();
}

bool Lexemes::IsInexhaustible(ValueId value) const {
  constexpr int kAmpleLength = 12;
  const auto is_free_text = [](const Value::Strings& strings) {
    return strings.content == kAnyText && strings.length.max >= kAmpleLength;
  };
  const auto is_endless = [&](const Value::Numbers& numbers) {
    const auto& [low, high, steps, non_steps] = numbers.range;
    return (numbers.types & kIntegerType) != 0 && (!low || !high) && steps.empty() &&
           non_steps.empty() && max_digit_count_ >= kAmpleLength;
  };
  return has_all_utf8_bytes_ && (std::ranges::any_of(form_.values[value].strings, is_free_text) ||
                                 std::ranges::any_of(form_.values[value].numbers, is_endless));
}

bool Lexemes::HasKey(ShapeId shape, size_t member) {
  const bool is_sure =
      form_.shapes[shape].IsNamed(member) || form_.shapes[shape].members[member].keys == kAnyText;
  return (has_all_utf8_bytes_ && is_sure) || Key(shape, member) != kNoText;
}

const std::string& Lexemes::Shortest(TermId term) {
  if (const auto known = shortest_.find(term); known != shortest_.end()) return known->second;
  std::string text =
      ShortestPlainText(term, automaton_.terms, automaton_.deriver, automaton_.budget);
  automaton_.budget.Allocate(kLexemeEntrySizeBytes + text.size());
  static const std::string kNone;
  return automaton_.budget.spent() ? kNone : shortest_[term] = std::move(text);
}

}  // namespace lockstep::grammar
