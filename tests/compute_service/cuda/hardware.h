#pragma once

#include "tests/emulator/emulator.h"

namespace lockstep::compute {

// Changes the emulated GPU for as long as it lives.
class ScopedHardware {
 public:
  explicit ScopedHardware(emulator::Hardware hardware) { emulator::SetHardware(hardware); }
  // One that can compute this precision.
  explicit ScopedHardware(std::string_view precision)
      : ScopedHardware(precision == "bf16-ampere" ? emulator::Hardware{86, 80, 80}
                                                  : emulator::Hardware()) {}
  ScopedHardware(const ScopedHardware&) = delete;
  ScopedHardware& operator=(const ScopedHardware&) = delete;
  ~ScopedHardware() { emulator::SetHardware({}); }
};

}  // namespace lockstep::compute
