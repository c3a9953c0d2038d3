lockstep_library(numerics numerics lockstep_tokens)
lockstep_library(cpu backend/cpu lockstep_numerics PkgConfig::hwy)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # Highway marks its functions so, and g++ cannot inline them into implicit constructors, which
  # are not marked. No instruction of that extension is emitted.
  set_source_files_properties(backend/cpu/kernels.cc PROPERTIES COMPILE_OPTIONS -march=armv8-a+crypto)
endif()
add_subdirectory(backend/cuda)
lockstep_library(self_test backend/self_test lockstep_cpu)
# A program of the tests may ask for the emulator in place of the GPU.
target_link_libraries(lockstep_self_test INTERFACE
  $<IF:$<BOOL:$<TARGET_PROPERTY:EMULATES_CUDA>>,$<TARGET_NAME_IF_EXISTS:lockstep_cuda_emulator>,lockstep_cuda>)
lockstep_library(checkpoint checkpoint lockstep_numerics)
lockstep_library(kv kv lockstep_checkpoint)
lockstep_library(model model lockstep_kv)
add_subdirectory(chat)
lockstep_library(engine engine lockstep_chat lockstep_model lockstep_self_test spdlog::spdlog)

if(NOT LOCKSTEP_CORE_ONLY)
  add_subdirectory(server)
endif()
