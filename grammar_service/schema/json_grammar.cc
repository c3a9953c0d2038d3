#include "grammar_service/schema/json_grammar.h"

namespace lockstep::grammar {
namespace {

Grammar JsonGrammar() {
  Grammar grammar;
  for (const char* name : {"SPACE", "{", "}", "[", "]", ",", ":", "KEY", "SCALAR", "KEY:"}) {
    grammar.AddTerminal({.kind = Terminal::Kind::kFramed, .name = name});
  }
  const Symbol text = grammar.start = grammar.AddNonterminal("text");
  const Symbol padded = grammar.AddNonterminal("padded");
  const Symbol value = grammar.AddNonterminal("value");
  const Symbol members = grammar.AddNonterminal("members");
  const Symbol items = grammar.AddNonterminal("items");
  constexpr bool kCloses = true;
  grammar.rules = {
      {text, {padded}},
      {text, {padded, kSpace}},
      {padded, {value}},
      {padded, {kSpace, value}},
      {value, {kScalar}},
      {value, {kOpenBrace, kCloseBrace}, kCloses},
      {value, {kOpenBrace, members, kCloseBrace}, kCloses},
      {value, {kOpenBracket, kCloseBracket}, kCloses},
      {value, {kOpenBracket, items, kCloseBracket}, kCloses},
      {members, {kKey, kColon, value}},
      {members, {members, kComma, kKey, kColon, value}},
      {members, {kKeyAndColon, value}},
      {members, {members, kComma, kKeyAndColon, value}},
      {items, {value}},
      {items, {items, kComma, value}},
  };
  return grammar;
}

}  // namespace

const LalrTable& JsonTable() {
  static const LalrTable kTable = [] {
    Budget budget({"steps", kUnbounded}, {"bytes", kUnbounded});
    return *LalrTable::Build(JsonGrammar(), kUnbounded, budget);
  }();
  return kTable;
}

}  // namespace lockstep::grammar
