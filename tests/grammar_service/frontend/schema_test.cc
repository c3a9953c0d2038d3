#include <string>
#include <utility>
#include <vector>

#include "tests/grammar_service/matching.h"

namespace lockstep::grammar {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

struct Texts {
  std::string schema;
  std::vector<std::string> complete;
  std::vector<std::string> dead;  // Not even a prefix of a complete output.
};

ConstraintSource Literal(std::string schema, CompileOptions options = {}) {
  options.literal_schema = true;
  return Schema(std::move(schema), options);
}

void ExpectVerdicts(const std::vector<Texts>& cases) {
  for (const auto& [schema, complete, dead] : cases) {
    for (const std::string& text : complete)
      EXPECT_EQ(Verdict(Literal(schema), text), "complete") << schema << " with " << text;
    for (const std::string& text : dead)
      EXPECT_EQ(Verdict(Literal(schema), text), "rejected") << schema << " with " << text;
  }
}

// `count` pieces, each with its number in place of `{0}`, between commas.
std::string Numbered(int count, std::string_view piece) {
  std::string text;
  for (int i = 0; i < count; ++i) text += (i > 0 ? "," : "") + fmt::format(fmt::runtime(piece), i);
  return text;
}

TEST(SchemaTest, RefusalsNameTheirPointer) {
  const std::string closed = R"({"type": "object", "additionalProperties": false})";
  const std::vector<std::string> cases[] = {
      {R"({"properties": {"a/b": {"pattern": "(x)\\1"}}})", "#/properties/a~1b/pattern",
       "backreference"},
      {R"({"not": {"format": "regex"}})", "#/not/format", "\"regex\""},
      {R"({"anyOf": [{}, {"minimum": 1e999}]})", "#/anyOf/1/minimum", "400 digits"},
      {R"({"pattern": "^[[:vowel:]]+$"})", "#/pattern", "POSIX"},
      {R"({"type": "object", "required": ["a"], "properties": {"a": {"type": "object", "required": ["b"], "additionalProperties": false}}})",
       "\"b\" in \"a\"", "unsatisfiable"},
      {R"({"multipleOf": 0})", "#/multipleOf", "above 0"},
      {R"({"not": {"uniqueItems": true}})", "#/not", "negate \"uniqueItems\""},
      {R"({"uniqueItems": true, "minItems": 2, "items": )" + closed + "}", "#/uniqueItems",
       "more than there are different items"},
      {R"({"uniqueItems": true, "minItems": 2, "prefixItems": [{}, {"const": 1}]})",
       "#/uniqueItems", "tuple"},
      {R"({"not": {"patternProperties": {"^[ab]$": false}}})", "#/not", "finitely many"},
      {R"({"dependentRequired": {)" + Numbered(20, R"("a{0}": ["b{0}"])") + "}}",
       "#/dependentRequired:", "max_schema_alternatives"},
      {R"({"$ref": "#/$defs/a"})", "#/$ref", "has no \"$defs\""},
      {R"({"$ref": "#a"})", "#/$ref", "no anchor"},
      {R"({"$ref": "other.json#/a"})", "#/$ref", "nothing is fetched"},
      {R"({"anyOf": [{"not": {"$ref": "#"}}]})", "#", "refers to itself"},
      {R"({"type": "text"})", "#/type", "\"text\""},
      {R"({"maxLength": -1})", "#/maxLength", "whole number"},
      {R"({"required": true})", "#/required", "array of strings"},
      {R"({"properties": {"a": 1}})", "#/properties/a", "a schema"},
      {R"({"$schema": "http://json-schema.org/draft-03/schema#"})", "#/$schema", "draft-03"},
      {R"({"minimum": 01})", "line 1, column 14", "invalid JSON"},
      {"{\n  \"type\" 1}", "line 2, column 10", "invalid JSON"}};
  for (const std::vector<std::string>& one : cases) {
    const auto compiled = Compile(Schema(one[0]));
    EXPECT_THAT(ErrorOf(compiled), AllOf(HasSubstr(one[1]), HasSubstr(one[2]))) << one[0];
    EXPECT_EQ(compiled.status().code(), absl::StatusCode::kInvalidArgument);
  }
}

TEST(SchemaTest, ContradictionsAreFoundWhenCompiling) {
  for (const char* schema : {
           R"({"type": "integer", "minimum": 1, "maximum": 6, "multipleOf": 7})",
           R"({"type": "string", "pattern": "^(aa)*$", "minLength": 3, "maxLength": 3})",
           R"({"type": "array", "uniqueItems": true, "minItems": 3, "items": {"type": "boolean"}})",
           R"({"type": "object", "minProperties": 3, "propertyNames": {"pattern": "^[ab]$"}})",
           R"({"type": "array", "contains": {"const": 1}, "minContains": 3, "maxItems": 2})",
           R"({"oneOf": [{"const": 1}, {"const": 1.0}]})",
       }) {
    EXPECT_THAT(ErrorOf(Compile(Schema(schema))), HasSubstr("unsatisfiable")) << schema;
  }
}

TEST(SchemaTest, WorkPastTheLimitsIsRefused) {
  for (
      const std::string& schema : {
          R"({"type": "array", "not": {"prefixItems": [)" +
              Numbered(20'000, R"({{"const": {0}}})") + "]}}",
          R"({"type": "number", "allOf": [)" +
              Numbered(2000, R"({{"multipleOf": 9999999999{0}}})") + "]}",
          std::string(
              R"({"type": "array", "minItems": 1e9, "uniqueItems": true, "items": {"type": "integer"}})"),
      }) {
    EXPECT_EQ(Compile(Schema(schema)).status().code(), absl::StatusCode::kResourceExhausted);
  }
}

// Work is counted in steps, not timed.
TEST(SchemaTest, TaggedUnionsTakeLinearWork) {
  for (const char* branch :
       {R"({{"const": {0}, "title": "a"}})",
        R"({{"type": "object", "required": ["t"], "properties": {{"t": {{"const": {0}}}}}}})"}) {
    const ConstraintSource source = Schema(R"({"oneOf": [)" + Numbered(3000, branch) + "]}");
    EXPECT_TRUE(Compile(source, {.max_compile_steps = 3000 * 1000}).ok()) << branch;
  }
}

TEST(SchemaTest, LenientEnforcesTheRestAndListsWhatItLeftOut) {
  const ConstraintSource source = Schema(
      R"({"oneOf": [{"type": "string", "format": "regex", "maxLength": 1},
                    {"type": "string", "maxLength": 2, "format": "colour"},
                    {"type": "object", "patternProperties": {"(a)\\1": {}}, "additionalProperties": false}]})",
      {.lenient = true, .literal_schema = true});
  ASSERT_OK_AND_ASSIGN(const auto compiled, Compile(source));
  EXPECT_THAT(compiled->report().left_out,
              ElementsAre(HasSubstr("#/oneOf/0/format:"), HasSubstr("#/oneOf/2/patternProperties/"),
                          HasSubstr("#/oneOf/2/additionalProperties:"), HasSubstr("#/oneOf:")));
  EXPECT_THAT(compiled->report().ignored, ElementsAre(HasSubstr("#/oneOf/1/format")));
  EXPECT_THAT(compiled->report().enforced,
              testing::IsSupersetOf({"maxLength: 2 places", "type: 3 places"}));
  EXPECT_EQ(Verdict(source, R"("b")"), "complete");
  EXPECT_EQ(Verdict(source, R"({"a": 1})"), "complete");
  EXPECT_EQ(Verdict(source, R"("abc)"), "rejected");
  EXPECT_EQ(Verdict(source, "1"), "rejected");
}

TEST(SchemaTest, LenientLeavesOutManyKeywordsAtOnce) {
  const std::string lists =
      Numbered(300, R"("p{0}": {{"uniqueItems": true, "contains": {{}}, "minContains": 2}})");
  const std::string needs = Numbered(20, R"("a{0}": ["b{0}"])");
  ASSERT_OK_AND_ASSIGN(const auto compiled,
                       Compile(Schema(R"({"properties": {)" + lists +
                                          R"(}, "items": {"dependentRequired": {)" + needs + "}}}",
                                      {.lenient = true})));
  EXPECT_EQ(compiled->report().left_out.size(), 301);
}

TEST(SchemaTest, AssertionsThatADraftIgnoresAreReported) {
  ASSERT_OK_AND_ASSIGN(
      const auto compiled,
      Compile(Schema(
          R"({"$schema": "http://json-schema.org/draft-04/schema#", "const": 1, "items": [{"$ref": "#", "title": "a", "maxLength": 1}, {"type": "integer", "format": "int32"}]})")));
  EXPECT_THAT(compiled->report().ignored,
              ElementsAre(HasSubstr("#/const:"), HasSubstr("#/items/0/maxLength:"),
                          HasSubstr("#/items/1/format:")));
}

TEST(SchemaTest, CommonFormsStayWithinTheLimits) {
  const std::string conditions = Numbered(
      40,
      R"({{"if": {{"properties": {{"t": {{"const": {0}}}}}}}, "then": {{"properties": {{"v": {{"minimum": {0}}}}}}}}})");
  ExpectVerdicts({
      {R"({"allOf": [)" + conditions + "]}",
       {R"({"t": 7, "v": 7})", R"({"v": 39})"},
       {R"({"t": 7, "v": 6})", R"({"v": 38})"}},
      {R"({"propertyNames": {"maxLength": 65535}})", {R"({"a": 1})"}, {}},
      {R"({"$schema": "https://json-schema.org/draft/2020-12/schema", "items": [{}], "additionalItems": false})",
       {"[1]"},
       {"[1,"}},
  });
}

TEST(SchemaTest, ASharedUnionEvaluatesForAKeywordThatIsChosenLater) {
  ExpectVerdicts(
      {{R"({"$defs": {"x": {"anyOf": [{"properties": {"a": true}}, {"properties": {"b": true}}]}},
                       "allOf": [{"anyOf": [{"$ref": "#/$defs/x", "unevaluatedProperties": false}, {"type": "null"}]},
                                 {"$ref": "#/$defs/x"}]})",
        {R"({"a": 1, "b": 1})"},
        {R"({"c)"}}});
}

TEST(SchemaTest, ReferencesFindIdsAnchorsAndMetaschemas) {
  ExpectVerdicts({
      {R"({"$id": "https://a.example/b/c", "$ref": "../d#x", "$defs": {"d": {"$id": "/d", "$defs": {"x": {"$anchor": "x", "type": "null"}}}}})",
       {"null"},
       {"1"}},
      {R"({"$schema": "http://json-schema.org/draft-04/schema#", "items": {"$ref": "#a"}, "definitions": {"a": {"id": "#a", "maximum": 3, "exclusiveMaximum": true}}})",
       {"[2]"},
       {"[3]"}},
      {R"({"$dynamicAnchor": "n", "type": "array", "items": {"$dynamicRef": "#n"}})",
       {"[[]]"},
       {"[1"}},
      {R"({"$ref": "http://json-schema.org/draft-07/schema#"})",
       {"true", R"({"required": ["a"], "type": ["null"], "items": [{}]})"},
       {R"({"minLength": -)", R"({"required": ["a", "a")", R"({"not": {"type": "x)"}},
  });
}

TEST(SchemaTest, NoKeyAndNoUniqueItemIsWrittenTwice) {
  ExpectVerdicts({
      {"{}", {R"({"a": {"a": 1}, "ab": 2})"}, {R"({"a": 1, "\u0061")"}},
      {R"({"propertyNames": {"enum": ["a", "b"]}})",
       {R"({"b": 1, "a": 1})"},
       {R"({"a": 1, "a)", R"({"a": 1, "b": 1,)"}},
      {R"({"uniqueItems": true})",
       {R"([1, "1", true, [1], [[1]], {"a": 1}, {"a": 1, "b": 1}, [1, 2], [2, 1]])"},
       {"[1, 1.0]", "[10, 1e1,", "[null, n", R"([{"a": 1, "b": []}, {"b": [], "a": 1.0})"}},
      {R"({"uniqueItems": true, "items": {"type": "integer", "minimum": 1, "maximum": 2}})",
       {"[2, 1]"},
       {"[1, 1", "[1, 2,"}},
  });
}

TEST(SchemaTest, ATextIsRefusedAtTheFirstByteThatLeavesNoValue) {
  ExpectVerdicts({
      {R"({"pattern": "^a+bc$", "maxLength": 4})", {R"("a\u0061bc")"}, {R"("aaa)", R"("a\u007)"}},
      {R"({"pattern": "^\\d$"})", {R"("7")"}, {R"("\u06)", R"("7\)"}},
      {R"({"multipleOf": 0.01})", {"1.23", "1.230"}, {"1.234"}},
      {R"({"multipleOf": 1e-8})", {"3e-08"}, {"3e-9"}},
      {R"({"minimum": 0})", {"0", "1.256e-06"}, {"-"}},
      {R"({"type": "integer", "minimum": 1e40})", {"1" + Times(40, "0")}, {"0"}},
      {R"({"contains": {"const": 1}, "maxItems": 2})", {"[2, 1]"}, {"[2, 2", "[]"}},
      {R"({"format": "time"})",
       {R"("23:59:60Z")", R"("08:59:60.5+09:00")"},
       {R"("22:59:60Z)", R"("23:59:60+01)"}},
      {R"({"format": "date-time", "pattern": "T..:..:60[+]09:00"})",
       {R"("2016-01-05T08:59:60+09:00")"},
       {R"("2016-01-05t)", R"("2016-01-05T1)", R"("2016-01-05T08:59:60.)"}},
      {R"({"format": "date-time", "pattern": "201.-.*:60Z"})",
       {R"("2016-01-05T23:59:60Z")"},
       {R"("1)", R"("2016-01-05T1)"}},
  });
}

TEST(SchemaTest, EndingsAreShortAndForcedBytesExact) {
  const struct {
    std::string schema, text, forced, ending;
  } cases[] = {
      {R"({"required": ["a", "b"], "properties": {"a": {}, "b": {"format": "uuid", "enum": [[]]}}})",
       R"({"a": [[1)", "", R"(]],"b":[]})"},
      {R"({"properties": {"colour": {"enum": ["red"]}}, "additionalProperties": false})", R"({"c)",
       R"(olour":)", R"(olour":"red"})"},
      {R"({"type": "string", "format": "date"})", R"("2023-02-2)", "", R"(0")"},
      {R"({"type": "number", "exclusiveMinimum": 0.5, "maximum": 0.6})", "0.5", "", "1"},
      {R"({"type": "array", "contains": {"type": "object", "required": ["a"]}})", "[{}", ",",
       R"(,{"a":0}])"},
      {R"({"uniqueItems": true, "minItems": 3, "items": {"type": "string"}})", R"(["a")", ",",
       R"(,"","b"])"},
  };
  for (const auto& [schema, text, forced, ending] : cases) {
    ASSERT_OK_AND_ASSIGN(Matcher matcher, MatcherOf(Schema(schema)));
    ASSERT_EQ(matcher.AdvanceBytes(text).value(), text.size());
    EXPECT_EQ(matcher.ForcedBytes().value(), forced);
    const std::vector<TokenId> tokens = matcher.Ending()->tokens;
    EXPECT_EQ(std::string(tokens.begin(), tokens.end()), ending);
  }
}

std::string EndingAfter(const ConstraintSource& source, std::string_view text) {
  absl::StatusOr<Matcher> matcher = MatcherOf(source);
  if (!matcher.ok()) return ErrorOf(matcher);
  if (matcher->AdvanceBytes(text).value_or(0) != text.size()) return "rejected";
  const absl::StatusOr<Completion> ending = matcher->Ending();
  return ending.ok() ? std::string(ending->tokens.begin(), ending->tokens.end()) : ErrorOf(ending);
}

// Speculative decoding takes the next key from the ending.
TEST(SchemaTest, AnEndingListsTheRequiredKeysInOrder) {
  const std::string schema =
      R"({"type": "object", "properties": {"z": {}, "o": {}, "yy": {}, "a": {}}, "required": ["a", "yy", "z"]})";
  EXPECT_EQ(EndingAfter(Schema(schema), R"({"o":1)"), R"(,"z":0,"yy":0,"a":0})");
  EXPECT_EQ(EndingAfter(Lark("start: %json[arguments] " + schema), R"({"yy":1)"),
            R"(,"z":0,"a":0})");
}

TEST(SchemaTest, ThousandsOfOptionalKeysStayWithinTheLimits) {
  for (const char* more : {"", R"(, "maxProperties": 2500)", R"(, "minProperties": 150)"}) {
    const std::string schema = R"({"properties": {)" + Numbered(3000, R"("k{0}": {{}})") +
                               R"(}, "required": [)" + Numbered(200, R"("k{0}")") + "]" + more +
                               "}";
    EXPECT_THAT(EndingAfter(Schema(schema), R"({"k2999":1)"), HasSubstr(R"("k199":0)")) << more;
  }
}

TEST(SchemaTest, LiteralValuesAreSpelledAsDocumented) {
  const std::string record = R"({"properties": {"a": {}, "b": {}}, "required": ["z"]})";
  const std::string draft4 = R"({"$schema": "http://json-schema.org/draft-04/schema#", )";
  const std::string big = "123456789012345678901234567890123456789";
  const struct {
    ConstraintSource source;
    std::string text;
    std::string verdict;
  } cases[] = {
      {Literal(record), R"( { "a": 1, "y": [ ], "z": 2, "x": 3 } )", "complete"},
      {Literal(record), R"({"b": 1, "a")", "rejected"},
      {Literal(record, {.any_key_order = true}), R"({"z": 1, "b": 1, "a": 1})", "complete"},
      {Literal(record, {.any_key_order = true}), R"({"a": 1, "a")", "rejected"},
      {Literal(record), R"({"\u0061")", "rejected"},
      {Literal(record), R"({"a" )", "rejected"},
      {Literal(record), R"({"a": 1 ,)", "rejected"},
      {Literal("{}"), "[" + Times(32, " ") + "]", "complete"},
      {Literal("{}"), "[" + Times(33, " "), "rejected"},
      {Literal("{}", {.max_whitespace_bytes = 0}), "[1, ", "rejected"},
      {Literal("{}"), Times(32, "1"), "complete"},
      {Literal("{}"), Times(33, "1"), "rejected"},
      {Literal(R"({"const": )" + big + "}"), big, "complete"},
      {Literal(R"({"const": 0.1000000000000000000001})"), "0.1", "prefix"},
      {Literal(R"({"const": 0.000001256})"), "1.256e-06", "complete"},
      {Literal(R"({"const": 1e999999})"), "1e+999999", "complete"},
      {Literal(R"({"type": "integer"})"), "1.0", "complete"},
      {Literal(draft4 + R"("type": "integer"})"), "1.", "rejected"},
      {Literal(draft4 + R"("$ref": "#/a", "type": "null", "a": {}})"), "1", "complete"},
      {Literal(draft4 + R"("items": [{}], "additionalItems": false})"), "[1,", "rejected"},
      {Literal(R"({"$ref": "#/a", "type": "null", "a": {}})"), "1", "rejected"},
      {Literal(R"({"maxLength": 1})"), R"("\ud83e\udda6")", "complete"},
      {Literal("{}"), R"("\udc)", "rejected"},
      {Literal(R"({"properties": {"a": false}, "additionalProperties": false})"), "{\"",
       "rejected"},
      {Literal(R"({"type": "string", "minimum": 1, "title": 5, "x-note": {"not": 1}})"), "\"\"",
       "complete"},
  };
  for (const auto& [source, text, verdict] : cases) {
    EXPECT_EQ(Verdict(source, text), verdict) << source.text << " with " << text;
  }
}

}  // namespace
}  // namespace lockstep::grammar
