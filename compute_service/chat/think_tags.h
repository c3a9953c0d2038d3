// Reasoning between <think> and </think>, as Qwen3 and DeepSeek-R1 write it. The prompt may end in
// the opening tag, or the model may begin with it, if the tag is a single token. The closing tag is
// recognized under any tokenization. Up to two line feeds after it belong to neither the reasoning
// nor the answer.

#pragma once

#include "compute_service/chat/reasoning_parser.h"

namespace lockstep::compute {

std::unique_ptr<const ReasoningFormat> CreateThinkTagFormat(const Vocabulary& vocabulary);

// Whether a chat template is that of a model which may open <think> by itself. Many models have the
// token in their vocabulary and were never trained to write it.
bool CanThink(std::string_view chat_template);

}  // namespace lockstep::compute
