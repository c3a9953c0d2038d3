// How a family of models writes tool calls and reasoning: what its prompt shows, the grammar of its
// replies, and the parsers that take them apart.
//
// To add a format, write formats/some_name.cc with a function `ChatFormat SomeNameFormat()`. The
// build lists the files of that folder, so nothing else changes.

#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "compute_service/chat/chat_template.h"
#include "compute_service/chat/reasoning_parser.h"
#include "compute_service/chat/think_tags.h"
#include "compute_service/chat/tool_call_parser.h"
#include "compute_service/chat/tool_grammar.h"

namespace lockstep::compute {

// What a format needs to show a model its tools.
struct ToolPrompt {
  const ChatTemplate& chat_template;
  const CallSyntax& syntax;
  const ToolUse& use;
  bool has_answer_schema;
  bool ends_in_result;  // The last message that the request sent is a tool's result.
};

struct ChatFormat {
  // The format of a model. `chat_template` is the source of its template for chats with tools.
  static ChatFormat For(const Vocabulary& vocabulary, std::string_view chat_template);

  // The same among the formats for which `is_wanted` holds. It must hold for the plain format.
  static ChatFormat For(const Vocabulary& vocabulary, std::string_view chat_template,
                        bool (*is_wanted)(const ChatFormat& format));

  // Gives earlier calls the form without which a template would reject the chat. It comes before
  // FitRoles, which learns from how the template renders the chat.
  void NormalizeEarlierCalls(json::array& messages) const;
  // Rewrites earlier calls and results, which are as OpenAI's API has them, for the template.
  void ShowEarlierCalls(json::array& messages) const;
  // Calls ShowEarlierCalls, and adds the tools to the chat. FitRoles must have been applied to the
  // chat.
  void ShowTools(const ChatTemplate& chat_template, const ToolUse& use, bool has_answer_schema,
                 Chat& chat) const;

  std::string_view name;
  // Of the formats that match a model, the one with the highest priority is used.
  int priority = 0;
  bool (*matches)(const Vocabulary& vocabulary, std::string_view chat_template);

  CallSyntax syntax;
  // ChatFormat::For fills in `syntax.control_tokens` from these names.
  std::vector<std::string_view> control_token_names;

  bool needs_short_ids = false;  // See ShortenCallIds.

  // Hooks that build the prompt. Where a hook is null, the model's template does that work by
  // itself.
  json::array (*rewrite_earlier_calls)(const CallSyntax& syntax,
                                       const json::array& messages) = nullptr;
  void (*show_tools)(const ToolPrompt& prompt, Chat& chat) = nullptr;

  // The grammar of a reply and its parser. The defaults serve any format that CallSyntax describes.
  absl::StatusOr<ToolGrammar> (*create_grammar)(const CallSyntax& syntax, const ToolUse& use,
                                                std::string_view answer_schema) =
      ToolGrammar::Create;
  std::unique_ptr<ToolCallParser> (*create_parser)(const CallSyntax& syntax, bool has_answer_schema,
                                                   ArgumentTypesByTool types) = CreateCallParser;

  // Set if reasoning is written between two control tokens that are the format's own.
  std::optional<ReasoningTags> reasoning_tags;
  // Set if reasoning is not written between tags at all. It returns null for a vocabulary that
  // lacks the format's tokens.
  std::unique_ptr<const ReasoningFormat> (*create_reasoning_format)(const Vocabulary& vocabulary) =
      nullptr;
};

// Whether a chat template is that of a model which may begin to reason by itself. Many models have
// the tags in their vocabulary and were never trained to write them.
bool CanThink(std::string_view chat_template);

// The reasoning format of a model, or null if its vocabulary has the tokens of no known format. The
// vocabulary alone decides, since the reply to a raw prompt can have reasoning too. The vocabulary
// must outlive the result.
std::unique_ptr<const ReasoningFormat> ReasoningFormatFor(const Vocabulary& vocabulary);

}  // namespace lockstep::compute
