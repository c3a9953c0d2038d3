// Chooses among the kernels that can compute a product.
//
// Products of one class get the same kernel. A class is named for the arithmetic, the type of the
// weights, and the rows and outputs rounded up to powers of two. In "bf16/mxfp4/experts/8x4096",
// each expert has about 8 rows.

#pragma once

#include <string>
#include <vector>

#include "compute_service/backend/cuda/kernels.h"
#include "compute_service/backend/cuda/tuning.h"

namespace lockstep::compute::cuda {

std::string ClassOf(const PackedMatrix& matrix, Precision precision, int row_count);
bool IsProductClass(std::string_view name);

std::vector<std::string> KernelNames(const PackedMatrix& matrix, Precision precision);
bool IsKernelName(std::string_view name);
// Null if the matrix has no such kernel, or this GPU cannot run it.
const ProductKernel* FindKernel(const Queue& queue, const PackedMatrix& matrix, Precision precision,
                                std::string_view name);

// Launches the kernel that `tuning` names if this GPU can run it, and otherwise a default kernel
// that suits the number of rows.
void Multiply(Queue& queue, const Tuning& tuning, const Product& product);

}  // namespace lockstep::compute::cuda
