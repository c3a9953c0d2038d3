#include "grammar_service/schema/lexemes.h"

#include <algorithm>
#include <utility>

#include "grammar_service/regex/shortest.h"
#include "grammar_service/schema/subschema.h"

namespace lockstep::grammar {
namespace {

constexpr int64_t kLexemeEntrySizeBytes = 64;

constexpr auto kPythonWords = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"true", "True"}, {"false", "False"}, {"null", "None"}});

bool HasAllUtf8Bytes(ByteSet alphabet, Notation notation) {
  if (notation == Notation::kGemma && !alphabet.Has(kStringDelimiterByte[0])) return false;
  alphabet |= ByteSet::Range(0xC0, 0xC1);
  alphabet |= ByteSet::Range(0xF5, 0xFF);
  return alphabet == ByteSet::All();
}

}  // namespace

std::string IdentityOf(std::string_view text) {
  if (text.starts_with('"') || text.starts_with('\'')) return '"' + Unquote(text);
  if (text.starts_with(kStringDelimiterByte))
    return '"' + StringQuotingOf(Notation::kGemma).ContentOf(text);
  for (const auto& [json, python] : kPythonWords) {
    if (text == python) return std::string(json);
  }
  return TypesOf(text) == kNumberTypes ? Decimal::Parse(text).Canonical() : std::string(text);
}

Lexemes::Lexemes(const NormalForm& form, const CompileOptions& options, Automaton& automaton)
    : form_(form),
      automaton_(automaton),
      has_all_utf8_bytes_(HasAllUtf8Bytes(automaton.terms.alphabet(), form.notation)),
      max_digit_count_(options.max_digit_count),
      content_terms_(automaton.budget),
      own_content_(form.contents, content_terms_),
      contents_(content_terms_, StringMachine::WritableBytes(automaton.terms.alphabet()),
                automaton.budget),
      unescaped_contents_(content_terms_, automaton.terms.alphabet(), automaton.budget),
      strings_(kJsonQuoting, contents_, automaton.terms, automaton.budget),
      own_strings_(StringQuotingOf(form.notation),
                   StringQuotingOf(form.notation).has_escapes ? contents_ : unescaped_contents_,
                   automaton.terms, automaton.budget),
      bare_keys_(BareKeyQuotingOf(form.notation), unescaped_contents_, automaton.terms,
                 automaton.budget),
      numbers_(options.max_digit_count, contents_, automaton.terms, automaton.budget),
      serialization_(options, automaton.terms) {}

TermId Lexemes::Ended(const Value& value, TermId term) {
  TermPool& terms = automaton_.terms;
  return value.is_tagged_argument ? terms.Concat(term, terms.Literal(kTaggedArgumentEnd)) : term;
}

TermId Lexemes::Listed(const Value& value, TermId seen) {
  const Quoting& quoting = UsesOwnQuoting(value) ? StringQuotingOf(form_.notation) : kJsonQuoting;
  const bool has_python_words = UsesOwnQuoting(value) && form_.notation != Notation::kGemma;
  const std::string end(value.is_tagged_argument ? kTaggedArgumentEnd : "");
  std::vector<std::string> texts;
  TermIds ways;
  for (const auto& [identity, types, number] : value.listed) {
    if (!automaton_.budget.Spend()) break;
    if (seen != kNoText && contents_.deriver.Matches(seen, identity)) continue;
    if ((types & kNumberTypes) != 0) {
      ways.push_back(Ended(value, serialization_.Number(number, types)));
    } else if (types == kStringType) {
      std::ranges::move(quoting.Serialize(std::string_view(identity).substr(1)),
                        std::back_inserter(texts));
    } else {
      texts.push_back(identity + end);
      for (const auto& [json, python] : kPythonWords) {
        if (has_python_words && identity == json) texts.push_back(std::string(python) + end);
      }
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
    StringMachine& machine = UsesOwnQuoting(whole) ? own_strings_ : strings_;
    terms.push_back(machine.Strings(own_content_(content), all_excluded, length,
                                    is_unescaped ? Escapes::kNone : Escapes::kAny));
  }
  for (const auto& [types, excluded, range] : whole.numbers) {
    const TermId all_excluded = content_terms_.Union({own_content_(excluded), seen});
    const bool is_free =
        range.is_free() && all_excluded == kNoText &&
        (types == kNumberTypes || types == kIntegerType || types == (kIntegerType | kWholeType));
    terms.push_back(Ended(whole, is_free ? serialization_.Numbers(types)
                                         : numbers_.Numbers(types, range, all_excluded)));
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
  const bool is_python = form_.notation == Notation::kPython;
  TermId term = kNoText;
  if (!whole.IsNamed(member)) {
    StringMachine& machine = HasBareKeys(shape) ? bare_keys_ : is_python ? own_strings_ : strings_;
    term =
        machine.Strings(own_content_(key.keys), content_terms_.Union({NamesOf(shape), seen}), {});
  } else if (is_python && !HasBareKeys(shape)) {
    term = automaton_.terms.Literals(StringQuotingOf(form_.notation).Serialize(key.name));
  } else {
    term = automaton_.terms.Literal(HasBareKeys(shape) ? SerializeBareKey(form_.notation, key.name)
                                                       : Quote(key.name));
  }
  automaton_.budget.Allocate(kLexemeEntrySizeBytes);
  return automaton_.budget.spent() ? kNoText : keys_[{shape, member, seen}] = term;
}

std::string Lexemes::NameOfKey(ShapeId shape, std::string_view text) const {
  return HasBareKeys(shape) ? BareKeyQuotingOf(form_.notation).ContentOf(text) : Unquote(text);
}

bool Lexemes::HasScalar(ValueId value) {
  const Value& whole = form_.values[value];
  const auto is_sure = [](const Value::Numbers& numbers) {
    return numbers.range.is_free() && numbers.excluded == kNoText;
  };
  const auto is_whole = [](const Value::Strings& strings) { return strings.excluded == kNoText; };
  if (has_all_utf8_bytes_ && !whole.is_tagged_argument &&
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

// Only the tagged notation puts a machine's term inside another, where its length is not known.
std::string Lexemes::FindShortest(TermId term) {
  const Term& whole = automaton_.terms[term];
  const bool is_composed = whole.kind == TermKind::kUnion || whole.kind == TermKind::kConcat;
  if (form_.notation != Notation::kTagged || !is_composed || whole.is_literal || whole.nullable) {
    return ShortestPlainText(term, automaton_.terms, automaton_.deriver, automaton_.budget);
  }
  if (whole.kind == TermKind::kConcat)
    return FindShortest(whole.parts[0]) + FindShortest(whole.parts[1]);
  std::vector<std::string> texts;
  for (const TermId part : whole.parts) texts.push_back(FindShortest(part));
  return std::ranges::min(texts, {}, [](const std::string& text) {
    return std::pair(text.size(), std::string_view(text));
  });
}

const std::string& Lexemes::Shortest(TermId term) {
  if (const auto known = shortest_.find(term); known != shortest_.end()) return known->second;
  std::string text = FindShortest(term);
  automaton_.budget.Allocate(kLexemeEntrySizeBytes + text.size());
  static const std::string kNone;
  return automaton_.budget.spent() ? kNone : shortest_[term] = std::move(text);
}

}  // namespace lockstep::grammar
