// Finds the bytes that must come next, and describes in words what may come next.

#pragma once

#include <string>
#include <vector>

#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

// Whether any byte is allowed next.
bool HasNextByte(Recognizer& recognizer, const Continuations& continuations);

// Returns the bytes with which every complete output continues, up to `max_size_bytes`.
std::string FindForcedBytes(Recognizer& recognizer, ParserConfigs configs, std::string tail,
                            size_t max_size_bytes);

// Returns phrases such as "`true`", "`0` to `9`" and "whitespace". A single byte is shown with the
// bytes that it forces.
std::vector<std::string> DescribeNextText(Recognizer& recognizer, const ParserConfigs& configs,
                                          const std::string& tail);

}  // namespace lockstep::grammar
