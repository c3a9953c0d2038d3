// vLLM's POST /detokenize.

#include "common/base/json_fields.h"
#include "compute_service/server/http/apis/chat_request.h"
#include "compute_service/server/http/endpoint.h"

namespace lockstep::compute::http {
namespace {

// A token of a few digits can stand for thousands of bytes.
constexpr size_t kMaxDetokenizedSizeBytes = 64 << 20;

absl::StatusOr<json::object> Detokenize(json::object body, const RequestContext& context) {
  RETURN_IF_ERROR(CheckMembers(body, {"model", "tokens"}));
  ASSIGN_OR_RETURN(const auto tokens,
                   AtField("tokens", As<std::vector<int>>(TakeField(body, "tokens"))));
  const Tokenizer& tokenizer = context.model.prompts().tokenizer();
  const Vocabulary& vocabulary = *tokenizer.vocabulary();
  std::string bytes;
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocabulary.token_count()) {
      return InvalidField("tokens", "there is the token {}, but the vocabulary has ids 0 to {}",
                          token, vocabulary.token_count() - 1);
    }
    bytes += vocabulary.bytes(token);
    if (bytes.size() > kMaxDetokenizedSizeBytes)
      return InvalidField("tokens", "their text has more than {} bytes", kMaxDetokenizedSizeBytes);
  }
  if (tokenizer.strips_leading_space() && bytes.starts_with(' ')) bytes.erase(0, 1);
  return json::object{{"prompt", ReplaceInvalidUtf8(bytes)}};
}

}  // namespace

Endpoint DetokenizeEndpoint() { return {.path = "/detokenize", .answer = Detokenize}; }

}  // namespace lockstep::compute::http
