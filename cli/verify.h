// `lockstep verify`: replays receipts, each in one prefill, and says whether the model really gives
// their outputs.

#pragma once

#include <string>

#include "cli/host.h"
#include "cli/receipt_file.h"

namespace lockstep {

// The flags write into this object, so it must not move.
class VerifyCommand {
 public:
  explicit VerifyCommand(Command& command);
  VerifyCommand(const VerifyCommand&) = delete;

  // Returns the exit status.
  int Run() const;

 private:
  // The options from the flags, with the receipt's arithmetic settings wherever no flag was given.
  HostOptions OptionsFor(const Receipt& receipt) const;
  absl::Status Verify() const;

  const Command& command_;
  HostOptions host_;
  std::string file_;
};

}  // namespace lockstep
