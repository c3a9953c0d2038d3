// `lockstep generate`: a client of the compute service, be that in this process or elsewhere.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/batch.h"
#include "cli/constraint_flags.h"
#include "cli/host.h"
#include "cli/setting_flags.h"
#include "common/base/json.h"
#include "common/rpc/channel.h"

namespace lockstep {

// The flags write into this object, so it must not move.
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
  bool prints_json_ = false;
  SettingFlags settings_;
};

}  // namespace lockstep
