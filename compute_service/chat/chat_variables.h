// What a chat template sees of a request.

#pragma once

#include "common/base/status.h"
#include "common/tokens/tokenizer.h"
#include "compute_service/chat/chat_template.h"
#include "compute_service/chat/jinja/value.h"

namespace lockstep::compute {

// The code with which a template's raise_exception fails.
inline constexpr absl::StatusCode kRaisedByTemplate = absl::StatusCode::kAborted;

// Refuses what is not a day written as YYYY-MM-DD.
absl::Status CheckDate(const std::string& date);

// As YYYY-MM-DD.
std::string TodayInUtc();

// The variables and functions that `transformers` passes to a template. All text from `chat` is
// marked as the user's, except for the standard role names, from which some templates build their
// control tokens.
absl::StatusOr<jinja::Dict> ChatVariables(const Chat& chat, const Tokenizer& tokenizer);

}  // namespace lockstep::compute
