// Lets Python tests use chat templates. A request may have, in this order of effect:
//   "tokenizer": a path
//   "template": a source, or "folder": a model's       -> {"hash"}
//   "messages", with the rest of a Chat and "schema"   -> {"text", "ids"}

#include <optional>

#include "common/base/json_access.h"
#include "compute_service/chat/chat_template.h"
#include "tests/support/json_lines.h"

namespace lockstep::compute {
namespace {

absl::StatusOr<json::value> Render(const ChatTemplate& chat_template, const json::value& request) {
  Chat chat{.add_generation_prompt = BoolOr(Member(request, "add_generation_prompt"), true),
            .date = std::string(StringOf(Member(request, "date")))};
  if (chat.date.empty()) chat.date = "2024-07-26";  // The tests stop transformers' clock there.
  chat.messages = request.at("messages").as_array();
  if (Member(request, "tools").is_array()) chat.tools = request.at("tools").as_array();
  if (Member(request, "variables").is_object())
    chat.variables = request.at("variables").as_object();
  if (Member(request, "schema").is_string()) {
    RETURN_IF_ERROR(ShowSchema(StringOf(Member(request, "schema")), "", chat.messages));
  }
  ASSIGN_OR_RETURN(const ChatPrompt prompt, chat_template.Render(chat));
  return json::value{{"text", prompt.text},
                     {"ids", json::array(prompt.token_ids.begin(), prompt.token_ids.end())}};
}

void Run() {
  std::shared_ptr<const Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat_template;
  AnswerJsonLines([&](const json::value& request) -> absl::StatusOr<json::value> {
    if (const json::value& path = Member(request, "tokenizer"); path.is_string()) {
      ASSIGN_OR_RETURN(tokenizer, Tokenizer::Load(StringOf(path)));
    }
    if (const json::value& source = Member(request, "template"); source.is_string()) {
      ASSIGN_OR_RETURN(chat_template, ChatTemplate::Parse(StringOf(source), tokenizer));
    }
    if (const json::value& folder = Member(request, "folder"); folder.is_string()) {
      ASSIGN_OR_RETURN(chat_template, ChatTemplate::Load(StringOf(folder), tokenizer));
    }
    if (Member(request, "messages").is_array()) return Render(*chat_template, request);
    return json::value(json::object{{"hash", chat_template ? chat_template->hash() : ""}});
  });
}

}  // namespace
}  // namespace lockstep::compute

int main() { lockstep::compute::Run(); }
