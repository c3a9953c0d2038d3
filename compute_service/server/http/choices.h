// Writes outputs as the choices of OpenAI's replies.

#pragma once

#include "common/tokens/vocabulary.h"
#include "compute_service/server/http/order.h"

namespace lockstep::compute::http {

// One sample of one prompt, whole or a piece at a time. Not thread-safe.
class ChoiceWriter {
 public:
  // The references must outlive it.
  ChoiceWriter(const Order& order, const v1::Generation& generation, const Vocabulary& vocabulary,
               int index, std::string reply_id)
      : order_(order),
        generation_(generation),
        vocabulary_(vocabulary),
        index_(index),
        reply_id_(std::move(reply_id)) {}

  // `summary` is null until the last piece.
  json::object Write(const v1::Output& output, const v1::Summary* summary);

 private:
  json::object MessageOf(const v1::Output& output, const v1::Summary* summary);
  json::value ChatLogprobs(const v1::Output& output) const;
  json::value CompletionLogprobs(const v1::Output& output, const v1::Summary* summary);
  std::string Echo() const;
  std::string_view BytesOf(TokenId token) const;
  bool IsEnd(TokenId token) const { return vocabulary_.kind(token) == TokenKind::kEnd; }
  void AddSummary(const v1::Summary& summary, json::object& choice) const;

  const Order& order_;
  const v1::Generation& generation_;
  const Vocabulary& vocabulary_;
  const int index_;
  const std::string reply_id_;
  bool has_begun_ = false;
  bool has_calls_ = false;
  int64_t character_count_ = 0;  // Of the tokens that have had their logprobs.
};

}  // namespace lockstep::compute::http
