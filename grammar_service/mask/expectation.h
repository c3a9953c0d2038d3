// Says what must stand at a place, and in words what can.

#pragma once

#include <string>
#include <vector>

#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

// Whether any byte can stand next.
bool HasNextByte(Recognizer& recognizer, const Continuations& continuations);

// The bytes with which every sentence goes on, up to a limit.
std::string FindForcedBytes(Recognizer& recognizer, ParserConfigs configs, std::string tail,
                            size_t max_size_bytes);

// Phrases such as "`true`", "`0` to `9`" and "whitespace". A byte is followed by what it forces.
std::vector<std::string> DescribeNextText(Recognizer& recognizer, const ParserConfigs& configs,
                                          const std::string& tail);

}  // namespace lockstep::grammar
