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

// The chat as it was sent.
absl::StatusOr<Chat> ReadChat(const v1::Chat& message);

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
  // `date` is the one that a chat's template sees. `max_token_count` is as in EncodeOptions.
  absl::StatusOr<std::vector<TokenId>> Encode(const v1::Prompt& prompt, AnswerSchema schema,
                                              const std::string& date,
                                              size_t max_token_count = SIZE_MAX) const;

  // Takes a chat that is ready for the template.
  absl::StatusOr<std::vector<TokenId>> Render(const Chat& chat) const;

  // Whether the template is that of a model which may open <think> by itself.
  bool can_think() const { return can_think_; }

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

  absl::StatusOr<std::vector<TokenId>> EncodeChat(const v1::Prompt& prompt, AnswerSchema schema,
                                                  const std::string& date,
                                                  size_t max_token_count) const;

  std::shared_ptr<const Tokenizer> tokenizer_;
  absl::StatusOr<ChatTemplate> template_;
  CallSyntax call_syntax_;
  bool can_think_;
};

}  // namespace lockstep::compute
