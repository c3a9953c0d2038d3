// vLLM's POST /tokenize.

#include <utility>

#include "common/base/json_fields.h"
#include "compute_service/api/resolved_request.h"
#include "compute_service/server/http/apis/chat_request.h"
#include "compute_service/server/http/endpoint.h"

namespace lockstep::compute::http {
namespace {

absl::StatusOr<std::vector<TokenId>> TokensOfBody(json::object body, const ServedModel& model) {
  const bool is_chat = Find(body, "messages") != nullptr;
  bool adds_special = !is_chat;
  RETURN_IF_ERROR(ReadInto(body, "add_special_tokens", adds_special));
  TakeField(body, "add_special_tokens");
  if (!is_chat) {
    RETURN_IF_ERROR(CheckMembers(body, {"model", "prompt"}));
    ASSIGN_OR_RETURN(const auto text,
                     AtField("prompt", As<std::string>(TakeField(body, "prompt"))));
    return model.prompts().tokenizer().Encode(text, {.add_bos_and_eos = adds_special});
  }
  if (adds_special)
    return InvalidField("add_special_tokens", "a chat gets only what its template writes");
  ASSIGN_OR_RETURN(const OpenAiRequest request, ReadChatRequest(std::move(body)));
  const v1::Generation& generation = request.generations[0];
  return TokenizePrompt(model, generation.prompt(),
                        {generation.constraint().json_schema(), !generation.hide_schema()});
}

absl::StatusOr<json::object> TokenizeBody(json::object body, const RequestContext& context) {
  bool wants_texts = false;
  RETURN_IF_ERROR(ReadInto(body, "return_token_strs", wants_texts));
  TakeField(body, "return_token_strs");
  ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, TokensOfBody(std::move(body), context.model));
  const Engine& engine = context.model.engine();
  json::object reply = {{"count", tokens.size()},
                        {"max_model_len", engine.plan().context_token_count},
                        {"tokens", json::array(tokens.begin(), tokens.end())},
                        {"token_strs", nullptr}};
  if (!wants_texts) return reply;
  json::array& texts = reply["token_strs"].emplace_array();
  for (const TokenId token : tokens)
    texts.emplace_back(ReplaceInvalidUtf8(engine.vocabulary()->bytes(token)));
  return reply;
}

}  // namespace

Endpoint TokenizeEndpoint() { return {.path = "/tokenize", .answer = TokenizeBody}; }

}  // namespace lockstep::compute::http
