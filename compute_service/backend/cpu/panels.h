// The CPU's layout of a weight matrix. A "panel" is a group of consecutive outputs, two SIMD
// vectors wide, stored as [input, output in the panel]. So each lane accumulates one output's dot
// product in input order, and a panel is read sequentially. For example, with AVX2 a panel has 16
// outputs: first their 16 weights for input 0, then those for input 1, and so on.
//
// The last panel is padded with zeros. Each expert has its own panels. Quantized formats have other
// orders within a panel: see mxfp4_panels.h and backend/grouped_panels.h, and packed_panels.h for
// BF16.

#pragma once

#include <string_view>

#include "compute_service/backend/tensor.h"

namespace lockstep::compute {

size_t ExpertSizeBytes(const Matrix& matrix, int panel_width);

Matrix ExpertOf(Matrix matrix, int panel_width, int expert);

// `rows` is [output, input], from `first_output` on.
void WriteToPanels(std::string_view rows, int first_output, const Matrix& matrix, int panel_width);

// Reads one output's weights as FP32.
void ReadFromPanels(const Matrix& matrix, int panel_width, int output, float* row);

}  // namespace lockstep::compute
