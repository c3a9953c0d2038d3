// `lockstep verify`: replays receipts, each in one prefill, and says whether they are true.

#pragma once

#include <string>

#include "cli/host.h"
#include "cli/receipt_file.h"

namespace lockstep {

// Its flags write into it, so it stays in place.
class VerifyCommand {
 public:
  explicit VerifyCommand(Command& command);
  VerifyCommand(const VerifyCommand&) = delete;

  // Returns the exit status.
  int Run() const;

 private:
  // The flags, with the receipt's arithmetic where none was typed.
  HostOptions OptionsFor(const Receipt& receipt) const;
  absl::Status Verify() const;

  const Command& command_;
  HostOptions host_;
  std::string file_;
};

}  // namespace lockstep
