// Takes tensor-core steps for test_tensor_core_records.py. A line of input has the number of pairs,
// the FP32 bits of both operands' elements, and those of the sum. A line of output has the
// result's.

#include <fmt/core.h>

#include <iostream>
#include <vector>

#include "compute_service/numerics/tensor_cores.h"

int main() {
  using lockstep::compute::Precision;
  for (size_t count = 0; std::cin >> count;) {
    std::vector<float> numbers(2 * count + 1);
    for (float& number : numbers) {
      uint32_t bits = 0;
      std::cin >> bits;
      number = std::bit_cast<float>(bits);
    }
    const Precision mode = count == 16 ? Precision::kBf16Hopper : Precision::kBf16Ampere;
    const float sum = TensorCoreStep(FamilyOf(mode), std::span(numbers).first(count),
                                     std::span(numbers).subspan(count, count), numbers.back());
    fmt::print("{:08x}\n", std::bit_cast<uint32_t>(sum));
  }
}
