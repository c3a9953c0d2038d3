// Turns a request's prompt into the tokens that the model reads. Immutable and thread-safe.

#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/tokens/tokenizer.h"
#include "compute_service/chat/chat_template.h"
#include "compute_service/chat/tools.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

// Has no tools unless the prompt is a chat with some.
absl::StatusOr<ToolUse> ReadToolUse(const v1::Prompt& prompt);

class PromptEncoder {
 public:
  // A model without a usable chat template loads, and refuses only chats. A file that is
  // named takes the place of its template, and must be usable.
  static absl::StatusOr<PromptEncoder> Load(const std::filesystem::path& folder,
                                            const std::string& template_file);

  struct AnswerSchema {
    std::string_view text;  // Empty if there is none.
    bool is_shown = true;   // To a chat.
  };
  absl::StatusOr<std::vector<TokenId>> Encode(const v1::Prompt& prompt, AnswerSchema schema) const;

  const CallSyntax& call_syntax() const { return call_syntax_; }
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

  absl::StatusOr<std::vector<TokenId>> EncodeChat(const v1::Prompt& prompt,
                                                  AnswerSchema schema) const;

  std::shared_ptr<const Tokenizer> tokenizer_;
  absl::StatusOr<ChatTemplate> template_;
  CallSyntax call_syntax_;
};

}  // namespace lockstep::compute
