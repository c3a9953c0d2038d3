#include "compute_service/backend/self_test/random_blocks.h"

#include <algorithm>
#include <cstring>

namespace lockstep::compute {

std::string RandomBlocks(NumberType type, BlockForm form, size_t weight_count, float bound,
                         std::mt19937_64& random) {
  const WeightFormat format = FormatOf(type, form);
  const GroupCoding& coding = format.coding;
  std::string blocks(weight_count / format.block_size * format.block_size_bytes, '\0');
  for (size_t i = 0; i < blocks.size(); i += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&blocks[i], &word, std::min(sizeof word, blocks.size() - i));
  }
  if (coding.has_fp8_codes || coding.has_fp8_steps) {
    for (char& byte : blocks) byte = (byte & 0x7F) == 0x7F ? '\0' : byte;
  }
  const int largest = (coding.MaxUnsignedCode() + 1) << coding.step_bit_count;
  for (size_t at = coding.scale_position_bytes; at < blocks.size(); at += format.block_size_bytes) {
    const uint64_t word = random();
    const float scale = bound / static_cast<float>(largest) *
                        static_cast<float>(word % 4096 + 4096) *
                        (word & 4096 ? 0x1p-13f : -0x1p-13f);
    const auto zero_point =
        static_cast<int>((word >> 32) % (1 << coding.code_bit_count)) - coding.zero_point;
    const std::array numbers = {
        coding.divides_steps ? 1 / scale : scale,
        coding.shift == Shift::kZeroPoint ? static_cast<float>(zero_point) : -3 * scale};
    std::ranges::copy(NarrowedTo(coding.scale_type, std::span(numbers).first(coding.kind_count())),
                      &blocks[at]);
  }
  return blocks;
}

}  // namespace lockstep::compute
