// Turns a request's prompt into the tokens that the model reads. Immutable and thread-safe.

#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/tokens/tokenizer.h"
#include "compute_service/chat/chat_format.h"
#include "compute_service/chat/tools.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

// Parses a request's tools, once for each request. The result has no tools unless the prompt is a
// chat.
absl::StatusOr<ToolUse> ReadToolUse(const v1::Prompt& prompt);
// The chat as it was sent.
absl::StatusOr<Chat> ReadChat(const v1::Chat& message, const ToolUse& use);

class PromptEncoder {
 public:
  // A model without a usable chat template still loads, and refuses only chat requests. If
  // `template_file` is given, it replaces the model's template and must be usable.
  static absl::StatusOr<PromptEncoder> Load(const std::filesystem::path& folder,
                                            const std::string& template_file);

  struct AnswerSchema {
    std::string_view text;  // Empty if there is none.
    bool is_shown = true;   // Whether a chat's prompt shows the schema to the model.
  };
  // `date` is the one that a chat's template sees. `max_token_count` is as in EncodeOptions.
  absl::StatusOr<std::vector<TokenId>> Encode(const v1::Prompt& prompt, const ToolUse& use,
                                              AnswerSchema schema, const std::string& date,
                                              size_t max_token_count = SIZE_MAX) const;

  // Takes a chat that is ready for the template.
  absl::StatusOr<std::vector<TokenId>> Render(const Chat& chat) const;

  // Whether the template is that of a model which may begin to reason by itself.
  bool can_think() const { return can_think_; }

  const ChatFormat& chat_format() const { return chat_format_; }
  // The source of the template for chats with tools. Empty without a template.
  std::string_view tool_template() const { return template_.ok() ? template_->tool_source() : ""; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  // Returns a function that calls Tokenizer::EncodeVerbatim. The function may outlive this object.
  auto verbatim_encoder() const {
    return [tokenizer = tokenizer_](std::string_view bytes) {
      return tokenizer->EncodeVerbatim(bytes);
    };
  }
  // Empty without a template.
  std::string template_hash() const { return template_.ok() ? template_->hash() : ""; }

 private:
  PromptEncoder(std::shared_ptr<const Tokenizer> tokenizer, absl::StatusOr<ChatTemplate> chat);

  absl::StatusOr<std::vector<TokenId>> EncodeChat(const v1::Prompt& prompt, const ToolUse& use,
                                                  AnswerSchema schema, const std::string& date,
                                                  size_t max_token_count) const;

  std::shared_ptr<const Tokenizer> tokenizer_;
  absl::StatusOr<ChatTemplate> template_;
  ChatFormat chat_format_;
  bool can_think_;
};

}  // namespace lockstep::compute
