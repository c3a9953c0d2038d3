// A route of an HTTP API. It only translates: a request's body into typed requests, and their
// outputs into its own form.
//
// To add one, write apis/some_name.cc with a function `Endpoint SomeNameEndpoint()`. The build
// lists the files of that folder, so nothing else changes.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compute_service/api/served_model.h"
#include "compute_service/server/http/errors.h"

namespace lockstep::compute::http {

// One HTTP request in typed form, and the writer of its reply. Not thread-safe.
class Translation {
 public:
  // Outputs by their index. The samples of the first generation come first.
  using Samples = std::map<int, v1::Sample>;

  virtual ~Translation() = default;

  // At least one. All have the same number of samples.
  virtual const std::vector<v1::Generation>& generations() const = 0;
  virtual bool is_streamed() const = 0;

  // The body of a reply that is not streamed.
  virtual std::string WriteWhole(const Samples& samples) = 0;
  // The server-sent events for what has come since the last call. A sample's last part has its
  // summary.
  virtual std::string WriteEvents(const Samples& parts) = 0;
  // The events that end a stream which did not fail.
  virtual std::string WriteLastEvents() = 0;
  // The events that end a stream which failed.
  virtual std::string WriteErrorEvents(const HttpError& error) = 0;

  // The tokens of the prompts that have begun. It is set before each call above.
  void set_prompt_token_count(int64_t count) { prompt_token_count_ = count; }
  int64_t prompt_token_count() const { return prompt_token_count_; }

 private:
  int64_t prompt_token_count_ = 0;
};

struct RequestContext {
  const ServedModel& model;  // It outlives the translation.
  std::string request_id;
};

struct Endpoint {
  std::string_view path;
  // An error should record the field that it is about.
  absl::StatusOr<std::unique_ptr<Translation>> (*translate)(
      json::object body, const RequestContext& context) = nullptr;
  // A route that does not generate has this instead. It returns the whole reply.
  absl::StatusOr<json::object> (*answer)(json::object body,
                                         const RequestContext& context) = nullptr;
  ErrorWriter write_error = WriteOpenAiError;
};

}  // namespace lockstep::compute::http
