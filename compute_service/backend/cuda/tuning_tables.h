// The best settings that the tuner in gpu-check found, for each GPU that it has run on. See
// docs/gpu.md.

#pragma once

#include <array>
#include <string_view>

namespace lockstep::compute::cuda {

struct TuningTable {
  std::string_view gpu;  // Its whole name, as gpu-check's first job prints it.
  std::string_view settings;
};

// Tuned for the shapes of gpt-oss-20b, and for those of Llama 3 8B in the classes that remain.
inline constexpr std::string_view kH100Settings = R"(
bf16/bf16/1x32=narrowing
bf16/bf16/2x32=narrowing
bf16/bf16/4x32=narrowing
bf16/bf16/8x32=rows-16
bf16/bf16/16x32=rows-16
bf16/bf16/32x32=rows-16
bf16/bf16/64x32=rows-16
bf16/bf16/128x32=rows-16
bf16/bf16/256x32=rows-16
bf16/bf16/512x32=narrowing
bf16/bf16/1024x32=narrowing
bf16/bf16/2048x32=narrowing-twice
bf16/bf16/1x4096=rows-32
bf16/bf16/2x4096=narrowing
bf16/bf16/4x4096=rows-32
bf16/bf16/8x4096=rows-16
bf16/bf16/16x4096=rows-16
bf16/bf16/32x4096=rows-32
bf16/bf16/64x4096=rows-32
bf16/bf16/128x4096=tiles-64x64
bf16/bf16/256x4096=tiles-128x128-wgmma
bf16/bf16/512x4096=tiles-128x128-wgmma
bf16/bf16/1024x4096=tiles-128x128-wgmma
bf16/bf16/2048x4096=tiles-192x128-wgmma
bf16/bf16/1x8192=narrowing
bf16/bf16/2x8192=narrowing
bf16/bf16/4x8192=narrowing
bf16/bf16/8x8192=rows-16
bf16/bf16/16x8192=rows-16
bf16/bf16/32x8192=rows-32
bf16/bf16/64x8192=tiles-192x128-wgmma
bf16/bf16/128x8192=tiles-192x128-wgmma
bf16/bf16/256x8192=tiles-128x128-wgmma
bf16/bf16/512x8192=tiles-192x128-wgmma
bf16/bf16/1024x8192=tiles-192x128-wgmma
bf16/bf16/2048x8192=tiles-192x128-wgmma
bf16/bf16/1x32768=narrowing
bf16/bf16/2x32768=rows-16
bf16/bf16/4x32768=rows-16
bf16/bf16/8x32768=rows-16
bf16/bf16/16x32768=rows-16
bf16/bf16/32x32768=tiles-64x128-wgmma
bf16/bf16/64x32768=tiles-64x128-wgmma
bf16/bf16/128x32768=tiles-192x128-wgmma
bf16/bf16/256x32768=tiles-128x128-wgmma
bf16/bf16/512x32768=tiles-192x128-wgmma
bf16/bf16/1024x32768=tiles-192x128-wgmma
bf16/bf16/2048x32768=tiles-192x128-wgmma
bf16/bf16/1x131072=rows-16
bf16/bf16/2x131072=rows-16
bf16/bf16/4x131072=rows-16
bf16/bf16/8x131072=rows-16
bf16/bf16/16x131072=rows-16
bf16/bf16/32x131072=tiles-32x128
bf16/bf16/64x131072=tiles-64x128
bf16/bf16/128x131072=tiles-192x128-wgmma
bf16/bf16/256x131072=tiles-128x128-wgmma
bf16/bf16/1x262144=narrowing
bf16/bf16/2x262144=narrowing
bf16/bf16/4x262144=rows-16
bf16/bf16/8x262144=rows-16
bf16/bf16/16x262144=tiles-16x128
bf16/bf16/32x262144=tiles-32x128
bf16/bf16/64x262144=tiles-64x128-wgmma
bf16/bf16/128x262144=tiles-128x128-wgmma
bf16/bf16/256x262144=tiles-128x128-wgmma
bf16/mxfp4/experts/1x4096=rows-8-twice
bf16/mxfp4/experts/2x4096=tiles-16x128
bf16/mxfp4/experts/4x4096=tiles-16x128
bf16/mxfp4/experts/8x4096=tiles-16x128
bf16/mxfp4/experts/16x4096=tiles-32x128
bf16/mxfp4/experts/32x4096=tiles-64x128
bf16/mxfp4/experts/64x4096=tiles-80x128
bf16/mxfp4/experts/128x4096=tiles-192x128-wgmma
bf16/mxfp4/experts/256x4096=tiles-192x128-wgmma
bf16/mxfp4/experts/1x8192=rows-8-twice
bf16/mxfp4/experts/2x8192=tiles-16x128
bf16/mxfp4/experts/4x8192=tiles-16x128
bf16/mxfp4/experts/8x8192=tiles-16x128
bf16/mxfp4/experts/16x8192=tiles-32x128
bf16/mxfp4/experts/32x8192=tiles-64x128-wgmma
bf16/mxfp4/experts/64x8192=tiles-80x128
bf16/mxfp4/experts/128x8192=tiles-192x128-wgmma
bf16/mxfp4/experts/256x8192=tiles-192x128-wgmma
fp32/bf16/1x32=rows-1
fp32/bf16/2x32=rows-1-twice
fp32/bf16/4x32=rows-1-twice
fp32/bf16/8x32=rows-1
fp32/bf16/16x32=rows-1
fp32/bf16/32x32=rows-1
fp32/bf16/64x32=rows-2
fp32/bf16/128x32=rows-2
fp32/bf16/256x32=rows-2
fp32/bf16/512x32=rows-4
fp32/bf16/1024x32=rows-4
fp32/bf16/2048x32=rows-4
fp32/bf16/1x4096=rows-1
fp32/bf16/2x4096=rows-1-twice
fp32/bf16/4x4096=rows-2
fp32/bf16/8x4096=rows-8
fp32/bf16/16x4096=rows-4
fp32/bf16/32x4096=rows-8
fp32/bf16/64x4096=rows-8
fp32/bf16/128x4096=rows-8
fp32/bf16/256x4096=rows-8
fp32/bf16/512x4096=tiles-32x128
fp32/bf16/1024x4096=tiles-32x128
fp32/bf16/2048x4096=tiles-32x128
fp32/bf16/1x8192=rows-1-twice
fp32/bf16/2x8192=rows-2
fp32/bf16/4x8192=rows-4
fp32/bf16/8x8192=rows-4
fp32/bf16/16x8192=rows-8
fp32/bf16/32x8192=rows-8
fp32/bf16/64x8192=rows-8
fp32/bf16/128x8192=rows-8
fp32/bf16/256x8192=tiles-32x128
fp32/bf16/512x8192=tiles-32x128
fp32/bf16/1024x8192=tiles-32x128
fp32/bf16/2048x8192=tiles-32x128
fp32/bf16/1x262144=rows-1-twice
fp32/bf16/2x262144=rows-2
fp32/bf16/4x262144=rows-4
fp32/bf16/8x262144=rows-8
fp32/bf16/16x262144=tiles-32x128
fp32/bf16/32x262144=tiles-32x128
fp32/bf16/64x262144=tiles-32x128
fp32/bf16/128x262144=tiles-32x128
fp32/bf16/256x262144=tiles-32x128
int8/mxfp4/experts/1x4096=rows-8-twice
int8/mxfp4/experts/2x4096=tiles-16x128
int8/mxfp4/experts/4x4096=tiles-16x128
int8/mxfp4/experts/8x4096=tiles-16x128
int8/mxfp4/experts/16x4096=tiles-32x128
int8/mxfp4/experts/32x4096=tiles-32x128
int8/mxfp4/experts/64x4096=tiles-32x128
int8/mxfp4/experts/128x4096=tiles-64x128
int8/mxfp4/experts/256x4096=tiles-64x128
int8/mxfp4/experts/1x8192=rows-8-twice
int8/mxfp4/experts/2x8192=tiles-16x128
int8/mxfp4/experts/4x8192=tiles-16x128
int8/mxfp4/experts/8x8192=tiles-16x128
int8/mxfp4/experts/16x8192=tiles-32x128
int8/mxfp4/experts/32x8192=tiles-32x128
int8/mxfp4/experts/64x8192=tiles-32x128
int8/mxfp4/experts/128x8192=tiles-64x128
int8/mxfp4/experts/256x8192=tiles-64x128)";

inline constexpr std::array kTuningTables = {TuningTable{"NVIDIA H100 80GB HBM3", kH100Settings}};

}  // namespace lockstep::compute::cuda
