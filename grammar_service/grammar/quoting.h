// Shows text in reports and errors.

#pragma once

#include <string>
#include <string_view>

namespace lockstep::grammar {

// Puts the bytes in backticks, and escapes control characters and invalid UTF-8.
std::string QuoteBytes(std::string_view bytes);

}  // namespace lockstep::grammar
