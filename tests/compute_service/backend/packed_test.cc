// Packed BF16 holds the same weights as plain BF16, and gives the same sums.

#include <numeric>

#include "tests/compute_service/backend/ops_fixture.h"

namespace lockstep::compute {
namespace {

class PackedTest : public OpsTest {
 protected:
  static bool CanPack() { return std::get<0>(GetParam()) != "scalar"; }

  // `bits` is [output, input].
  Matrix PlainMatrixOf(std::span<const uint16_t> bits, int output_count) {
    const int input_count = static_cast<int>(bits.size()) / output_count;
    const Matrix matrix =
        *device_->AllocateMatrix({nullptr, NumberType::kBf16, output_count, input_count});
    device_->UploadRows(
        {output_count, {reinterpret_cast<const char*>(bits.data()), bits.size_bytes()}}, 0, 0,
        matrix);
    return matrix;
  }

  // About one weight in 2,000 is far smaller than the others.
  std::vector<uint16_t> RandomWeights(int count) {
    std::vector<uint16_t> bits(count);
    for (uint16_t& each : bits) {
      const bool is_rare = random_.Between(0, 2000) == 0;
      each = random_.Between(0, 1) << 15 |
             (is_rare ? random_.Between(0, 0x38FF) : random_.Between(0x3900, 0x3FFF));
    }
    return bits;
  }

  std::vector<float> Product(Tensor input, const Matrix& matrix) {
    const Tensor output = RandomTensor(input.row_count, matrix.output_count);
    ops_.Linear(input, {matrix}, Write::kReplace, output);
    return ValuesOf(output);
  }
};

TEST_P(PackedTest, RestoresEveryValue) {
  // The values in order have their high bytes in the tables. Random ones between them have not.
  constexpr int kInputCount = 64;
  std::vector<uint16_t> bits(65'536);
  std::iota(bits.begin(), bits.end(), 0);
  for (int i = 0; i < 2048; ++i) bits.push_back(random_.Between(0, 0xFFFF));
  const int output_count = static_cast<int>(bits.size()) / kInputCount;
  const Matrix matrix = *device_->Compress(PlainMatrixOf(bits, output_count));
  EXPECT_EQ(matrix.is_packed, CanPack());
  std::vector<TokenId> tokens(output_count);
  std::iota(tokens.begin(), tokens.end(), 0);
  std::vector<float> rows(bits.size());
  ops_.Embed({.tokens = tokens}, matrix, {rows.data(), output_count, kInputCount, kInputCount});
  for (size_t i = 0; i < bits.size(); ++i)
    ASSERT_EQ(std::bit_cast<uint32_t>(rows[i]), uint32_t{bits[i]} << 16) << i;
}

TEST_P(PackedTest, TheKernelsRestoreEveryValue) {
  // Each output has one value among zeros, at an input that varies.
  constexpr int kInputCount = 64;
  std::vector<uint16_t> bits(65'536 * kInputCount);
  for (int value = 0; value < 65'536; ++value) bits[value * kInputCount + value % 63] = value;
  const Matrix matrix = *device_->Compress(PlainMatrixOf(bits, 65'536));
  EXPECT_EQ(matrix.is_packed, CanPack());
  for (const int row_count : {1, 13}) {
    const Tensor ones = RandomTensor(row_count, kInputCount);
    for (int row = 0; row < row_count; ++row) std::ranges::fill(RowOf(ones, row), 1.f);
    std::vector<float> expected(65'536);
    for (uint32_t value = 0; value < 65'536; ++value)
      expected[value] = 0 + std::bit_cast<float>(value << 16);
    EXPECT_TRUE(SameBits(Product(ones, matrix), expected));
  }
}

TEST_P(PackedTest, GivesThePlainSums) {
  std::vector<std::array<int, 3>> shapes = {{1, 417, 256}, {200, 70, 516}, {6, 40, 8708}};
  for (int row_count = 1; row_count <= 26; ++row_count)
    shapes.push_back({row_count, random_.Between(33, 300), 4 * random_.Between(16, 150)});
  for (const auto& [row_count, output_count, input_count] : shapes) {
    SCOPED_TRACE(fmt::format("{} x {} x {}", row_count, output_count, input_count));
    const Tensor input = RandomTensor(row_count, input_count);
    const std::vector<uint16_t> bits = RandomWeights(output_count * input_count);
    const std::vector<float> expected = Product(input, PlainMatrixOf(bits, output_count));
    const Matrix packed = *device_->Compress(PlainMatrixOf(bits, output_count));
    EXPECT_EQ(packed.is_packed, CanPack());
    EXPECT_TRUE(SameBits(Product(input, packed), expected));
  }
}

TEST_P(PackedTest, AMatrixThatDoesNotPackWellStaysPlain) {
  std::vector<uint16_t> bits(64 * 512);
  for (uint16_t& each : bits) each = random_.Between(0, 0x3FFF);
  const Tensor input = RandomTensor(1, 512);
  const std::vector<float> expected = Product(input, PlainMatrixOf(bits, 64));
  const Matrix kept = *device_->Compress(PlainMatrixOf(bits, 64));
  EXPECT_FALSE(kept.is_packed);
  EXPECT_TRUE(SameBits(Product(input, kept), expected));
}

TEST_P(PackedTest, TheMemoryThatItFreesIsZeroAgain) {
  constexpr size_t kCount = 6 << 20;
  ASSERT_EQ(
      device_->Compress(PlainMatrixOf(std::vector<uint16_t>(kCount, 0x3F81), 1024))->is_packed,
      CanPack());
  const float* next = *device_->Allocate<float>(kCount);
  EXPECT_EQ(std::count(next, next + kCount, 0.f), kCount);
}

INSTANTIATE_TEST_SUITE_P(Cpu, PackedTest, EachIsaAndThreadCount(), NameOfCase);

}  // namespace
}  // namespace lockstep::compute
