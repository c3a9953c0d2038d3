// `lockstep convert`: a checkpoint into MXFP4, or out of it.

#pragma once

#include <string>

#include "common/program/flags.h"
#include "compute_service/server/options.h"

namespace lockstep {

// The flags write into this object, so it must not move.
class ConvertCommand {
 public:
  explicit ConvertCommand(Command& command);
  ConvertCommand(const ConvertCommand&) = delete;

  // Returns the exit status.
  int Run() const;

 private:
  absl::Status Convert() const;

  const Command& command_;
  compute::ServiceOptions source_;
  std::string target_;
  std::string folder_;
  bool keeps_attention_ = false;
};

}  // namespace lockstep
