// Errors and report lines about a schema embedded in a Lark grammar carry its line as data.

#include "grammar_service/server/translate.h"

#include <future>
#include <string>

#include "grammar_service/session/grammar_store.h"
#include "tests/support/status_matchers.h"

namespace lockstep::grammar {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

// The two schemas stand on lines 2 and 4.
ConstraintSource TwoSchemas(const std::string& first, const std::string& second) {
  return {.kind = ConstraintKind::kLark,
          .text = "start: a b\na: %json " + first + "\n\nb: %json " + second + "\n"};
}

// Compiles through the store, as the service does.
GrammarStore::GrammarResult CompileInStore(const ConstraintSource& source,
                                           const Limits& limits = {}) {
  Metrics metrics;
  std::promise<GrammarStore::GrammarResult> done;
  GrammarStore store({.limits = limits, .compile_thread_count = 1}, metrics);
  store.PutGrammar("hash", source, [&](const auto& grammar) { done.set_value(grammar); });
  return done.get_future().get();
}

v1::Error WireErrorOf(const ConstraintSource& source, const Limits& limits = {}) {
  MaskEncoder masks(0);
  return ToProto(Result{.outcome = CompileInStore(source, limits).status()}, masks).error();
}

TEST(SchemaNoteTest, AnErrorInAnEmbeddedSchemaNamesItsLine) {
  const v1::Error error = WireErrorOf(TwoSchemas("{}", R"({"type": "strin"})"));
  EXPECT_EQ(error.schema_note().line(), 4);
  EXPECT_THAT(error.schema_note().text(), StartsWith("#/type: "));
  EXPECT_EQ(error.message(), "%json at line 4, column 10: " + error.schema_note().text());
}

TEST(SchemaNoteTest, ALimitThatAnEmbeddedSchemaPassesNamesItsLine) {
  const v1::Error error =
      WireErrorOf(TwoSchemas(R"j({"pattern": "((((((a))))))"})j", "{}"), {.max_nesting_depth = 4});
  EXPECT_EQ(error.code(), static_cast<int>(absl::StatusCode::kInvalidArgument));
  EXPECT_EQ(error.schema_note().line(), 2);
  EXPECT_THAT(error.schema_note().text(), HasSubstr("max_nesting_depth"));
  EXPECT_EQ(error.message(), "%json at line 2, column 10: " + error.schema_note().text());
}

TEST(SchemaNoteTest, ANoteIsShortenedWithItsMessage) {
  const v1::Error error =
      WireErrorOf(TwoSchemas(R"({"type": ")" + std::string(100'000, 'x') + R"("})", "{}"));
  EXPECT_THAT(error.message(), EndsWith("..."));
  EXPECT_EQ(error.message(), "%json at line 2, column 10: " + error.schema_note().text());
}

TEST(SchemaNoteTest, OtherErrorsHaveNoNote) {
  for (const ConstraintSource& source :
       {ConstraintSource{.kind = ConstraintKind::kLark, .text = "start: missing %json {}"},
        ConstraintSource{.text = R"({"type": "strin"})"}}) {
    const v1::Error error = WireErrorOf(source);
    EXPECT_EQ(error.code(), static_cast<int>(absl::StatusCode::kInvalidArgument));
    EXPECT_FALSE(error.has_schema_note());
  }
}

TEST(SchemaNoteTest, EachKeywordThatIsLeftOutHasANote) {
  const std::string remote = R"({"$ref": "https://a.example/b"})";
  ConstraintSource source =
      TwoSchemas(R"({"prefixItems": [)" + remote + "," + remote + "]}", remote);
  source.options.lenient = true;
  ASSERT_OK_AND_ASSIGN(auto grammar, CompileInStore(source));
  const v1::CompileReport report = ToProto(grammar->report(), "hash");
  ASSERT_EQ(report.left_out_size(), 3);
  ASSERT_EQ(report.left_out_notes_size(), 3);
  for (int i = 0; i < 3; ++i) {
    const v1::SchemaNote& note = report.left_out_notes(i);
    EXPECT_EQ(note.line(), i < 2 ? 2 : 4);
    EXPECT_EQ(report.left_out(i),
              fmt::format("%json at line {}, column 10: {}", note.line(), note.text()));
  }

  ASSERT_OK_AND_ASSIGN(grammar, CompileInStore({.text = remote, .options = {.lenient = true}}));
  EXPECT_EQ(grammar->report().left_out.size(), 1);
  EXPECT_TRUE(grammar->report().left_out_notes.empty());
}

}  // namespace
}  // namespace lockstep::grammar
