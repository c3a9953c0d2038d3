// OpenAI's custom tools, whose input is a text. The typed reply has it as the one string in a
// call's arguments, and OpenAI's APIs have it bare.

#pragma once

#include <set>
#include <string>
#include <string_view>

#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute::http {

std::set<std::string> CustomToolNames(const v1::Generation& generation);

// Decodes the input while the arguments stream.
class CustomInput {
 public:
  // Takes the next part of the arguments, in whole characters, and returns what it adds to the
  // input.
  std::string Take(std::string_view arguments);

 private:
  int quote_count_ = 0;  // The input lies after the third quote.
  std::string escape_;   // An unfinished escape.
};

}  // namespace lockstep::compute::http
