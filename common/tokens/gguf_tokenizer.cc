// Reads the tokenizer in a GGUF file's metadata, by rebuilding the tokenizer.json that it was
// converted from.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "common/base/json_access.h"
#include "common/gguf/gguf_file.h"
#include "common/tokens/tokenizer_config.h"
#include "common/tokens/tokenizer_parts.h"
#include "common/tokens/word_patterns.h"

namespace lockstep {
namespace {

// The numbers of tokenizer.ggml.token_type.
enum class GgufTokenType { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// What the name in tokenizer.ggml.pre stands for.
struct NamedPreTokenizer {
  std::string_view name;
  std::string_view words;  // Empty for GPT-2's pattern.
  bool splits_digits = false;
  bool normalizes_to_nfc = false;
  bool ignores_merges = false;
  bool adds_bos = false;  // Unless the file says otherwise.
};

constexpr auto kNamedPreTokenizers = std::to_array<NamedPreTokenizer>({
    {.name = "llama-bpe", .words = kLlama3Words, .ignores_merges = true, .adds_bos = true},
    {.name = "llama3", .words = kLlama3Words, .ignores_merges = true, .adds_bos = true},
    {.name = "llama-v3", .words = kLlama3Words, .ignores_merges = true, .adds_bos = true},
    {.name = "lfm2", .words = kLlama3Words, .ignores_merges = true, .adds_bos = true},
    {.name = "smaug-bpe", .words = kLlama3Words, .ignores_merges = true},
    {.name = "dbrx", .words = kLlama3Words},
    {.name = "qwen35", .words = kQwen35Words, .normalizes_to_nfc = true},
    {.name = "qwen2", .words = kQwen2Words, .normalizes_to_nfc = true},
    {.name = "deepseek-r1-qwen", .words = kQwen2Words, .normalizes_to_nfc = true},
    {.name = "tekken", .words = kTekkenWords, .ignores_merges = true, .adds_bos = true},
    {.name = "pixtral", .words = kTekkenWords, .ignores_merges = true, .adds_bos = true},
    {.name = "gpt-4o", .words = kO200kWords, .ignores_merges = true},
    {.name = "smollm", .splits_digits = true},
    {.name = "refact", .splits_digits = true},
    {.name = "gpt-2"},
});

// A file has room for only some of a model's end tokens, so control tokens of these names count
// too.
constexpr std::array kUsualEndNames = {"<|eot_id|>", "<|eom_id|>",    "<|end_of_text|>",
                                       "<|im_end|>", "<|endoftext|>", "<end_of_turn>",
                                       "<|end|>"};

class GgufTokenizerReader {
 public:
  explicit GgufTokenizerReader(const GgufFile& file)
      : file_(file), token_list_(Setting("tokens")), tokens_(ItemsOf(token_list_)) {}

  absl::Status Read(TokenizerParts& parts) {
    RETURN_IF_ERROR(ReadTypes());
    const json::value kind = Setting("model");
    if (kind != "gpt2" && kind != "llama" && kind != "gemma4") {
      return InvalidArgument(
          "tokenizer.ggml.model {:.80?} is not supported; gpt2, llama and gemma4 are",
          StringOf(kind));
    }
    ReadVocabulary();
    RETURN_IF_ERROR(kind == "gpt2" ? ReadByteLevel() : ReadSentencePiece(kind == "gemma4"));
    RETURN_IF_ERROR(ReadSpecialTokens());
    tokenizer_["model"] = std::move(model_);
    return ReadTokenizerValue(std::move(tokenizer_), config_, parts);
  }

 private:
  json::value Setting(std::string_view name) const {
    return file_.Value(fmt::format("tokenizer.ggml.{}", name));
  }

  absl::Status ReadTypes() {
    if (tokens_.empty() || !tokens_[0].is_string()) {
      return InvalidArgument("there is no list of tokens in tokenizer.ggml.tokens");
    }
    if (std::ssize(tokens_) > Vocabulary::kMaxTokenCount) {
      return InvalidArgument("there are {} tokens; the limit is {}", tokens_.size(),
                             Vocabulary::kMaxTokenCount);
    }
    const json::value types = Setting("token_type");
    for (const json::value& type : ItemsOf(types)) {
      const int64_t number = IntegerOf(type).value_or(0);
      if (number < 1 || number > static_cast<int>(GgufTokenType::kByte)) break;
      types_.push_back(static_cast<GgufTokenType>(number));
    }
    if (types_.size() == tokens_.size()) return absl::OkStatus();
    return InvalidArgument("tokenizer.ggml.token_type must give each token a type from 1 to 6");
  }

  absl::Status ReadMerges() {
    model_["merges"] = Setting("merges");
    if (model_["merges"].is_array()) return absl::OkStatus();
    return InvalidArgument("there is no list of merges in tokenizer.ggml.merges");
  }

  void ReadVocabulary() {
    json::object vocab;
    json::array added;
    for (int64_t id = 0; id < std::ssize(tokens_); ++id) {
      const std::string_view name = StringOf(tokens_[id]);
      const GgufTokenType type = types_[id];
      if (type == GgufTokenType::kUnused || name.empty()) continue;
      // A user-defined token is plain text, and not written in the alphabet of the other tokens.
      const bool is_plain = type == GgufTokenType::kUserDefined;
      if (!is_plain || std::ranges::all_of(name, [](char c) { return c > ' ' && c <= '~'; })) {
        vocab.emplace(name, id);
      }
      if (type == GgufTokenType::kNormal || type == GgufTokenType::kByte) continue;
      added.push_back(
          {{"id", id}, {"content", name}, {"special", !is_plain}, {"normalized", false}});
      if (type == GgufTokenType::kUnknown) model_["unk_token"] = name;
      if (!is_plain && std::ranges::count(kUsualEndNames, name) > 0) config_.end_ids.push_back(id);
    }
    model_["vocab"] = std::move(vocab);
    tokenizer_["added_tokens"] = std::move(added);
  }

  absl::Status ReadByteLevel() {
    const json::value name = Setting("pre");
    if (name.is_null()) {
      return InvalidArgument(
          "tokenizer.ggml.pre is missing, so it is not known how the model splits text into words; "
          "use a newer conversion of the model");
    }
    const auto named =
        std::ranges::find(kNamedPreTokenizers, StringOf(name), &NamedPreTokenizer::name);
    if (named == kNamedPreTokenizers.end()) {
      std::vector<std::string_view> names(kNamedPreTokenizers.size());
      std::ranges::transform(kNamedPreTokenizers, names.begin(), &NamedPreTokenizer::name);
      return InvalidArgument(
          "tokenizer.ggml.pre is {:.80?}, so it is not known how the model splits text into words; "
          "the supported names are {}",
          StringOf(name), fmt::join(names, ", "));
    }
    json::array steps;
    if (named->splits_digits) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
    if (!named->words.empty()) {
      steps.push_back({{"type", "Split"},
                       {"pattern", json::object{{"Regex", named->words}}},
                       {"behavior", "Isolated"}});
    }
    steps.push_back(
        {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", named->words.empty()}});
    tokenizer_["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", std::move(steps)}};
    if (named->normalizes_to_nfc) tokenizer_["normalizer"] = json::object{{"type", "NFC"}};
    adds_bos_ = named->adds_bos;
    model_["ignore_merges"] = named->ignores_merges;
    return ReadMerges();
  }

  absl::Status ReadSentencePiece(bool lists_merges) {
    const bool has_prefix = BoolOr(Setting("add_space_prefix"), true);
    // As in SentencePiece and llama.cpp, every piece of text between added tokens gets the prefix.
    json::array steps;
    if (has_prefix) steps.push_back({{"type", "Prepend"}, {"prepend", "▁"}});
    steps.push_back(
        {{"type", "Replace"}, {"pattern", json::object{{"String", " "}}}, {"content", "▁"}});
    tokenizer_["normalizer"] = {{"type", "Sequence"}, {"normalizers", std::move(steps)}};
    tokenizer_["decoder"] = {{"type", "Strip"}, {"content", " "}, {"start", has_prefix ? 1 : 0}};
    adds_bos_ = true;
    model_["byte_fallback"] = true;
    model_["fuse_unk"] = true;
    if (lists_merges) return ReadMerges();
    const json::value scores = Setting("scores");
    if (ItemsOf(scores).size() != tokens_.size()) {
      return InvalidArgument("tokenizer.ggml.scores must give each token a score");
    }
    ASSIGN_OR_RETURN(json::array merges, MergesByScore(ItemsOf(scores)));
    model_["merges"] = std::move(merges);
    return absl::OkStatus();
  }

  // SentencePiece joins whichever two neighbours make the token with the best score. So every way
  // to write a token as two others is a merge, ranked by that token's score.
  absl::StatusOr<json::array> MergesByScore(std::span<const json::value> scores) {
    // Trying a token's splits costs the square of its size. A real vocabulary stays far below both.
    constexpr size_t kMaxTriedBytes = size_t{1} << 26;
    constexpr size_t kMaxMergeCount = size_t{1} << 21;
    size_t tried_bytes = 0;
    std::vector<size_t> ids(tokens_.size());
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::sort(ids, {}, [&](size_t id) {
      constexpr double kLast = std::numeric_limits<double>::max();
      return std::pair(scores[id].is_double() ? -scores[id].get_double() : kLast, id);
    });
    const json::object& vocab = model_["vocab"].get_object();
    json::array merges;
    for (const size_t id : ids) {
      const std::string_view name = StringOf(tokens_[id]);
      if (types_[id] != GgufTokenType::kNormal) continue;
      tried_bytes += name.size() * name.size();
      if (tried_bytes > kMaxTriedBytes || merges.size() > kMaxMergeCount) {
        return InvalidArgument("the tokens are too many or too long to find their merges");
      }
      for (size_t size = 1; size < name.size(); ++size) {
        if (vocab.contains(name.substr(0, size)) && vocab.contains(name.substr(size))) {
          merges.push_back(json::array{name.substr(0, size), name.substr(size)});
        }
      }
    }
    return merges;
  }

  // kNoToken if the file names none.
  absl::StatusOr<TokenId> SpecialId(std::string_view role) const {
    const json::value value = Setting(fmt::format("{}_token_id", role));
    const int64_t id = IntegerOf(value).value_or(-2);
    if (value.is_null() || id == -1 || id == UINT32_MAX) return kNoToken;
    if (id >= 0 && id < std::ssize(tokens_)) return static_cast<TokenId>(id);
    return InvalidArgument("tokenizer.ggml.{}_token_id is not the id of a token", role);
  }

  absl::Status ReadSpecialTokens() {
    for (const auto& [role, variable] : {std::pair{"bos", "bos_token"},
                                         {"eos", "eos_token"},
                                         {"unknown", "unk_token"},
                                         {"padding", "pad_token"}}) {
      ASSIGN_OR_RETURN(const TokenId id, SpecialId(role));
      if (id != kNoToken) config_.named_tokens[variable] = StringOf(tokens_[id]);
    }
    for (const char* role : {"eos", "eot", "eom"}) {
      ASSIGN_OR_RETURN(const TokenId id, SpecialId(role));
      if (id == kNoToken) continue;
      config_.end_ids.push_back(id);
      config_.control_names.emplace_back(StringOf(tokens_[id]));
    }

    json::array items;
    json::object specials;
    const auto add = [&](std::string_view role, bool by_default) {
      const TokenId id = SpecialId(role).value_or(kNoToken);
      if (id == kNoToken || !BoolOr(Setting(fmt::format("add_{}_token", role)), by_default)) return;
      items.push_back(json::object{{"SpecialToken", json::object{{"id", role}}}});
      specials[role].emplace_object()["ids"].emplace_array().emplace_back(id);
    };
    add("bos", adds_bos_);
    items.push_back(json::object{{"Sequence", json::object()}});
    add("eos", false);
    tokenizer_["post_processor"] = {
        {"type", "TemplateProcessing"}, {"single", items}, {"special_tokens", specials}};
    return absl::OkStatus();
  }

  const GgufFile& file_;
  const json::value token_list_;
  const std::span<const json::value> tokens_;
  std::vector<GgufTokenType> types_;
  bool adds_bos_ = false;
  // What a tokenizer.json, its "model" and the files beside it would hold.
  json::object tokenizer_;
  json::object model_;
  TokenizerConfig config_;
};

}  // namespace

absl::Status ReadGgufTokenizer(const std::filesystem::path& path, TokenizerParts& parts) {
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  return At(path.string(), GgufTokenizerReader(file).Read(parts));
}

}  // namespace lockstep
