// Writes what OpenAI's chat completions and completions replies have in common: the envelope, the
// usage, the order of streamed chunks, and the end of a choice.

#pragma once

#include <ctime>
#include <map>
#include <string>

#include "compute_service/server/http/apis/custom_tools.h"
#include "compute_service/server/http/apis/openai_request.h"
#include "compute_service/server/http/endpoint.h"

namespace lockstep::compute::http {

class OpenAiTranslation : public Translation {
 public:
  const std::vector<v1::Generation>& generations() const final { return request_.generations; }
  bool is_streamed() const final { return request_.is_streamed; }

  std::string WriteWhole(const Samples& samples) final;
  std::string WriteEvents(const Samples& parts) final;
  std::string WriteLastEvents() final;
  std::string WriteErrorEvents(const HttpError& error) final;

 protected:
  struct Names {
    std::string_view id_prefix;
    std::string_view object;
    std::string_view streamed_object;
  };
  // What has been written of one choice, which is one sample of one prompt.
  struct ChoiceState {
    const int index;
    const v1::Generation& generation;
    bool has_begun = false;
    bool has_calls = false;
    std::optional<CustomInput> custom_input;  // Set while the latest call is a custom tool's.
    int64_t character_count = 0;  // The length of the tokens whose logprobs have been written.
  };

  OpenAiTranslation(OpenAiRequest request, const RequestContext& context, Names names);

  // Both methods get the next part of a choice. Only a choice's last part has a summary.
  virtual void AddContent(const v1::Sample& part, ChoiceState& state,
                          json::object& choice) const = 0;
  virtual json::value WriteLogprobs(const v1::Sample& part, ChoiceState& state) const = 0;
  // Whether WriteLogprobs includes those of the prompt.
  virtual bool EchoesPromptLogprobs(const ChoiceState& /*state*/) const { return false; }

  const std::string& request_id() const { return request_id_; }
  const Vocabulary& vocabulary() const { return *model_.engine().vocabulary(); }
  // Empty for an id that the vocabulary does not have.
  std::string_view BytesOf(TokenId token) const;

 private:
  json::object WriteChoice(int index, const v1::Sample& part);
  json::value Usage() const;
  std::string Envelope(json::array choices, json::value usage) const;

  const OpenAiRequest request_;
  const ServedModel& model_;
  const std::string request_id_;
  const Names names_;
  const int sample_count_;
  const int64_t created_ = std::time(nullptr);
  std::map<int, ChoiceState> choices_;
  int64_t cached_count_ = 0;
  int64_t generated_count_ = 0;
  int64_t reasoning_count_ = 0;
};

// Adds what every API says of a finished output beyond its own fields: the digest, the seed and, if
// there are any, the receipt and the other results that Lockstep alone has.
void AddOwnResults(const v1::Summary& summary, json::object& reply);

// The output's tokens from index `first` on, but for the end token, with their logprobs.
json::array WriteTokenLogprobs(const v1::Output& output, int first, const Vocabulary& vocabulary);

// JSON has no infinity. This is what OpenAI sends for it.
inline double FiniteLogprob(float logprob) { return std::max(-9999.0, double{logprob}); }

}  // namespace lockstep::compute::http
