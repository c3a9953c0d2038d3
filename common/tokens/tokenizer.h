// Turns text into the token ids that `tokenizers` gives, for byte-pair encodings over bytes or
// with byte fallback. Immutable and thread-safe. Encoding takes near-linear time on any text.
//
// There is no decoder: the text of an output is its tokens' bytes in the vocabulary, joined.

#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/marked_text.h"
#include "common/tokens/vocabulary.h"

namespace lockstep {

struct TokenizerParts;

struct EncodeOptions {
  // Adds the tokens that the model expects around a raw prompt, such as Llama's BOS.
  bool add_bos_and_eos = true;
  // Whether a control token's name in the text becomes that token, or stays text.
  bool parse_control_tokens = true;
  // Encoding gives up, with OUT_OF_RANGE, once the text is sure to have far more tokens than this.
  size_t max_token_count = SIZE_MAX;
};

class Tokenizer {
 public:
  // `path` is a model's folder, a GGUF file, a tokenizer.json, or a .tiktoken list (pre-tokenized
  // with o200k's pattern). The end tokens are all those that the configuration files in the same
  // folder name. If they name none, an end token is added after the last id. An unsupported feature
  // is refused with an error that names it.
  static absl::StatusOr<std::shared_ptr<const Tokenizer>> Load(const std::filesystem::path& path);

  // For Load, which alone can make the parts.
  explicit Tokenizer(std::unique_ptr<const TokenizerParts> parts);
  ~Tokenizer();

  // Never null. A model may have more rows than this has tokens; those are padding.
  const std::shared_ptr<const Vocabulary>& vocabulary() const;

  // A SHA-256, in hex, of all that decides the ids, however the files were laid out.
  const std::string& hash() const;

  // `text` must be UTF-8.
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text,
                                              const EncodeOptions& options = {}) const;

  // Encodes a rendered chat, adding no BOS. A control token's name stays text if a user wrote any
  // byte of it, and so does that of any of `markers`, which are added tokens by rising id.
  absl::StatusOr<std::vector<TokenId>> EncodeChat(const MarkedText& text,
                                                  std::span<const TokenId> markers = {},
                                                  size_t max_token_count = SIZE_MAX) const;

  // Returns text tokens whose bytes, joined, are exactly `bytes`, which need not be UTF-8. They are
  // tokenized as a model would write them, with no normalizer, prefix space or control token.
  // Fails, naming the byte, if no token can represent it.
  absl::StatusOr<std::vector<TokenId>> EncodeVerbatim(std::string_view bytes) const;

  // The added tokens by name, control tokens or not, such as "<|im_end|>" and "<think>".
  const std::map<std::string, TokenId, std::less<>>& added_tokens() const;

  // Whether the decoder takes one space off the start of a text, as SentencePiece's does. A model
  // then begins its reply with a token such as "▁Yes". It decides no id, and is not in the hash.
  bool strips_leading_space() const;

  // What chat templates see: {"bos_token", "<s>"}, {"eos_token", "</s>"} and so on.
  const std::map<std::string, std::string>& named_tokens() const;

 private:
  std::unique_ptr<const TokenizerParts> parts_;
};

}  // namespace lockstep
