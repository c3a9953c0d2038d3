// However an answer is cut into tokens, it comes apart into the same text and calls.

#include "compute_service/chat/tool_call_parser.h"

#include <gtest/gtest.h>

#include "compute_service/chat/chat_format.h"
#include "tests/support/random.h"

namespace lockstep::compute {
namespace {

// The text, and then each call after a bar.
void ExpectParts(std::string_view chat_template, bool has_schema, std::string_view written,
                 std::string_view expected, const ArgumentTypesByTool& types = {}) {
  const CallSyntax syntax = ChatFormat::For(*Vocabulary::OfBytes(), chat_template).syntax;
  for (uint32_t seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const auto reader = CreateCallParser(syntax, has_schema, types);
    std::string text;
    std::string calls;
    for (size_t at = 0, size = 0; at < written.size(); at += size) {
      size = random.Between(1, 1 + static_cast<int>(seed));
      const ToolCallParser::Parts parts = reader->Read(0, written.substr(at, size));
      text += parts.text;
      for (const ToolCallParser::CallPart& part : parts.calls) {
        calls += (part.name.empty() ? "" : fmt::format("|{}:{}", part.index, part.name)) +
                 part.arguments;
      }
    }
    text += reader->TakeRest();
    ASSERT_EQ(text + calls, expected) << "seed " << seed;
  }
}

TEST(ToolCallParser, TagsInAStringOrUnfinishedAreText) {
  const std::string call =
      "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"}\\\"<tool_call>\"}}\n</tool_call>";
  const std::string part = R"(f{"a": "}\"<tool_call>"})";
  ExpectParts("<tool_call>", false, "a <tool b\n" + call + "\n" + call,
              "a <tool b|0:" + part + "|1:" + part);
  ExpectParts("<tool_call>", false, " a \n<tool_", " a \n<tool_");
  ExpectParts("<tool_call>", true, call, "|0:" + part);
  ExpectParts("<tool_call>", true, R"(["<tool_call>"])", R"(["<tool_call>"])");
}

TEST(ToolCallParser, APlainCallMayHaveSpaceAfterItsBrace) {
  const std::string call = "{\n  \"tool\": \"f\", \"arguments\": {}}";
  ExpectParts("", false, "{ \"to\": 1}\n" + call + "\n" + call, R"({ "to": 1}|0:f{}|1:f{})");
  ExpectParts("", true, call, "|0:f{}");
  ExpectParts("", false, "a {\n \"too", "a {\n \"too");
}

TEST(ToolCallParser, APlainAnswerUnderASchemaIsNeverTakenForACall) {
  const std::string call = R"({"tool": "f", "arguments": {"a": {}}})";
  ExpectParts("", false, R"({"to": 1} )" + call, R"({"to": 1}|0:f{"a": {}})");
  ExpectParts("", true, call, R"(|0:f{"a": {}})");
  ExpectParts("", true, R"({"answer": )" + call + "}", call);
  ExpectParts("", true, R"({"answer": 12})", "12");
}

TEST(ToolCallParser, ATaggedValueIsAStringUnlessItLooksLikeAnotherOfItsTypes) {
  const ArgumentTypesByTool types = {{"f", {{"a", {true, true, true, true, true}}}}};
  for (const auto& [value, as_any, as_string] :
       {std::tuple("", R"("")", R"("")"),
        {"None", "null", R"("None")"},
        {"False", "false", R"("False")"},
        {"-1.50e+300", "-1.50e+300", R"("-1.50e+300")"},
        {"0123456", R"("0123456")", R"("0123456")"},
        {"1.", R"("1.")", R"("1.")"},
        {R"(["]\n"])", R"(["]\n"])", R"("[\"]\\n\"]")"},
        {"\né\n</p\n", R"("\né\n</p\n")", R"("\né\n</p\n")"}}) {
    const std::string call = fmt::format(
        "<tool_call>\n<function=f>\n<parameter=a>\n{0}\n</parameter>\n<parameter=b>\n{0}\n</"
        "parameter>\n</function>\n</tool_call>\n",
        value);
    const std::string part = fmt::format(R"(f{{"a": {}, "b": {}}})", as_any, as_string);
    ExpectParts("<tool_call> <function= <parameter= tool_calls", false,
                fmt::format("a <f\n{0}{0}", call), fmt::format("a <f|0:{0}|1:{0}", part), types);
  }
}

TEST(ToolCallParser, PythonCallsBecomeJson) {
  ExpectParts(
      "<|tool_call_start|>", false,
      R"x(See <|tool_call_start|>[a.b(s='"it\'s)', "k=v"=[True, {'n': None}], x y=1E3), c()]<|tool_call_end|>)x",
      R"x(See|0:a.b{"s": "\"it's)", "k=v": [true, {"n": null}], "x y": 1E3}|1:c{})x");
}

TEST(ToolCallParser, AnIdIsIgnoredAndAnAnswerMayStartLikeTheOpener) {
  ExpectParts("[TOOL_CALLS] [ARGS]", false,
              "[a][TOOL_CALLS]f[CALL_ID]abc123xyz[ARGS]{}[TOOL_CALLS]g[ARGS]{}", "[a]|0:f{}|1:g{}");
  ExpectParts(
      "[TOOL_CALLS]", true,
      R"([TOOL_CALLS][{"name": "f", "arguments": {}, "id": "abc123xyz"}, {"name": "g", "arguments": {}}])",
      "|0:f{}|1:g{}");
  ExpectParts("[TOOL_CALLS]", true, R"(["[TOOL_CALLS]"])", R"(["[TOOL_CALLS]"])");
}

}  // namespace
}  // namespace lockstep::compute
