// Turns a request's prompt into the tokens that the model reads. Immutable and thread-safe.

#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/tokens/tokenizer.h"
#include "compute_service/chat/chat_template.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

class PromptEncoder {
 public:
  // A model without a usable chat template loads, and refuses only chats.
  static absl::StatusOr<PromptEncoder> Load(const std::filesystem::path& folder);

  // A chat is shown `shown_schema`, unless that is empty.
  absl::StatusOr<std::vector<TokenId>> Encode(const v1::Prompt& prompt,
                                              std::string_view shown_schema) const;

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  // Tokenizer::EncodeVerbatim, which may outlive this.
  auto verbatim_encoder() const {
    return [tokenizer = tokenizer_](std::string_view bytes) {
      return tokenizer->EncodeVerbatim(bytes);
    };
  }
  // Empty without a template.
  std::string template_hash() const { return template_.ok() ? template_->hash() : ""; }

 private:
  PromptEncoder(std::shared_ptr<const Tokenizer> tokenizer, absl::StatusOr<ChatTemplate> chat);

  absl::StatusOr<std::vector<TokenId>> EncodeChat(const v1::Chat& message,
                                                  std::string_view shown_schema) const;

  std::shared_ptr<const Tokenizer> tokenizer_;
  absl::StatusOr<ChatTemplate> template_;
};

}  // namespace lockstep::compute
