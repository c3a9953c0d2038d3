#include "grammar_service/frontend/lark_extensions.h"

#include <utility>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "grammar_service/regex/char_set.h"

namespace lockstep::grammar {
namespace {

using LarkKind = LarkExpression::Kind;

enum class Chunking : bool { kCharacters, kWords };

// By words, a chunk is a run of word characters, of white space, or of anything else.
std::vector<std::string> ChunksOf(std::string_view text, Chunking chunking) {
  std::vector<std::string> chunks;
  for (int last_class = -1; !text.empty();) {
    const Utf8Character character = DecodeUtf8(text);
    const int own_class = CharSet::WordCharacters().Has(character.code_point) ? 0
                          : CharSet::Spaces().Has(character.code_point)       ? 1
                                                                              : 2;
    if (std::exchange(last_class, own_class) != own_class || chunking == Chunking::kCharacters)
      chunks.emplace_back();
    chunks.back() += text.substr(0, character.size_bytes);
    text.remove_prefix(character.size_bytes);
  }
  return chunks;
}

absl::StatusOr<std::vector<std::string>> ReadChunks(const json::value& spec) {
  const std::string_view key = MembersOf(spec).size() == 1 ? MembersOf(spec)[0].key() : "";
  if (key == "substring_chunks") return As<std::vector<std::string>>(Member(spec, key));
  if (key != "substring_words" && key != "substring_chars")
    return Expected("one of substring_chunks, substring_words and substring_chars", spec);
  ASSIGN_OR_RETURN(const auto text, As<std::string>(Member(spec, key)));
  return ChunksOf(text, key == "substring_words" ? Chunking::kWords : Chunking::kCharacters);
}

}  // namespace

absl::StatusOr<std::string_view> LarkExtensionParser::TakeObject(std::string_view what) {
  SkipLines();
  if (!NextIsOneOf("{")) return Expected(what);
  const size_t start = at_;
  for (int64_t depth = 0; at_ < text_.size();) {
    if (NextIsOneOf("\"")) {
      RETURN_IF_ERROR(ParseDelimited().status());
      continue;
    }
    const char byte = text_[at_++];
    if (byte == '{') ++depth;
    if (byte == '}' && --depth == 0) return text_.substr(start, at_ - start);
  }
  return file_.Refuse(start, "this `{` is never closed");
}

absl::StatusOr<json::value> LarkExtensionParser::ParseObject() {
  RETURN_IF_ERROR(RequireLlguidance());
  ASSIGN_OR_RETURN(const std::string_view text, TakeObject("a JSON object"));
  absl::StatusOr<json::value> object = ParseJson(text);
  if (object.ok()) return object;
  return file_.Refuse(at_ - text.size(), fmt::format("in this JSON, {}", Message(object.status())));
}

absl::Status LarkExtensionParser::ParseSchemaOptions(LarkExpression& schema) {
  do {
    ASSIGN_OR_RETURN(const std::string name,
                     ParseName("an option such as `arguments` or `lenient`"));
    if (name == "arguments" || name == "lenient") {
      (name == "arguments" ? schema.is_arguments : schema.lenient) = true;
    } else if (name == "tagged" || name == "gemma" || name == "python") {
      schema.notation = name == "tagged"  ? Notation::kTagged
                        : name == "gemma" ? Notation::kGemma
                                          : Notation::kPython;
      schema.is_arguments = true;
    } else {
      return file_.Refuse(
          at_ - name.size(),
          fmt::format(
              R"("{}" is not an option of %json; "arguments", "lenient", "tagged", "gemma" and "python" are)",
              name));
    }
  } while (Take(","));
  return Expect("]");
}

absl::StatusOr<LarkExpression> LarkExtensionParser::ParseSchema() {
  LarkExpression schema = {.kind = LarkKind::kSchema};
  if (Take("[")) RETURN_IF_ERROR(ParseSchemaOptions(schema));
  ASSIGN_OR_RETURN(schema.text, TakeObject("a JSON Schema in braces"));
  schema.offset_bytes = at_ - schema.text.size();
  return schema;
}

absl::StatusOr<LarkExpression> LarkExtensionParser::ParseSubstring() {
  const size_t start = at_;
  ASSIGN_OR_RETURN(const json::value spec, ParseObject());
  const absl::StatusOr<std::vector<std::string>> chunks = ReadChunks(spec);
  if (!chunks.ok()) return file_.Refuse(start, Message(chunks.status()));
  return LarkExpression{.kind = LarkKind::kPattern,
                        .offset_bytes = start,
                        .text = "%regex",
                        .pattern = LarkPattern::OfSubstrings(*chunks)};
}

absl::Status LarkExtensionParser::ParseLlguidanceOptions() {
  const size_t start = at_;
  ASSIGN_OR_RETURN(const json::value options, ParseObject());
  for (const json::key_value_pair& option : MembersOf(options)) {
    const bool is_on = option.value() == true;
    if (option.key() == "allow_initial_skip") {
      file_.allows_initial_skip = is_on;
    } else if (option.key() == "ignore_once") {
      file_.ignores_once = is_on;
    } else if (option.key() != "no_forcing" && option.value() != false) {
      return file_.Refuse(
          start, fmt::format("the option {} is not supported", Excerpt(option.key(), 100)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<LarkExpression> LarkExtensionParser::ParseQuoted(LarkKind kind) {
  LarkExpression quoted = {.kind = kind, .offset_bytes = at_};
  if (Take("[")) {
    quoted.embedding = Take("json_string") ? Embedding::kJsonString : Embedding::kTaggedValue;
    if (quoted.embedding == Embedding::kTaggedValue && !Take("tagged"))
      return Expected("`json_string` or `tagged`");
    RETURN_IF_ERROR(Expect("]"));
    SkipBlanks();
  }
  const size_t start = at_;
  if (!NextIsOneOf("\"")) return Expected("a JSON string");
  RETURN_IF_ERROR(ParseDelimited().status());
  const absl::StatusOr<json::value> text = ParseJson(text_.substr(start, at_ - start));
  if (!text.ok()) return file_.Refuse(start, "this is not a JSON string");
  quoted.text = StringOf(*text);
  return quoted;
}

absl::StatusOr<LarkExpression> LarkExtensionParser::ParseSpecialToken() {
  const size_t start = at_;
  const size_t end = text_.find_first_of("> \t\r\n", start);
  if (end == std::string_view::npos || text_[end] != '>' || end == start + 1) {
    return Expected("a special token such as <|name|> or <[123]>");
  }
  at_ = end + 1;
  return LarkExpression{.kind = LarkKind::kSpecialToken,
                        .offset_bytes = start,
                        .text = std::string(text_.substr(start, at_ - start))};
}

}  // namespace lockstep::grammar
