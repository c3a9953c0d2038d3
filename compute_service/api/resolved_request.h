// A request with every default filled in: the prompt's tokens, the final constraint and the
// sampling. It is all that a job runs, and a receipt records it.

#pragma once

#include <optional>
#include <string>

#include "compute_service/api/request_defaults.h"
#include "compute_service/api/served_model.h"
#include "compute_service/api/tool_constraint.h"
#include "compute_service/engine/request.h"

namespace lockstep::compute {

struct ResolvedRequest {
  Request request;   // Its `masks` are not set yet.
  std::string date;  // Empty unless the prompt is a chat.
  // The request's own constraint, or the grammar built from its tools.
  std::optional<grammar::v1::Grammar> constraint;
  std::optional<ToolConstraint> tools;
  // An empty choice has the probability of an end token. Only an old receipt turns this off.
  bool scores_end_tokens = true;
};

// Fills in the defaults, tokenizes the prompt and validates the result, so that the engine will
// accept it. If the request gives a temperature but no seed, a random seed is drawn.
absl::StatusOr<ResolvedRequest> Resolve(const ServedModel& model, const v1::Generation& generation,
                                        const RequestDefaults& defaults,
                                        std::optional<ReplaySpec> replay = std::nullopt);

// The tokens that Resolve would give the prompt, whether or not they fit in the context.
absl::StatusOr<std::vector<TokenId>> TokenizePrompt(const ServedModel& model,
                                                    const v1::Prompt& prompt,
                                                    PromptEncoder::AnswerSchema schema);

// The part of Resolve that depends on neither the defaults nor the prompt.
Request SettingsOf(const v1::Generation& generation);

// Fills in `resolved.constraint`, and `resolved.tools` if the constraint is built from tools.
absl::Status ResolveConstraint(const v1::Generation& generation, const ToolUse& use,
                               const ChatFormat& format, ResolvedRequest& resolved);

}  // namespace lockstep::compute
