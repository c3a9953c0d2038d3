// `lockstep generate`: a client of the compute service, be that in this process or elsewhere.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/batch.h"
#include "cli/constraint_flags.h"
#include "cli/host.h"
#include "common/base/json.h"
#include "common/rpc/channel.h"

namespace lockstep {

// Its flags write into it, so it stays in place.
class GenerateCommand {
 public:
  explicit GenerateCommand(Command& command);
  GenerateCommand(const GenerateCommand&) = delete;

  // Returns the exit status.
  int Run() const;

 private:
  bool IsHosting() const { return server_.empty(); }
  bool IsBatch() const { return !batch_file_.empty(); }
  bool ReadsPrompt() const { return !IsBatch() && prompt_.value_or("-") == "-"; }
  absl::Status CheckUsage() const;
  absl::StatusOr<std::string> ReadPrompt() const;
  // The flags as a request without its prompt.
  absl::StatusOr<json::object> ReadDefaults() const;
  absl::StatusOr<int> Generate() const;

  const Command& command_;
  HostOptions host_;
  std::string server_;
  ChannelOptions channel_;
  ConstraintFlags constraint_;

  std::optional<std::string> prompt_;
  std::string batch_file_;
  BatchOptions batch_;
  std::optional<std::string> system_;
  std::optional<std::string> date_;
  bool is_raw_ = false;
  bool hides_schema_ = false;
  bool forces_end_ = false;
  bool forces_no_end_ = false;
  bool prints_json_ = false;
  bool scores_choices_ = false;

  std::optional<int> max_token_count_;
  std::optional<int> max_reasoning_token_count_;
  std::optional<double> temperature_;
  std::optional<int> top_k_;
  std::optional<double> top_p_;
  std::optional<double> min_p_;
  std::optional<uint64_t> seed_;
  std::optional<int> top_logprob_count_;
  std::vector<std::string> stop_strings_;
  std::optional<int> min_token_count_;
  std::optional<double> presence_penalty_;
  std::optional<double> frequency_penalty_;
  std::optional<double> repetition_penalty_;
  std::optional<int> sample_count_;
  std::optional<int> prompt_logprob_count_;
};

}  // namespace lockstep
