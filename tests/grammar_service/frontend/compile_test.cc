#include "grammar_service/frontend/compile.h"

#include <string>
#include <vector>

#include "tests/grammar_service/matching.h"

namespace lockstep::grammar {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct Refusal {
  ConstraintSource source;
  std::string place;
  std::string cause;
};

void ExpectRefusals(const std::vector<Refusal>& refusals, absl::StatusCode code,
                    const Limits& limits = {}) {
  for (const auto& [source, place, cause] : refusals) {
    SCOPED_TRACE(source.text.substr(0, 100));
    const auto compiled = Compile(source, limits);
    EXPECT_THAT(ErrorOf(compiled), AllOf(HasSubstr(place), HasSubstr(cause)));
    EXPECT_EQ(compiled.status().code(), code);
  }
}

TEST(CompileTest, BrokenPatternsNameTheirColumn) {
  ExpectRefusals({{Pattern("ab(c"), "column 3", "never closed"},
                  {Pattern("é[a"), "column 2", "never closed"},
                  {Pattern("a)"), "column 2", "closes no group"},
                  {Pattern("a**"), "column 3", "nothing to repeat"},
                  {Pattern("a{3,2}"), "column 2", "larger count first"},
                  {Pattern("a{99999999999999999999}"), "column 2", "limit"},
                  {Pattern("[z-a]"), "column 2", "not a range"},
                  {Pattern("(a)\\1"), "column 4", "backreference"},
                  {Pattern("a++"), "column 2", "possessive"},
                  {Pattern("(?>a)"), "column 1", "atomic"},
                  {Pattern("a(?<=a\\b)"), "column 2", "around a lookahead"},
                  {Pattern("[[:vowel:]]"), "column 2", "POSIX"},
                  {Pattern("a(?z)"), "column 2", "kind of group"},
                  {Pattern("\\p{Klingon}"), "column 1", "escape"},
                  {Pattern("a\\"), "column 2", "backslash"},
                  {Pattern("a\xFF"), "column 2", "UTF-8"}},
                 absl::StatusCode::kInvalidArgument);
}

TEST(CompileTest, BrokenLarkNamesItsLineAndColumn) {
  ExpectRefusals(
      {{Lark("start: pair\npair: valeu"), "line 2, column 7", "\"valeu\" is not defined"},
       {Lark("start: A\nA: B"), "line 2, column 4", "\"B\" is not defined"},
       {Lark("start: A\nA: \"a\" A"), "line 2, column 8", "holds itself"},
       {Lark("start: A\nA: start"), "line 2, column 4", "cannot stand in a terminal"},
       {Lark("start: \"a\nb: \"b\""), "line 1, column 8", "never closed"},
       {Lark("start: \"a\\"), "line 1, column 8", "never closed"},
       {Lark("start: (\"a\""), "line 1, column 12", "expected `)`"},
       {Lark("start = \"a\""), "line 1, column 7", "expected `:`"},
       {Lark("start: \"a\"\nstart: \"b\""), "line 2", "defined twice"},
       {Lark("start: /a(/"), "column 8: in /a(/", "never closed"},
       {Lark("start: /a(?<!ba)/"), "column 8", "start of a terminal"},
       {Lark("start: /\\Bif/"), "column 8", "only after a word character"},
       {Lark("start: \"ab\"..\"z\""), "column 8", "not one character"},
       {Lark("start: \"a\"~3..2"), "column 11", "range of counts"},
       {Lark("start: t{\"a\"}\nt{x, y}: x y"), "column 8", "takes 2 arguments, not 1"},
       {Lark("start: t\nt{x}: x"), "column 8", "needs arguments"},
       {Lark("%include x"), "line 1, column 1", "%include is not supported"},
       {Lark("start: A\nA: B\n%declare B"), "line 2, column 4", "only declared"},
       {Lark("%extend start: \"a\""), "column 9", "not defined before"},
       {Lark("start: %json {\"a\": \"}\""), "column 14", "never closed"},
       {Lark("start: A\nA: %json {}"), "line 2, column 10", "cannot stand in a terminal"},
       {Lark("\nstart: %json {\"items\": {\"type\": 1}}"), "line 2, column 14", "#/items/type"},
       {Lark("\nstart: %json {\"type\" 1}"), "line 2, column 22", "invalid JSON"},
       {Lark("%import .secret.X"), "line 1, column 1", "only for Lark's `common`"},
       {Lark("%import common.NOPE"), "column 16", "NOPE"},
       {Lark("begin: \"a\""), "", "no rule \"start\""}},
      absl::StatusCode::kInvalidArgument);
}

TEST(CompileTest, ConstraintsWithoutATextAreUnsatisfiable) {
  for (const ConstraintSource& source : {
           Schema("false"),
           Schema(R"({"enum": []})"),
           Schema(R"({"type": "string", "minLength": 3, "maxLength": 2})"),
           Schema(R"({"type": "integer", "enum": [1.5, "1"]})"),
           Schema(R"({"type": "object", "required": ["a"], "additionalProperties": false})"),
           Schema(R"({"type": "array", "minItems": 1, "items": {"$ref": "#"}})"),
           Pattern("a(?=b)"),
           Lark("start: \"a\" start"),
           ConstraintSource{.kind = ConstraintKind::kChoice},
       }) {
    EXPECT_THAT(ErrorOf(Compile(source)), HasSubstr("unsatisfiable")) << source.text;
  }
}

TEST(CompileTest, FieldsOfAnotherKindAreNotIgnored) {
  ExpectRefusals({{{ConstraintKind::kRegex, "a", {}, "start"}, "regex", "start rule"},
                  {{ConstraintKind::kLark, "", {}, "", {.lenient = true}}, "lark", "JSON Schema"},
                  {{ConstraintKind::kChoice, "a"}, "choice", "text"},
                  {{ConstraintKind::kGbnf, "root ::= \"a\"", {}, "root"}, "gbnf", "start rule"},
                  {Schema("{}", {.max_digit_count = 0}), "max_digit_count", "is 0"}},
                 absl::StatusCode::kInvalidArgument);
}

TEST(CompileTest, LimitsAreNamed) {
  std::string doubling = "start: T40\nT0: \"a\"\n";
  std::string references = R"({"$ref": "#/0")";
  for (int i = 0; i < 40; ++i) doubling += fmt::format("T{}: T{} T{}\n", i + 1, i, i);
  for (int i = 0; i < 300; ++i)
    references += fmt::format(R"(, "{}": {{"$ref": "#/{}"}})", i, i + 1);
  const std::string either = R"({"anyOf": [{"minLength": 1}, {"maxLength": 9}]}, )";
  ExpectRefusals(
      {{Pattern(Times(100'000, "(")), "column 202", "max_nesting_depth"},
       {Lark("start: " + Times(100'000, "[")), "line 1", "max_nesting_depth"},
       {Lark("start: " + Times(100'000, "t{")), "line 1", "max_nesting_depth"},
       {Schema(references + R"(, "300": {}})"), "#/200", "max_nesting_depth"},
       {Pattern(Times(5 << 20, "a")), "5242880 bytes", "max_source_bytes"},
       {Lark(doubling), "", "max_compile_steps"},
       {Lark("start: t{\"a\"}\nt{x}: x | t{u{x}}\nu{x}: x x"), "", "max_compile_steps"},
       {Lark("start: /[ab]*a[ab]{30}/"), "", "max_compile_steps"},
       {Schema(R"({"allOf": [)" + Times(40, either) + "{}]}"), "", "max_compile_steps"},
       {Lark("start:" + Times(2000, " \"a\"")), "1000 parser states", "max_parser_states"}},
      absl::StatusCode::kResourceExhausted,
      {.max_compile_steps = 1'000'000, .max_parser_states = 1000});
  EXPECT_THAT(ErrorOf(Compile(Schema(Times(100'000, R"({"items":)")))), HasSubstr("deeper"));
}

TEST(CompileTest, CountedRepeatsOfLargeOrEmptyPartsStayWithinTheLimits) {
  EXPECT_EQ(Verdict(Lark(R"(start: /\w{1,64}/ "!")"), Times(64, "é") + "!"), "complete");
  EXPECT_EQ(Verdict(Pattern("(a?){100000}"), Times(1000, "a")), "complete");
}

TEST(CompileTest, TheReportListsConflictsAndRelaxedCuts) {
  ASSERT_OK_AND_ASSIGN(auto compiled, Compile(Lark("start: start \"+\" start | A A\nA: /a+/")));
  EXPECT_THAT(compiled->report().conflicts,
              ElementsAre("before \"+\": shift or reduce `start: start \"+\" start`"));
  EXPECT_THAT(compiled->report().relaxed, ElementsAre("between A and A"));

  ASSERT_OK_AND_ASSIGN(compiled, Compile(Lark("start: A A\nA: /a+/\n%ignore \" \"")));
  EXPECT_THAT(compiled->report().relaxed, IsEmpty());
}

TEST(CompileTest, AGuardThatOutlivesTheNextTerminalIsRelaxedWhereItBites) {
  const ConstraintSource source = Lark("start: \"x\" A \"b\" \"c\"\nA: /a(bc)*/");
  ASSERT_OK_AND_ASSIGN(const auto compiled, Compile(source));
  EXPECT_THAT(compiled->report().relaxed, ElementsAre("between \"b\" and \"c\""));
  EXPECT_EQ(Verdict(source, "xabcbc"), "complete");
}

TEST(CompileTest, ChoicesAreTextAndMayBeEmptyOrStartAlike) {
  const ConstraintSource source = {.kind = ConstraintKind::kChoice,
                                   .choices = {"C++", "", "C", "a|b"}};
  for (const std::string& choice : source.choices) EXPECT_EQ(Verdict(source, choice), "complete");
  EXPECT_EQ(Verdict(source, "C+"), "prefix");
  EXPECT_EQ(Verdict(source, "b"), "rejected");
}

}  // namespace
}  // namespace lockstep::grammar
