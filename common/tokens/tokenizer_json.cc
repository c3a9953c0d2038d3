// Reads a tokenizer.json, together with the configuration files beside it.

#include <algorithm>
#include <array>

#include "common/base/hash.h"
#include "common/base/json_access.h"
#include "common/base/utf8.h"
#include "common/tokens/tokenizer_config.h"
#include "common/tokens/tokenizer_parts.h"

namespace lockstep {
namespace {

// ByteLevel represents each byte as a visible character: the byte itself if it is visible in
// Latin-1, or else the next free character from U+0100 on.
constexpr auto kByteOfCharacter = [] {
  std::array<int, 0x100 + 68> bytes = {};
  bytes.fill(-1);
  int next_free = 0x100;
  for (int byte = 0; byte < 0x100; ++byte) {
    const bool visible = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
    bytes[visible ? byte : next_free++] = byte;
  }
  return bytes;
}();

// Empty if `name` is not in ByteLevel's alphabet.
std::string DecodeByteLevel(std::string_view name) {
  std::string bytes;
  while (!name.empty()) {
    const auto [form, code_point, size_bytes] = DecodeUtf8(name);
    if (code_point >= kByteOfCharacter.size() || kByteOfCharacter[code_point] < 0) return {};
    bytes += static_cast<char>(kByteOfCharacter[code_point]);
    name.remove_prefix(size_bytes);
  }
  return bytes;
}

// A decoder of these types does only what the tokens' bytes already say, but for a leading space.
absl::Status CheckDecoder(const json::value& decoder) {
  if (decoder.is_null()) return absl::OkStatus();
  for (const json::value& step : ItemsOf(Member(decoder, "decoders"))) {
    RETURN_IF_ERROR(CheckDecoder(step));
  }
  constexpr std::array kKnown = {"Sequence",     "ByteLevel", "Metaspace", "Replace",
                                 "ByteFallback", "Fuse",      "Strip"};
  const std::string_view type = StringOf(Member(decoder, "type"));
  if (std::ranges::count(kKnown, type) > 0) return absl::OkStatus();
  return InvalidArgument("the decoder \"{}\" is not supported", type);
}

bool StripsLeadingSpace(const json::value& decoder) {
  const json::value& type = Member(decoder, "type");
  if (type == "Strip") {
    return Member(decoder, "content") == " " && IntegerOf(Member(decoder, "start")) > 0;
  }
  if (type == "Metaspace") {
    return Member(decoder, "prepend_scheme") != "never" &&
           BoolOr(Member(decoder, "add_prefix_space"), true);
  }
  return std::ranges::any_of(ItemsOf(Member(decoder, "decoders")), StripsLeadingSpace);
}

absl::Status CheckModel(const json::value& model) {
  const std::string_view type = StringOf(Member(model, "type"));
  if (!type.empty() && type != "BPE") {
    return InvalidArgument("the model \"{}\" is not supported; only BPE is", type);
  }
  if (!Member(model, "vocab").is_object() || !Member(model, "merges").is_array()) {
    return InvalidArgument("expected a BPE \"model\" with \"vocab\" and \"merges\"");
  }
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const json::value& value = Member(model, option);
    if (!value.is_null() && value != "" && value != 0.0 && value != 0) {
      return InvalidArgument("BPE with the {} {} is not supported", option, WriteJson(value));
    }
  }
  return absl::OkStatus();
}

class Reader {
 public:
  Reader(const json::value& file, const TokenizerConfig& config, TokenizerParts& parts)
      : file_(file), model_(Member(file, "model")), config_(config), parts_(parts) {}

  absl::Status Read() {
    RETURN_IF_ERROR(CheckModel(model_));
    RETURN_IF_ERROR(ReadTextStages());
    RETURN_IF_ERROR(CheckDecoder(Member(file_, "decoder")));
    RETURN_IF_ERROR(ReadPieces());
    RETURN_IF_ERROR(ReadAddedTokens());
    BytePairEncoding::Options options = ReadEncodingOptions();
    RETURN_IF_ERROR(InstallAddedTokens());
    parts_.encoding.emplace(pieces_, std::move(options));
    RETURN_IF_ERROR(ReadMerges());
    RETURN_IF_ERROR(ReadPostProcessor(Member(file_, "post_processor")));
    MarkEndTokens();
    ASSIGN_OR_RETURN(parts_.vocabulary, Vocabulary::Create(tokens_));
    parts_.named_tokens = config_.named_tokens;
    for (const auto& [key, name] : parts_.named_tokens) {
      hasher_.AddField(key);
      hasher_.AddField(name);
    }
    hasher_.Add(parts_.vocabulary->hash());
    parts_.hash = hasher_.Hex();
    return absl::OkStatus();
  }

 private:
  absl::Status ReadTextStages() {
    json::value normalizer = Member(file_, "normalizer");
    json::value pre_tokenizer = Member(file_, "pre_tokenizer");
    ASSIGN_OR_RETURN(parts_.pre_tokenizer, PreTokenizer::FromJson(pre_tokenizer));
    parts_.strips_leading_space = StripsLeadingSpace(Member(file_, "decoder"));
    if (!config_.metaspace.is_null() && !parts_.pre_tokenizer.byte_level()) {
      parts_.strips_leading_space = StripsLeadingSpace(config_.metaspace);
      normalizer = nullptr;
      pre_tokenizer = config_.metaspace;
      ASSIGN_OR_RETURN(parts_.pre_tokenizer, PreTokenizer::FromJson(pre_tokenizer));
    }
    ASSIGN_OR_RETURN(parts_.normalizer, Normalizer::FromJson(normalizer));
    parts_.space_mark = parts_.pre_tokenizer.space_mark();
    if (parts_.space_mark.empty()) parts_.space_mark = parts_.normalizer.space_mark();
    hasher_.AddField(WriteJson(normalizer));
    hasher_.AddField(WriteJson(pre_tokenizer));
    return absl::OkStatus();
  }

  std::string WithSpaces(std::string_view name) const {
    return parts_.space_mark.empty() ? std::string(name) : ReplaceAll(name, parts_.space_mark, " ");
  }

  void MakeRoomFor(TokenId id) {
    if (id < std::ssize(tokens_)) return;
    tokens_.resize(id + 1);
    pieces_.resize(id + 1);
  }

  TokenId IdOfPiece(std::string_view name) const {
    return static_cast<TokenId>(
        IntegerOf(Member(Member(model_, "vocab"), name)).value_or(kNoToken));
  }

  absl::Status ReadPieces() {
    for (const json::key_value_pair& entry : MembersOf(Member(model_, "vocab"))) {
      const std::string_view name = entry.key();
      ASSIGN_OR_RETURN(const TokenId id, ReadTokenId(entry.value(), name));
      MakeRoomFor(id);
      if (!tokens_[id].bytes.empty()) return InvalidArgument("the id {} is used twice", id);
      const bool byte_level = parts_.pre_tokenizer.byte_level();
      pieces_[id] = byte_level ? DecodeByteLevel(name) : std::string(name);
      tokens_[id].bytes = WithSpaces(pieces_[id].empty() ? name : pieces_[id]);
    }
    return absl::OkStatus();
  }

  BytePairEncoding::Options ReadEncodingOptions() {
    const json::value& unknown = Member(model_, "unk_token");
    BytePairEncoding::Options options{
        .symbols_are_bytes = parts_.pre_tokenizer.byte_level(),
        .whole_words_first = BoolOr(Member(model_, "ignore_merges"), false),
        .unknown = unknown.is_string() ? IdOfPiece(StringOf(unknown)) : kNoToken,
        .fuse_unknown = BoolOr(Member(model_, "fuse_unk"), false)};
    if (options.unknown != kNoToken) tokens_[options.unknown].kind = TokenKind::kSpecial;
    if (BoolOr(Member(model_, "byte_fallback"), false) && !options.symbols_are_bytes) {
      for (int byte = 0; byte < 256; ++byte) {
        const TokenId id = IdOfPiece(fmt::format("<0x{:02X}>", byte));
        options.byte_tokens.push_back(id);
        if (id != kNoToken) tokens_[id].bytes.assign(1, static_cast<char>(byte));
      }
    }
    hasher_.AddField(fmt::format("{} {} {} {}", options.whole_words_first, options.unknown,
                                 options.fuse_unknown, options.byte_tokens.size()));
    return options;
  }

  absl::Status ReadAddedTokens() {
    for (const json::value& entry : ItemsOf(Member(file_, "added_tokens"))) {
      ASSIGN_OR_RETURN(const AddedToken token, ReadAddedToken(entry, Member(entry, "id")));
      added_[token.name] = token;
    }
    for (AddedToken token : config_.added_tokens) {
      if (const auto known = added_.find(token.name); known != added_.end()) {
        token.id = known->second.id;
      }
      added_[token.name] = token;
    }
    for (const auto* names : {&config_.control_names, &config_.end_names}) {
      for (const std::string& name : *names) {
        if (const auto known = added_.find(name); known != added_.end()) {
          known->second.control = true;
        } else if (const TokenId id = IdOfPiece(name); id != kNoToken) {
          added_[name] = {.id = id, .name = name, .control = true};
        }
      }
    }
    added_.erase("");
    return absl::OkStatus();
  }

  bool IsGemma4() const {
    return added_.contains("<|tool_call>") && added_.contains(std::string(kStringDelimiterName));
  }

  absl::Status InstallAddedTokens() {
    // GGUF files call these plain text. A string's delimiter must never be mistaken for its
    // content.
    for (const char* name : {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>",
                             "<|tool_response>", "<tool_response|>", "<|\"|>", "<turn|>"}) {
      if (IsGemma4() && added_.contains(name)) added_[name].control = true;
    }
    for (auto& [name, token] : added_) {
      token.control |= std::ranges::count(config_.end_ids, token.id) > 0;
      MakeRoomFor(token.id);
      if (token.control) {
        tokens_[token.id] = {.bytes = name, .kind = TokenKind::kSpecial};
        // Clear the piece, or a user's text could match it as a whole word.
        if (pieces_[token.id].size() > 1) pieces_[token.id].clear();
      } else if (pieces_[token.id].empty()) {
        tokens_[token.id].bytes = WithSpaces(name);
      }
      if (token.normalized) {
        ASSIGN_OR_RETURN(const MarkedText spelling, parts_.normalizer.Apply(MarkedText(name)));
        parts_.normalized_matcher.Add(spelling.text(), token);
      } else {
        parts_.raw_matcher.Add(name, token);
      }
      parts_.added_ids[name] = token.id;
      hasher_.AddField(fmt::format("{} {} {} {} {} {}", token.id, token.normalized,
                                   token.single_word, token.strip_left, token.strip_right, name));
    }
    return absl::OkStatus();
  }

  // A merge is written ["a", "b"], or in older files "a b".
  absl::Status ReadMerges() {
    std::string all_ids;
    for (const json::value& merge : ItemsOf(Member(model_, "merges"))) {
      std::string_view left = StringOf(merge);
      std::string_view right;
      if (ItemsOf(merge).size() == 2) {
        left = StringOf(ItemsOf(merge)[0]);
        right = StringOf(ItemsOf(merge)[1]);
      } else if (const size_t space = left.find(' '); space != std::string_view::npos) {
        right = left.substr(space + 1);
        left = left.substr(0, space);
      }
      const std::array ids = {IdOfPiece(left), IdOfPiece(right),
                              IdOfPiece(std::string(left).append(right))};
      if (std::ranges::count(ids, kNoToken) > 0) {
        return InvalidArgument("the merge {} needs a token that \"vocab\" lacks", WriteJson(merge));
      }
      // Text never merges into a control token.
      if (tokens_[ids[2]].kind == TokenKind::kText)
        parts_.encoding->AddMerge(ids[0], ids[1], ids[2]);
      fmt::format_to(std::back_inserter(all_ids), "{} {} ", ids[0], ids[1]);
    }
    hasher_.AddField(all_ids);
    return absl::OkStatus();
  }

  // transformers 5 ignores add_bos_token and add_eos_token where there is a tokenizer.json.
  absl::Status ReadPostProcessor(const json::value& processor) {
    const std::string_view type = StringOf(Member(processor, "type"));
    if (processor.is_null() || type == "ByteLevel") return absl::OkStatus();
    if (type == "TemplateProcessing") return ReadTemplateProcessor(processor);
    if (type != "Sequence") {
      return InvalidArgument(
          "the post-processor \"{}\" is not supported; ByteLevel and TemplateProcessing are", type);
    }
    for (const json::value& step : ItemsOf(Member(processor, "processors"))) {
      RETURN_IF_ERROR(ReadPostProcessor(step));
    }
    return absl::OkStatus();
  }

  absl::Status ReadTemplateProcessor(const json::value& processor) {
    hasher_.AddField(WriteJson(processor));
    std::vector<TokenId> before;
    std::vector<TokenId>* side = &before;
    for (const json::value& item : ItemsOf(Member(processor, "single"))) {
      if (!Member(item, "Sequence").is_null()) side = &parts_.ids_after;
      const std::string_view name = StringOf(Member(Member(item, "SpecialToken"), "id"));
      const json::value& special = Member(Member(processor, "special_tokens"), name);
      for (const json::value& number : ItemsOf(Member(special, "ids"))) {
        ASSIGN_OR_RETURN(const TokenId id, ReadTokenId(number, name));
        if (id >= std::ssize(tokens_)) {
          return InvalidArgument("the post-processor adds the id {}, which no token has", id);
        }
        side->push_back(id);
      }
    }
    parts_.ids_before.insert(parts_.ids_before.begin(), before.begin(), before.end());
    return absl::OkStatus();
  }

  void MarkEndTokens() {
    std::vector<int64_t> ids = config_.end_ids;
    for (const std::string& name : config_.end_names) {
      if (added_.contains(name)) ids.push_back(added_[name].id);
    }
    // Harmony's replies end at these two, and go on after <|end|>, whatever the files say.
    if (std::ranges::all_of(std::array{"<|channel|>", "<|return|>", "<|call|>", "<|end|>"},
                            [&](const char* name) { return added_.contains(name); })) {
      ids.insert(ids.end(), {added_["<|return|>"].id, added_["<|call|>"].id});
      std::erase(ids, added_["<|end|>"].id);
    }
    // Gemma 4 asks for the results of its calls within its turn.
    for (const char* name : {"<|tool_response>", "<turn|>"}) {
      if (IsGemma4() && added_.contains(name)) ids.push_back(added_[name].id);
    }
    // An id past the tokenizer's is padding, which is never generated.
    std::erase_if(ids, [&](int64_t id) { return id < 0 || id >= std::ssize(tokens_); });
    for (const int64_t id : ids) tokens_[id].kind = TokenKind::kEnd;
    if (ids.empty()) tokens_.push_back({std::string(kAddedEndName), TokenKind::kEnd});
  }

  const json::value& file_;
  const json::value& model_;
  const TokenizerConfig& config_;
  TokenizerParts& parts_;
  std::vector<Vocabulary::Token> tokens_;  // By id: what each adds to the output.
  // By id: each token's text as it appears in a pre-tokenized word.
  std::vector<std::string> pieces_;
  std::map<std::string, AddedToken> added_;
  Hasher hasher_;
};

}  // namespace

absl::Status ReadTokenizerValue(const json::value& file, const TokenizerConfig& config,
                                TokenizerParts& parts) {
  return Reader(file, config, parts).Read();
}

absl::Status ReadTokenizerJson(const std::filesystem::path& path, TokenizerParts& parts) {
  ASSIGN_OR_RETURN(const json::value file, ReadJsonObject(path));
  ASSIGN_OR_RETURN(const TokenizerConfig config, TokenizerConfig::Read(path.parent_path()));
  return At(path.string(), ReadTokenizerValue(file, config, parts));
}

}  // namespace lockstep
