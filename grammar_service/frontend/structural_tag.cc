#include "grammar_service/frontend/structural_tag.h"

#include <algorithm>
#include <map>
#include <utility>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "grammar_service/frontend/gbnf.h"
#include "grammar_service/frontend/gbnf_dispatch.h"
#include "grammar_service/regex/lowering.h"
#include "grammar_service/schema/json_schema.h"

namespace lockstep::grammar {
namespace {

using Texts = std::vector<std::string>;

// One format of the tree.
struct FormatNode {
  const json::value& operator[](std::string_view key) const { return Member(value, key); }
  FormatNode Child(std::string_view key) const {
    return {Member(value, key), fmt::format("{}/{}", pointer, key), ends};
  }
  FormatNode Item(size_t index) const {
    return {ItemsOf(value)[index], fmt::format("{}/{}", pointer, index), ends};
  }
  template <typename T>
  absl::StatusOr<T> Get(std::string_view key, std::optional<T> usual = std::nullopt) const {
    if (usual && Member(value, key).is_null()) return *std::move(usual);
    return At(fmt::format("{}/{}", pointer, key), As<T>(Member(value, key)));
  }

  const json::value& value;
  std::string pointer;
  const Texts* ends;  // Those of the nearest tag around it. Free text cannot contain them.
};

absl::Status CheckFormatMembers(const FormatNode& node,
                                const std::vector<std::string_view>& names) {
  for (const json::key_value_pair& member : MembersOf(node.value)) {
    const std::string_view key = member.key();
    const json::value& value = member.value();
    const bool is_empty = value.is_null() || (value.is_array() && value.get_array().empty());
    if (key != "type" && !is_empty && std::ranges::count(names, key) == 0)
      return InvalidArgument("{}: {} is not supported", node.pointer, Excerpt(key, 100));
  }
  return absl::OkStatus();
}

void ShiftRules(GbnfExpression& expression, size_t offset) {
  if (expression.kind == GbnfExpression::Kind::kRule) expression.rule += offset;
  for (GbnfExpression& part : expression.parts) ShiftRules(part, offset);
}

class FormatTranslator {
 public:
  FormatTranslator(const CompileOptions& options, const Limits& limits, Budget& budget,
                   Translation& translation)
      : options_(options),
        limits_(limits),
        budget_(budget),
        translation_(translation),
        terms_(translation.terms) {}

  // The result refers to the text of `root`.
  absl::StatusOr<GbnfFile> Run(const json::value& root) {
    const Texts no_ends;
    const FormatNode node = {root, "#", &no_ends};
    const bool is_tree = !node["format"].is_null();
    if (!is_tree && node["structures"].is_null())
      return Expected("a structural tag with `format`, or `structures` and `triggers`", root);
    RETURN_IF_ERROR(is_tree ? CheckFormatMembers(node, {"format"})
                            : CheckFormatMembers(node, {"structures", "triggers"}));
    ASSIGN_OR_RETURN(GbnfExpression body,
                     is_tree ? Translate(node.Child("format")) : Triggered(node, "structures"));
    file_.root = AddRule(std::move(body)).rule;
    return std::move(file_);
  }

 private:
  using Result = absl::StatusOr<GbnfExpression>;

  struct FormatType {
    Result (FormatTranslator::*translate)(const FormatNode&);
    std::vector<std::string_view> members;
  };
  // A tag. `begin` is empty if it begins with a token, which is then part of `rest`.
  struct Tag {
    std::string begin;
    GbnfExpression rest;
  };

  Result Translate(const FormatNode& node) {
    using Self = FormatTranslator;
    static const std::map<std::string_view, FormatType> types = {
        {"any_text", {&Self::AnyText, {"excludes", "max_chars"}}},
        {"const_string", {&Self::Constant, {"value"}}},
        {"dispatch", {&Self::Dispatched, {"rules", "loop", "excludes"}}},
        {"grammar", {&Self::Nested, {"grammar", "syntax"}}},
        {"json_schema",
         {&Self::Schema, {"json_schema", "style", "any_order", "max_whitespace_cnt"}}},
        {"optional", {&Self::Repeated, {"content"}}},
        {"or", {&Self::Listed, {"elements"}}},
        {"plus", {&Self::Repeated, {"content"}}},
        {"regex", {&Self::Pattern, {"pattern"}}},
        {"repeat", {&Self::Repeated, {"content", "min", "max"}}},
        {"sequence", {&Self::Listed, {"elements"}}},
        {"star", {&Self::Repeated, {"content"}}},
        {"tag", {&Self::Tagged, {"begin", "content", "end"}}},
        {"tags_with_separator",
         {&Self::Separated, {"tags", "separator", "at_least_one", "stop_after_first"}}},
        {"token", {&Self::Token, {"token"}}},
        {"triggered_tags",
         {&Self::TriggeredTags,
          {"tags", "triggers", "at_least_one", "stop_after_first", "excludes"}}}};
    if (!budget_.Spend(50 + node.pointer.size() / 8)) return budget_.status();
    const auto type = types.find(StringOf(node["type"]));
    if (type == types.end()) {
      return At(node.pointer + "/type",
                Expected("a supported format, such as \"tag\" or \"sequence\"", node["type"]));
    }
    RETURN_IF_ERROR(CheckFormatMembers(node, type->second.members));
    return (this->*type->second.translate)(node);
  }

  // Returns a reference to the new rule, which is cheap to copy.
  GbnfExpression AddRule(GbnfExpression body) {
    file_.rules.push_back({"format", std::move(body)});
    return {.kind = GbnfExpression::Kind::kRule, .rule = file_.rules.size() - 1};
  }
  GbnfExpression Literal(std::string_view text) { return GbnfText(terms_.Literal(text)); }

  static absl::Status CheckList(const FormatNode& list) {
    return list.value.is_array() ? absl::OkStatus()
                                 : At(list.pointer, Expected("a list", list.value));
  }

  static absl::StatusOr<Dispatch> FreeText(const FormatNode& node) {
    ASSIGN_OR_RETURN(Texts excludes, node.Get<Texts>("excludes", Texts()));
    excludes.insert(excludes.end(), node.ends->begin(), node.ends->end());
    return Dispatch{.excludes = std::move(excludes)};
  }

  Result AnyText(const FormatNode& node) {
    ASSIGN_OR_RETURN(Dispatch text, FreeText(node));
    if (!node["max_chars"].is_null()) {
      ASSIGN_OR_RETURN(text.max_character_count, node.Get<uint32_t>("max_chars"));
    }
    return ExpressionOf(std::move(text), terms_);
  }

  Result Constant(const FormatNode& node) {
    ASSIGN_OR_RETURN(const auto text, node.Get<std::string>("value"));
    return Literal(text);
  }

  Result Token(const FormatNode& node) {
    GbnfExpression token = {.kind = GbnfExpression::Kind::kSpecialToken,
                            .token = std::string(StringOf(node["token"]))};
    if (!token.token.empty()) return token;
    ASSIGN_OR_RETURN(const auto id, node.Get<uint32_t>("token"));
    token.token = fmt::format("<[{}]>", id);
    return token;
  }

  Result Pattern(const FormatNode& node) {
    ASSIGN_OR_RETURN(const auto pattern, node.Get<std::string>("pattern"));
    const Locator locate = [&](size_t) { return node.pointer + "/pattern"; };
    ASSIGN_OR_RETURN(const Regex regex, ParseRegex(WithoutOuterAnchors(pattern), locate,
                                                   limits_.max_nesting_depth, budget_, Dialect()));
    if (regex.HasLookaround())
      return InvalidArgument("{}: a lookaround is not supported in a structural tag", locate(0));
    RegexLowering lowering(RegexLowering::Use::kWholeText, terms_, budget_);
    ASSIGN_OR_RETURN(const TermId term, lowering.Lower(regex, locate));
    return GbnfText(term);
  }

  Result Nested(const FormatNode& node) {
    if (!node["syntax"].is_null() && node["syntax"] != "ebnf")
      return At(node.pointer + "/syntax", Expected("\"ebnf\"", node["syntax"]));
    RETURN_IF_ERROR(node.Get<std::string>("grammar").status());
    ASSIGN_OR_RETURN(GbnfFile nested, At(node.pointer + "/grammar",
                                         ParseGbnf(StringOf(node["grammar"]),
                                                   limits_.max_nesting_depth, terms_, budget_)));
    const size_t offset = file_.rules.size();
    for (GbnfRule& rule : nested.rules)
      ShiftRules(file_.rules.emplace_back(std::move(rule)).body, offset);
    std::ranges::move(nested.excluded_tokens, std::back_inserter(file_.excluded_tokens));
    return GbnfExpression{.kind = GbnfExpression::Kind::kRule, .rule = offset + nested.root};
  }

  Result Schema(const FormatNode& node) {
    if (!node["style"].is_null() && node["style"] != "json")
      return At(node.pointer + "/style", Expected("\"json\"", node["style"]));
    CompileOptions options = options_;
    ASSIGN_OR_RETURN(const bool any_order, node.Get<bool>("any_order", false));
    options.any_key_order |= any_order;
    ASSIGN_OR_RETURN(options.max_whitespace_bytes,
                     node.Get<int>("max_whitespace_cnt", options.max_whitespace_bytes));
    return SchemaValue(node.Child("json_schema"), options);
  }

  Result SchemaValue(const FormatNode& schema, const CompileOptions& options) {
    const std::string text =
        schema.value.is_string() ? std::string(StringOf(schema.value)) : WriteJson(schema.value);
    const std::string place = "the schema at " + schema.pointer;
    Texts& left_out = translation_.report.left_out;
    const size_t old_count = left_out.size();
    ASSIGN_OR_RETURN(const Symbol terminal,
                     At(place, AddJsonSchema(text, options, {}, limits_, budget_, translation_)));
    for (std::string& line : std::span(left_out).subspan(old_count)) line.insert(0, place + ": ");
    return GbnfExpression{.kind = GbnfExpression::Kind::kSchema, .schema = terminal};
  }

  Result Listed(const FormatNode& node) {
    const FormatNode list = node.Child("elements");
    RETURN_IF_ERROR(CheckList(list));
    std::vector<GbnfExpression> parts;
    while (parts.size() < ItemsOf(list.value).size()) {
      ASSIGN_OR_RETURN(GbnfExpression part, Translate(list.Item(parts.size())));
      parts.push_back(AddRule(std::move(part)));
    }
    return node["type"] == "or" ? GbnfAlternatives(std::move(parts))
                                : GbnfSequence(std::move(parts));
  }

  Result Repeated(const FormatNode& node) {
    const json::value& type = node["type"];
    int64_t min_count = type == "plus" ? 1 : 0;
    int64_t max_count = type == "optional" ? 1 : -1;
    if (type == "repeat") {
      ASSIGN_OR_RETURN(min_count, node.Get<uint32_t>("min"));
      ASSIGN_OR_RETURN(max_count, node.Get<int>("max"));
    }
    if (max_count == -1) max_count = kUnbounded;
    if (max_count < min_count) return InvalidArgument("{}: max is less than min", node.pointer);
    ASSIGN_OR_RETURN(GbnfExpression body, Translate(node.Child("content")));
    return GbnfRepeat(AddRule(std::move(body)), min_count, max_count);
  }

  // It also reads an entry of `structures`, which has a schema in place of its content.
  absl::StatusOr<Tag> ReadTag(const FormatNode& node) {
    RETURN_IF_ERROR(CheckFormatMembers(node, {"begin", "content", "schema", "end"}));
    Tag tag;
    std::vector<GbnfExpression> parts;
    if (node["begin"].is_object()) {
      ASSIGN_OR_RETURN(parts.emplace_back(), Token(node.Child("begin")));
    } else {
      ASSIGN_OR_RETURN(tag.begin, node.Get<std::string>("begin"));
    }
    Texts ends = {std::string(StringOf(node["end"]))};
    if (!node["end"].is_string() && !node["end"].is_object()) {
      ASSIGN_OR_RETURN(ends, node.Get<Texts>("end"));
    }
    FormatNode content = node.Child("content");
    content.ends = &ends;
    ASSIGN_OR_RETURN(parts.emplace_back(), node["schema"].is_null()
                                               ? Translate(content)
                                               : SchemaValue(node.Child("schema"), options_));
    ASSIGN_OR_RETURN(parts.emplace_back(), node["end"].is_object()
                                               ? Token(node.Child("end"))
                                               : GbnfText(terms_.Literals(ends)));
    tag.rest = AddRule(GbnfSequence(std::move(parts)));
    return tag;
  }

  absl::StatusOr<std::vector<Tag>> ReadTags(const FormatNode& list) {
    RETURN_IF_ERROR(CheckList(list));
    std::vector<Tag> tags;
    while (tags.size() < ItemsOf(list.value).size()) {
      ASSIGN_OR_RETURN(Tag tag, ReadTag(list.Item(tags.size())));
      tags.push_back(std::move(tag));
    }
    return tags;
  }

  // The rest of any tag that begins with `start`.
  GbnfExpression AnyTagAfter(std::string_view start, const std::vector<Tag>& tags) {
    std::vector<GbnfExpression> ways;
    budget_.Spend(tags.size());
    for (const Tag& tag : tags) {
      if (tag.begin.starts_with(start) && budget_.Spend(50))
        ways.push_back(GbnfSequence({Literal(tag.begin.substr(start.size())), tag.rest}));
    }
    return AddRule(GbnfAlternatives(std::move(ways)));
  }

  Result Tagged(const FormatNode& node) {
    ASSIGN_OR_RETURN(const Tag tag, ReadTag(node));
    return GbnfSequence({Literal(tag.begin), tag.rest});
  }

  Result Separated(const FormatNode& node) {
    ASSIGN_OR_RETURN(const std::vector<Tag> tags, ReadTags(node.Child("tags")));
    ASSIGN_OR_RETURN(const auto separator, node.Get<std::string>("separator"));
    ASSIGN_OR_RETURN(const bool needs_one, node.Get<bool>("at_least_one", false));
    ASSIGN_OR_RETURN(const bool stops, node.Get<bool>("stop_after_first", false));
    const GbnfExpression tag = AnyTagAfter("", tags);
    const GbnfExpression more =
        GbnfRepeat(GbnfSequence({Literal(separator), tag}), 0, stops ? 0 : kUnbounded);
    return GbnfRepeat(GbnfSequence({tag, more}), needs_one ? 1 : 0, 1);
  }

  Result TriggeredTags(const FormatNode& node) { return Triggered(node, "tags"); }

  Result Triggered(const FormatNode& node, std::string_view tags_key) {
    ASSIGN_OR_RETURN(const std::vector<Tag> tags, ReadTags(node.Child(tags_key)));
    ASSIGN_OR_RETURN(const Texts triggers, node.Get<Texts>("triggers"));
    ASSIGN_OR_RETURN(const bool needs_one, node.Get<bool>("at_least_one", false));
    ASSIGN_OR_RETURN(const bool stops, node.Get<bool>("stop_after_first", false));
    if (std::ranges::count(triggers, "") > 0)
      return InvalidArgument("{}/triggers: a trigger cannot be empty", node.pointer);
    if (!budget_.Spend(tags.size() * triggers.size())) return budget_.status();
    for (const Tag& tag : tags) {
      const auto starts = [&](const std::string& trigger) {
        return tag.begin.starts_with(trigger);
      };
      if (std::ranges::count_if(triggers, starts) == 1) continue;
      return InvalidArgument("{}/{}/{}/begin: it must start with exactly one of the triggers",
                             node.pointer, tags_key, &tag - tags.data());
    }
    if (needs_one && stops) return AnyTagAfter("", tags);
    ASSIGN_OR_RETURN(Dispatch dispatch, FreeText(node));
    dispatch.repeats = !stops;
    for (const std::string& trigger : triggers)
      dispatch.cases.push_back({trigger, AnyTagAfter(trigger, tags)});
    GbnfExpression text = ExpressionOf(std::move(dispatch), terms_);
    return needs_one ? GbnfSequence({AnyTagAfter("", tags), std::move(text)}) : text;
  }

  Result Dispatched(const FormatNode& node) {
    ASSIGN_OR_RETURN(Dispatch dispatch, FreeText(node));
    ASSIGN_OR_RETURN(dispatch.repeats, node.Get<bool>("loop", true));
    const FormatNode rules = node.Child("rules");
    RETURN_IF_ERROR(CheckList(rules));
    for (size_t i = 0; i < ItemsOf(rules.value).size(); ++i) {
      const FormatNode rule = rules.Item(i);
      const std::span<const json::value> pair = ItemsOf(rule.value);
      if (pair.size() != 2 || StringOf(pair[0]).empty())
        return At(rule.pointer, Expected("a trigger and a format", rule.value));
      ASSIGN_OR_RETURN(GbnfExpression rest, Translate(rule.Item(1)));
      dispatch.cases.push_back({std::string(StringOf(pair[0])), AddRule(std::move(rest))});
    }
    return ExpressionOf(std::move(dispatch), terms_);
  }

  const CompileOptions& options_;
  const Limits& limits_;
  Budget& budget_;
  Translation& translation_;
  TermPool& terms_;
  GbnfFile file_;
};

}  // namespace

absl::Status TranslateStructuralTag(std::string_view text, const CompileOptions& options,
                                    const Limits& limits, Budget& budget,
                                    Translation& translation) {
  const auto max_depth = static_cast<int>(std::min<int64_t>(limits.max_nesting_depth, INT32_MAX));
  ASSIGN_OR_RETURN(const json::value root, ParseJson(text, max_depth, HugeNumbers::kRefuse));
  ASSIGN_OR_RETURN(GbnfFile file, FormatTranslator(options, limits, budget, translation).Run(root));
  return TranslateGbnf(std::move(file), budget, translation);
}

}  // namespace lockstep::grammar
