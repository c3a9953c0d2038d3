// Reasoning between <think> and </think>, as Qwen3 and DeepSeek-R1 write it. The prompt may end in
// the opening tag, or the model may begin with it, if the tag is a single token. The closing tag is
// recognized under any tokenization. Up to two line feeds after it belong to neither the reasoning
// nor the answer.
//
// Some families have tags of their own, which are control tokens. Text never spells those.

#pragma once

#include "compute_service/chat/reasoning_parser.h"

namespace lockstep::compute {

struct ReasoningTags {
  std::string_view open;
  std::string_view label;  // Text that follows the opening tag and is not reasoning.
  std::string_view close;
};

// Knows <think>, and each of `own_tags` that the vocabulary has. Returns null if none can be
// written.
std::unique_ptr<const ReasoningFormat> CreateThinkTagFormat(
    const Vocabulary& vocabulary, std::span<const ReasoningTags> own_tags);

}  // namespace lockstep::compute
