#include "compute_service/engine/request.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "absl/strings/cord.h"
#include "common/base/utf8.h"

namespace lockstep::compute {
namespace {

constexpr char kOverflowPayload[] = "lockstep/context-overflow";

absl::Status CheckStopStrings(const std::vector<std::string>& stop_strings) {
  if (stop_strings.size() > kMaxStopStringCount) {
    return InvalidArgument("there are {} stop strings; the limit is {}", stop_strings.size(),
                           kMaxStopStringCount);
  }
  for (size_t i = 0; i < stop_strings.size(); ++i) {
    if (stop_strings[i].empty() || stop_strings[i].size() > kMaxStopStringSizeBytes) {
      return InvalidArgument("stop string {} has {} bytes, but must have 1 to {}", i + 1,
                             stop_strings[i].size(), kMaxStopStringSizeBytes);
    }
    RETURN_IF_ERROR(At(fmt::format("stop string {}", i + 1), CheckUtf8(stop_strings[i])));
  }
  return absl::OkStatus();
}

absl::Status CheckRange(std::string_view name, float value, float low, float high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return InvalidArgument("{} is {}, but must be from {} to {}", name, value, low, high);
}

absl::Status CheckTokenRules(const Request& request, int token_count) {
  RETURN_IF_ERROR(CheckRange("presence_penalty", request.penalties.presence, -2, 2));
  RETURN_IF_ERROR(CheckRange("frequency_penalty", request.penalties.frequency, -2, 2));
  RETURN_IF_ERROR(CheckRange("repetition_penalty", request.penalties.repetition, 0.01f, 100));
  const auto check = [&](std::string_view name, TokenId token, size_t count, size_t max_count) {
    if (count > max_count) {
      return InvalidArgument("{} has {} tokens; the limit is {}", name, count, max_count);
    }
    if (token >= 0 && token < token_count) return absl::OkStatus();
    return InvalidArgument("{} has the token {}, but the vocabulary has ids 0 to {}", name, token,
                           token_count - 1);
  };
  for (const TokenId token : request.stop_tokens) {
    RETURN_IF_ERROR(check("stop_token_ids", token, request.stop_tokens.size(), kMaxStopTokenCount));
  }
  for (const auto& [token, bias] : request.logit_biases) {
    RETURN_IF_ERROR(check("logit_bias", token, request.logit_biases.size(), kMaxLogitBiasCount));
    RETURN_IF_ERROR(CheckRange(fmt::format("logit_bias of token {}", token), bias, -100, 100));
  }
  return absl::OkStatus();
}

absl::Status CheckLengths(const Request& request, int context_token_count) {
  const int64_t prompt_count = std::ssize(request.prompt);
  if (prompt_count == 0) return InvalidArgument("the prompt is empty");
  if (prompt_count >= context_token_count) {
    return WithContextOverflow(
        {prompt_count, context_token_count},
        InvalidArgument("the prompt has {} tokens, but the context holds {}, the output included",
                        prompt_count, context_token_count));
  }
  const int budget = request.max_token_count.value_or(1);
  if (budget < (request.scoring ? 0 : 1)) {
    return InvalidArgument("max_tokens is {}, but must be 1 or more; 0 needs prompt_logprobs",
                           budget);
  }
  const int64_t room = request.replay ? INT32_MAX : context_token_count - prompt_count;
  if (const int64_t most = std::min<int64_t>(request.max_token_count.value_or(INT32_MAX), room);
      request.min_token_count < 0 || request.min_token_count > most) {
    return InvalidArgument("min_tokens is {}, but must be from 0 to the budget, {}",
                           request.min_token_count, most);
  }
  if (request.max_reasoning_token_count.value_or(0) < 0) {
    return InvalidArgument("max_reasoning_tokens is {}, but must be 0 or more",
                           *request.max_reasoning_token_count);
  }
  if (const int64_t count = std::min<int64_t>(std::ssize(request.expected_tokens), budget);
      request.replay && prompt_count + count > context_token_count) {
    return InvalidArgument("the prompt has {} tokens and the reply {}, but the context holds {}",
                           prompt_count, count, context_token_count);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WithContextOverflow(ContextOverflow overflow, absl::Status error) {
  const std::string counts =
      fmt::format("{} {}", overflow.prompt_token_count, overflow.context_token_count);
  error.SetPayload(kOverflowPayload, absl::Cord(absl::string_view(counts)));
  return error;
}

std::optional<ContextOverflow> ContextOverflowOf(const absl::Status& error) {
  const auto payload = error.GetPayload(kOverflowPayload);
  if (!payload) return std::nullopt;
  ContextOverflow overflow;
  std::istringstream(std::string(*payload)) >> overflow.prompt_token_count >>
      overflow.context_token_count;
  return overflow;
}

absl::Status CheckSampling(const SamplingSpec& spec) {
  if (!std::isfinite(spec.temperature) || spec.temperature < 0) {
    return InvalidArgument("temperature is {}, but must be 0 or more", spec.temperature);
  }
  if (spec.top_k < 0)
    return InvalidArgument("top_k is {}, but must be 0 (all tokens) or more", spec.top_k);
  for (const auto& [name, share] : {std::pair("top_p", spec.top_p), {"min_p", spec.min_p}}) {
    if (std::isnan(share) || share < 0 || share > 1) {
      return InvalidArgument("{} is {}, but must be from 0 to 1", name, share);
    }
  }
  if (const int count = spec.top_logprob_count.value_or(0);
      count < 0 || count > kMaxTopLogprobCount) {
    return InvalidArgument("logprobs is {}, but must be from 0 to {}", count, kMaxTopLogprobCount);
  }
  return absl::OkStatus();
}

int MostGeneratedCount(const Request& request, int budget) {
  if (!request.replay) return budget;
  return static_cast<int>(std::min<int64_t>(budget, std::ssize(request.expected_tokens) + 1));
}

absl::Status CheckRequest(const Request& request, const ModelLimits& limits) {
  RETURN_IF_ERROR(CheckSampling(request.sampling));
  RETURN_IF_ERROR(CheckStopStrings(request.stop_strings));
  RETURN_IF_ERROR(CheckTokenRules(request, limits.vocabulary_token_count));
  if (const int count = request.scoring.value_or(PromptScoring()).top_logprob_count;
      count < 0 || count > kMaxTopLogprobCount) {
    return InvalidArgument("prompt_logprobs is {}, but must be from 0 to {}", count,
                           kMaxTopLogprobCount);
  }
  if (request.cache_salt.size() > kMaxCacheSaltSizeBytes) {
    return InvalidArgument("cache_salt has {} bytes; the limit is {}", request.cache_salt.size(),
                           kMaxCacheSaltSizeBytes);
  }
  RETURN_IF_ERROR(CheckLengths(request, limits.context_token_count));
  for (size_t i = 0; i < request.prompt.size(); ++i) {
    if (request.prompt[i] < 0 || request.prompt[i] >= limits.token_count) {
      return InvalidArgument(
          "the prompt's token at position {} is {}, but the model has ids 0 to {}", i,
          request.prompt[i], limits.token_count - 1);
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep::compute
