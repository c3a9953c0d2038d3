// Turns a conversation into a prompt with the model's own Jinja template, as `transformers` does,
// except that a control token's name in a request stays text and that the chat gives the date.
// Immutable and thread-safe. Rendering is bounded in steps, memory and depth.

#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/tokens/tokenizer.h"

namespace lockstep::compute {

namespace jinja {
class Template;
}

struct Chat {
  json::array messages;    // [{"role": "user", "content": "Hello"}, ...]
  json::array tools;       // [{"type": "function", "function": {...}}, ...]; may be empty.
  json::object variables;  // More names for the template, such as "enable_thinking".
  // By a message's index, what stands for its content. Unlike the content, it may hold control
  // tokens.
  std::map<size_t, MarkedText> marked_contents;
  // Opens the assistant's turn after the last message.
  bool add_generation_prompt = true;
  // The prompt ends with the text of the last message, inside its turn.
  bool continues_final_message = false;
  // What strftime_now sees, as YYYY-MM-DD.
  std::string date;
  // Whether a request's text may be tokenized as a turn marker (turn_markers.h). Only the replay of
  // an old receipt sets it.
  bool may_spell_markers = false;
  size_t max_token_count = SIZE_MAX;  // As in EncodeOptions.
};

struct ChatPrompt {
  std::string text;
  std::vector<TokenId> token_ids;
};

inline bool Mentions(std::string_view template_source, std::string_view text) {
  return template_source.find(text) != std::string_view::npos;
}

class ChatTemplate {
 public:
  // Reads chat_template.jinja, chat_template.json or tokenizer_config.json in a model's folder, or
  // the template in a GGUF file. A model whose template is missing or refused can still serve raw
  // prompts: keep the error, which says so, as the answer to its chat requests.
  static absl::StatusOr<ChatTemplate> Load(const std::filesystem::path& model,
                                           std::shared_ptr<const Tokenizer> tokenizer);

  static absl::StatusOr<ChatTemplate> Parse(std::string_view source,
                                            std::shared_ptr<const Tokenizer> tokenizer);

  // Fails with InvalidArgument if the chat is malformed or the template rejects it, and with
  // ResourceExhausted past a limit.
  absl::StatusOr<ChatPrompt> Render(const Chat& chat) const;

  // The same without the tokens, and without regard to `continues_final_message`.
  absl::StatusOr<MarkedText> RenderText(const Chat& chat) const;

  // A SHA-256, in hex, of the template's source.
  const std::string& hash() const { return hash_; }
  std::string_view source() const;
  // The source of the template that is used for chats with tools.
  std::string_view tool_source() const;

 private:
  // Sources by name: "default", and perhaps "tool_use".
  static absl::StatusOr<ChatTemplate> Create(const std::map<std::string, std::string>& sources,
                                             std::shared_ptr<const Tokenizer> tokenizer);

  ChatTemplate() = default;

  absl::StatusOr<MarkedText> RenderUnfinished(Chat chat) const;

  std::shared_ptr<const Tokenizer> tokenizer_;
  std::shared_ptr<const jinja::Template> template_;
  std::shared_ptr<const jinja::Template> tool_template_;  // May be the same as `template_`.
  std::vector<TokenId> markers_;
  std::string hash_;
};

// Shows the model the JSON Schema that its answer must follow, at the start of the last user
// message (a new one if there is none), since not every template has a system role. How
// `schema_text` is indented makes no difference. `description` may be empty.
absl::Status ShowSchema(std::string_view schema_text, std::string_view description,
                        json::array& messages);

}  // namespace lockstep::compute
