// Anthropic's POST /v1/messages/count_tokens.

#include <utility>

#include "compute_service/api/resolved_request.h"
#include "compute_service/server/http/apis/messages_request.h"
#include "compute_service/server/http/endpoint.h"

namespace lockstep::compute::http {
namespace {

absl::StatusOr<json::object> CountTokens(json::object body, const RequestContext& context) {
  ASSIGN_OR_RETURN(const MessagesRequest request, ReadMessagesRequest(std::move(body)));
  const v1::Generation& generation = request.chat.generations[0];
  ASSIGN_OR_RETURN(
      const std::vector<TokenId> tokens,
      TokenizePrompt(context.model, generation.prompt(),
                     {generation.constraint().json_schema(), !generation.hide_schema()}));
  return json::object{{"input_tokens", tokens.size()}};
}

}  // namespace

Endpoint CountTokensEndpoint() {
  return {.path = "/v1/messages/count_tokens",
          .answer = CountTokens,
          .write_error = WriteAnthropicError};
}

}  // namespace lockstep::compute::http
