// Finds the tokens that give a chat its structure although the tokenizer does not call them
// special, such as DeepSeek's <｜Assistant｜> and Qwen's <tool_response>.

#pragma once

#include <span>
#include <vector>

#include "common/tokens/tokenizer.h"

namespace lockstep::compute {

// Returns, sorted by id, the added tokens in brackets that a template names, and all tokens of the
// form <|...|>, which a template may build from a role. Tokens that a model writes within its own
// turn are left out, since an earlier reply that contains them must be tokenized as it was written.
std::vector<TokenId> FindTurnMarkers(const Tokenizer& tokenizer,
                                     std::span<const std::string_view> template_sources);

}  // namespace lockstep::compute
