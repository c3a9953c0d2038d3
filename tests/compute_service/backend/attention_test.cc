#include "tests/compute_service/backend/ops_fixture.h"

namespace lockstep::compute {
namespace {

class AttentionTest : public OpsTest {
 protected:
  // Each sequence is {tokens already cached, new tokens}. Unwritten slots hold poison.
  void CheckAttention(AttentionKernel kernel, KvType type, const AttentionSpec& spec,
                      const std::vector<std::pair<int, int>>& sequences,
                      Precision precision = Precision::kFp32) {
    SCOPED_TRACE(fmt::format("{} heads on {} of size {}, window {}, kernel {}, type {}",
                             spec.query_head_count, spec.kv_head_count, spec.head_size,
                             spec.window_token_count, static_cast<int>(kernel),
                             static_cast<int>(type)));
    const int kv_size = spec.kv_head_count * spec.head_size;
    constexpr int kPageCount = 61;
    const std::unique_ptr<Device> device = CreateDevice({precision, kernel});
    KvPages pages = {
        .page_stride_bytes = spec.kv_head_count * KvHeadSizeBytes(type, spec.head_size),
        .type = type};
    pages.data = *device->Allocate<std::byte>(kPageCount * pages.page_stride_bytes);
    std::fill_n(pages.data, kPageCount * pages.page_stride_bytes,
                std::byte(SumsAsTensorCores(precision) ? 0 : 0xFF));
    const float* sinks =
        random_.Between(0, 1) == 0 ? nullptr : RandomTensor(1, spec.query_head_count, 9).data;

    std::vector<std::vector<int>> tables(sequences.size());
    std::vector<compute::Run> runs;
    std::vector<std::pair<Tensor, Tensor>> stored;
    int page = 0;
    int row_count = 0;
    for (const auto& [old_count, new_count] : sequences) {
      const int count = old_count + new_count;
      std::vector<int>& table = tables[runs.size()];
      while (std::ssize(table) * kPageTokenCount < count)
        table.push_back(page = (page + 17) % kPageCount);
      const auto& [keys, values] =
          stored.emplace_back(RandomTensor(count, kv_size), RandomTensor(count, kv_size));
      std::fill_n(values.row(0), kv_size, 0.f);  // In int8, this has no scale.
      const std::array<compute::Run, 2> parts = {
          compute::Run{0, old_count, 0, {table}},
          compute::Run{old_count, new_count, old_count, {table}}};
      if (SumsAsTensorCores(precision)) {
        values.row(count - 1)[0] = kPoison;
        values.row(count / 2)[1] = -1e30f;
        keys.row(count / 2)[0] = 1e-20f;
      }
      const auto copy_of = [&](Tensor tensor) {
        const Tensor copy = RandomTensor(count, kv_size);
        for (int row = 0; row < count; ++row) device_->Upload(RowOf(tensor, row), copy.row(row));
        return copy;
      };
      StoreKv(device->ops(), parts, spec, copy_of(keys), copy_of(values), pages);
      // Pages behind the window are gone, and the first page is never lent.
      std::fill_n(table.begin(), spec.FirstVisiblePosition(old_count) / kPageTokenCount, 0);
      runs.push_back({row_count, new_count, old_count, {table}});
      row_count += new_count;
    }
    const Tensor queries = RandomTensor(row_count, spec.query_head_count * spec.head_size);
    const Tensor output = RandomTensor(row_count, queries.column_count);
    device->ops().Attend({.runs = runs}, spec, sinks, queries, pages, output);

    std::vector<float> expected(spec.head_size);
    for (size_t i = 0; i < runs.size(); ++i) {
      for (int head = 0; head < spec.query_head_count; ++head) {
        const int kv_column = head / (spec.query_head_count / spec.kv_head_count) * spec.head_size;
        const auto as_stored = [&](Tensor tensor) {
          std::vector<float> all = ValuesOf(tensor.Columns(kv_column, spec.head_size));
          for (size_t at = 0; at < all.size() && !SumsAsTensorCores(precision);
               at += spec.head_size) {
            RoundToKvType(type, std::span(all).subspan(at, spec.head_size));
          }
          return all;
        };
        const std::vector<float> keys = as_stored(stored[i].first);
        const std::vector<float> values = as_stored(stored[i].second);
        const auto sink = sinks == nullptr ? std::nullopt : std::optional(sinks[head]);
        for (int token = 0; token < runs[i].row_count; ++token) {
          const auto head_of = [&](Tensor tensor) {
            return RowOf(tensor.Columns(head * spec.head_size, spec.head_size),
                         runs[i].first_row + token);
          };
          Attend(precision, spec, runs[i].first_position + token, sink, head_of(queries), keys,
                 values, expected);
          ASSERT_TRUE(SameBits(head_of(output), expected))
              << "run " << i << ", token " << token << ", head " << head;
        }
      }
    }
  }
};

TEST_P(AttentionTest, AttentionEqualsItsDefinition) {
  const std::vector<std::pair<int, int>> sequences = {{0, 1},   {0, 70},   {127, 1},
                                                      {128, 1}, {120, 20}, {300, 3}};
  using enum AttentionKernel;
  for (const auto& [kernel, type] : {std::pair(kFused, KvType::kFp32),
                                     {kFused, KvType::kBf16},
                                     {kFused, KvType::kInt8},
                                     {kPlain, KvType::kFp32}}) {
    for (const int window : {0, 1, 5, 128, 131}) {
      CheckAttention(kernel, type, {6, 2, 18, 0.25f, window}, sequences);
      CheckAttention(kernel, type, {2, 2, 64, 9.f, window}, sequences);
    }
    CheckAttention(kernel, type, {50, 1, 2, 1.f, 0}, {{140, 3}});
    // So few heads of such long sequences are sliced among the threads.
    for (const int window : {0, 500}) {
      CheckAttention(kernel, type, {6, 2, 18, 0.25f, window}, {{890, 9}, {5, 1}});
      CheckAttention(kernel, type, {20, 1, 64, 2.f, window}, {{638, 4}});
    }
    const int widest = kernel == kFused ? kMaxFusedHeadSize : kMaxHeadSize;
    CheckAttention(kernel, type, {1, 1, widest, 0.05f, 0}, {{120, 15}});
  }
}

TEST_P(AttentionTest, TensorCoreAttentionEqualsItsDefinition) {
  const std::vector<std::pair<int, int>> sequences = {
      {0, 1}, {0, 40}, {127, 1}, {120, 20}, {300, 3}};
  for (const Precision precision : {Precision::kBf16Hopper, Precision::kBf16Ampere}) {
    const auto check = [&](const AttentionSpec& spec, const auto& own_sequences) {
      CheckAttention(AttentionKernel::kFused, KvType::kBf16, spec, own_sequences, precision);
    };
    for (const int window : {0, 1, 5, 131}) {
      check({6, 2, 18, 0.25f, window}, sequences);
      check({2, 2, 64, 9.f, window}, sequences);
    }
    check({50, 1, 2, 1.f, 0}, sequences);
    check({1, 1, kMaxFusedHeadSize, 0.05f, 0}, std::vector{std::pair(120, 15)});
  }
}

TEST_P(AttentionTest, AttentionIgnoresInfiniteValuesThatAreMasked) {
  const AttentionSpec spec = {1, 1, 16, 1.f, 2};
  const KvPages pages = {*device_->Allocate<std::byte>(KvHeadSizeBytes(KvType::kFp32, 16))};
  const std::array<int, 1> table = {0};
  const compute::Run run = {0, 6, 0, {table}};
  const Tensor values = RandomTensor(6, 16);
  const Tensor output = RandomTensor(6, 16);
  values.row(2)[0] = kInfinity;
  StoreKv(ops_, {&run, 1}, spec, RandomTensor(6, 16), values, pages);
  ops_.Attend({.runs = {&run, 1}}, spec, nullptr, RandomTensor(6, 16), pages, output);
  for (int row = 0; row < 6; ++row)
    EXPECT_EQ(std::isfinite(output.row(row)[0]), row < 2 || row > 3) << row;
}

INSTANTIATE_TEST_SUITE_P(Cpu, AttentionTest, EachIsaAndThreadCount(), NameOfCase);

}  // namespace
}  // namespace lockstep::compute
