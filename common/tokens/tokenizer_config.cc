#include "common/tokens/tokenizer_config.h"

#include "common/base/json_access.h"
#include "common/tokens/vocabulary.h"

namespace lockstep {
namespace {

// A token is given by its name, or by an object that holds it.
std::string NameOf(const json::value& token) {
  return std::string(StringOf(token.is_object() ? Member(token, "content") : token));
}

enum class Precedence { kOverride, kFillIn };

void ReadNames(const json::value& file, Precedence precedence, TokenizerConfig& config) {
  for (const json::key_value_pair& member : MembersOf(file)) {
    const std::string key(member.key());
    const std::string name = NameOf(member.value());
    if (key.ends_with("_token") && !name.empty()) {
      if (precedence == Precedence::kOverride) config.named_tokens.erase(key);
      config.named_tokens.emplace(key, name);
      if (key == "eos_token") config.end_names.push_back(name);
    } else if (key == "additional_special_tokens" || key == "extra_special_tokens") {
      ReadNames(member.value(), precedence, config);
      for (const json::value& token : ItemsOf(member.value())) {
        config.control_names.push_back(NameOf(token));
      }
    }
  }
}

absl::Status ReadEndIds(const json::value& file, std::vector<int64_t>& end_ids) {
  const json::value& ids = Member(file, "eos_token_id");
  if (ids.is_null()) return absl::OkStatus();
  for (const json::value& id : ids.is_array() ? ItemsOf(ids) : std::span(&ids, 1)) {
    if (!id.is_int64()) return InvalidArgument("eos_token_id: {} is not an id", WriteJson(id));
    end_ids.push_back(id.get_int64());
  }
  return absl::OkStatus();
}

// transformers' LlamaTokenizer takes only the tokens and merges from tokenizer.json, and places
// the space mark as `legacy` and `add_prefix_space` say. Mistral's models bypass that class.
json::value LlamaMetaspace(const json::value& tokenizer, const json::value& model) {
  const std::string_view type = StringOf(Member(model, "model_type"));
  if (!StringOf(Member(tokenizer, "tokenizer_class")).starts_with("LlamaTokenizer") ||
      type == "mistral" || type == "mixtral") {
    return nullptr;
  }
  const char* scheme = !BoolOr(Member(tokenizer, "add_prefix_space"), true) ? "never"
                       : BoolOr(Member(tokenizer, "legacy"), false)         ? "always"
                                                                            : "first";
  return {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}};
}

}  // namespace

absl::StatusOr<TokenId> ReadTokenId(const json::value& id, std::string_view token_name) {
  const int64_t number = IntegerOf(id).value_or(-1);
  if (number < 0 || number >= Vocabulary::kMaxTokenCount) {
    return InvalidArgument("the token \"{}\" has the id {}; ids run from 0 to {}", token_name,
                           WriteJson(id), Vocabulary::kMaxTokenCount - 1);
  }
  return static_cast<TokenId>(number);
}

absl::StatusOr<AddedToken> ReadAddedToken(const json::value& entry, const json::value& id) {
  const bool special = BoolOr(Member(entry, "special"), false);
  AddedToken token{.name = NameOf(entry),
                   .control = special,
                   .normalized = BoolOr(Member(entry, "normalized"), !special),
                   .single_word = BoolOr(Member(entry, "single_word"), false),
                   .strip_left = BoolOr(Member(entry, "lstrip"), false),
                   .strip_right = BoolOr(Member(entry, "rstrip"), false)};
  ASSIGN_OR_RETURN(token.id, ReadTokenId(id, token.name));
  return token;
}

absl::StatusOr<TokenizerConfig> TokenizerConfig::Read(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "tokenizer_config.json";
  ASSIGN_OR_RETURN(const json::value tokenizer, ReadOptionalJsonObject(path));
  ASSIGN_OR_RETURN(const json::value names,
                   ReadOptionalJsonObject(folder / "special_tokens_map.json"));
  TokenizerConfig config;
  const json::value& added = Member(tokenizer, "added_tokens_decoder");
  for (const json::key_value_pair& member : MembersOf(added)) {
    const json::value id = ParseJson(member.key()).value_or(json::value(member.key()));
    ASSIGN_OR_RETURN(AddedToken token, At(path.string(), ReadAddedToken(member.value(), id)));
    config.added_tokens.push_back(std::move(token));
  }
  ReadNames(tokenizer, Precedence::kOverride, config);
  // special_tokens_map.json is the older form, and counts first only where the newer is absent.
  ReadNames(names, added.is_null() ? Precedence::kOverride : Precedence::kFillIn, config);
  for (const auto& [key, name] : config.named_tokens) config.control_names.push_back(name);

  for (const std::string_view name : {"config.json", "generation_config.json"}) {
    ASSIGN_OR_RETURN(const json::value file, ReadOptionalJsonObject(folder / name));
    RETURN_IF_ERROR(At((folder / name).string(), ReadEndIds(file, config.end_ids)));
    RETURN_IF_ERROR(
        At((folder / name).string(), ReadEndIds(Member(file, "text_config"), config.end_ids)));
    if (name == "config.json") config.metaspace = LlamaMetaspace(tokenizer, file);
  }
  return config;
}

}  // namespace lockstep
