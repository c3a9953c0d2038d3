# A program whose property CUDA_BACK_END names this library gets it in place of the real back end.
find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS context)
lockstep_library(cuda_emulator . lockstep_backend absl::strings Boost::context)
target_sources(lockstep_cuda_emulator PRIVATE ${LOCKSTEP_CUDA_SOURCES})
set(kernels ${LOCKSTEP_CUDA_SOURCES})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
# nvcc takes them one by one, so their private names may be alike.
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(lockstep_cuda_emulator PRIVATE include)
target_compile_options(lockstep_cuda_emulator PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
