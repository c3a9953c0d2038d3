# The kernels and the code that launches them. The tests' emulator compiles the same files as C++.
file(GLOB kernels CONFIGURE_DEPENDS *.cu)
file(GLOB launchers CONFIGURE_DEPENDS *.cc)
list(FILTER launchers EXCLUDE REGEX "/(absent|cublas)\\.cc$")
set(LOCKSTEP_CUDA_SOURCES ${kernels} ${launchers} CACHE INTERNAL "")

add_library(lockstep_cuda_absent STATIC absent.cc)
target_link_libraries(lockstep_cuda_absent PUBLIC lockstep_numerics)
if(NOT LOCKSTEP_HAS_CUDA)
  add_library(lockstep_cuda ALIAS lockstep_cuda_absent)
  return()
endif()

foreach(kernel IN LISTS kernels)
  lockstep_compile_kernels(${kernel} object)
  list(APPEND objects ${object})
endforeach()
add_library(lockstep_cuda STATIC ${launchers} cublas.cc ${objects})
target_link_libraries(lockstep_cuda PUBLIC lockstep_backend PRIVATE absl::strings lockstep_cuda_runtime)
