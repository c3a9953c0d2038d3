// Shows text in reports and errors.

#pragma once

#include <string>
#include <string_view>

namespace lockstep::grammar {

// In backticks, with escapes for control characters and for bytes that are not UTF-8.
std::string QuoteBytes(std::string_view bytes);

}  // namespace lockstep::grammar
