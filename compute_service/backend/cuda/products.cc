#include "compute_service/backend/cuda/products.h"

#include <bit>

#include "absl/strings/ascii.h"

namespace lockstep::compute::cuda {
namespace {

using KernelLists = std::array<std::span<const ProductKernel>, 3>;

KernelLists ListsFor(const PackedMatrix& matrix, Precision precision) {
  if (matrix.layout != Layout::kFragments) return {Fp32RowKernels(matrix), Fp32TileKernels(matrix)};
  return {FragmentRowKernels(precision, matrix), FragmentTileKernels(precision, matrix),
          WarpgroupTileKernels(precision, matrix)};
}

std::string_view DefaultFp32Kernel(const Queue& queue, const Product& product) {
  const int row_count = product.RowsPerExpert();
  const int tile_count =
      CeilDivide(product.output.row_count, 32) * CeilDivide(product.matrix.output_count, 128);
  if (row_count >= 16 && tile_count >= queue.multiprocessor_count) return "tiles-32x128";
  if (row_count == 1) return "rows-1";
  if (row_count == 2) return "rows-2";
  return row_count <= 4 ? "rows-4" : "rows-8";
}

std::string_view DefaultFragmentKernel(const Product& product) {
  const int row_count = product.RowsPerExpert();
  if (row_count <= 2) return "narrowing-twice";
  if (row_count <= 8) return "rows-8-twice";
  if (row_count <= 16) return "rows-16";
  if (row_count <= 32) return "rows-32";
  // Taller tiles reuse each dequantized weight for more rows.
  const bool widens =
      SumsAsTensorCores(product.precision) && FormatOf(product.matrix.type).is_quantized();
  return widens && row_count >= 64 ? "tiles-80x128" : "tiles-64x128";
}

}  // namespace

std::string ClassOf(const PackedMatrix& matrix, Precision precision, int row_count) {
  const char* arithmetic = precision == Precision::kInt8 ? "int8" : "bf16";
  return fmt::format("{}/{}/{}{}x{}", matrix.layout == Layout::kFragments ? arithmetic : "fp32",
                     absl::AsciiStrToLower(FormatOf(matrix.type).name),
                     matrix.expert_count > 1 ? "experts/" : "",
                     std::bit_ceil<uint32_t>(CeilDivide(row_count, matrix.expert_count)),
                     std::bit_ceil<uint32_t>(matrix.output_count));
}

bool IsProductClass(std::string_view name) {
  return name.starts_with("fp32/") || name.starts_with("int8/") || name.starts_with("bf16/");
}

std::vector<std::string> KernelNames(const PackedMatrix& matrix, Precision precision) {
  std::vector<std::string> names;
  for (const auto list : ListsFor(matrix, precision)) {
    for (const ProductKernel& kernel : list) names.emplace_back(kernel.name);
  }
  return names;
}

bool IsKernelName(std::string_view name) {
  for (const Precision precision : {Precision::kFp32, Precision::kBf16Hopper}) {
    for (const NumberType type : {NumberType::kBf16, NumberType::kMxfp4}) {
      if (std::ranges::count(KernelNames({{.type = type}, precision}, precision), name) > 0)
        return true;
    }
  }
  return false;
}

const ProductKernel* FindKernel(const Queue& queue, const PackedMatrix& matrix, Precision precision,
                                std::string_view name) {
  for (const auto list : ListsFor(matrix, precision)) {
    for (const ProductKernel& kernel : list) {
      const bool fits = std::cmp_less_equal(kernel.shared_bytes, queue.max_shared_bytes) &&
                        (queue.has_wgmma || !kernel.needs_wgmma);
      if (name == kernel.name && fits) return &kernel;
    }
  }
  return nullptr;
}

void Multiply(Queue& queue, const Tuning& tuning, const Product& product) {
  const auto tuned = [&](std::string_view key) -> std::string_view {
    const auto found = tuning.kernels.find(key);
    return found == tuning.kernels.end() ? std::string_view() : found->second;
  };
  const bool is_fp32 = product.matrix.layout != Layout::kFragments;
  const std::string_view usual =
      is_fp32 ? DefaultFp32Kernel(queue, product) : DefaultFragmentKernel(product);
  // Every format has the last of these, and every GPU can run it.
  for (const std::string_view name :
       {tuned("kernel"),
        tuning.kernels.empty()
            ? ""
            : tuned(ClassOf(product.matrix, product.precision, product.output.row_count)),
        usual, std::string_view(usual.starts_with("tiles") ? "tiles-32x128" : ""),
        std::string_view(is_fp32 ? "rows-4" : "rows-32")}) {
    if (const ProductKernel* kernel = FindKernel(queue, product.matrix, product.precision, name)) {
      return kernel->launch(queue, product);
    }
  }
}

}  // namespace lockstep::compute::cuda
