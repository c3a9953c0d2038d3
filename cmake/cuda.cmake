# Finds the CUDA toolkit. Without one of version 13 or later, the back end is left out.
#
# nvcc runs in commands of our own, and not as CMake's CUDA language: it must not get the C++
# compiler's flags, and a test reads the PTX that it leaves.

set(LOCKSTEP_HAS_CUDA OFF)
if(NOT LOCKSTEP_CUDA OR LOCKSTEP_SANITIZE)
  return()
endif()
if(DEFINED ENV{LOCKSTEP_NVCC})
  set(LOCKSTEP_NVCC $ENV{LOCKSTEP_NVCC} CACHE FILEPATH "" FORCE)
endif()
find_program(LOCKSTEP_NVCC nvcc HINTS ENV PATH PATHS /usr/local/cuda/bin)
if(NOT LOCKSTEP_NVCC)
  return()
endif()
# Its trace names its own folder, also where it is reached through a link or a script.
execute_process(COMMAND ${LOCKSTEP_NVCC} --dryrun -c nothing.cu ERROR_VARIABLE trace OUTPUT_QUIET)
if(NOT trace MATCHES "VER_MAJOR__=([0-9]+)" OR CMAKE_MATCH_1 LESS 13)
  message(WARNING "The CUDA back end is left out: ${LOCKSTEP_NVCC} is older than CUDA 13")
  return()
endif()
# A toolkit may be too old for the system's compiler or C library.
file(WRITE ${PROJECT_BINARY_DIR}/probe.cu "#include <cmath>\n__global__ void Probe() {}\n")
execute_process(COMMAND ${LOCKSTEP_NVCC} -std=c++20 -ccbin ${CMAKE_CXX_COMPILER} -ptx probe.cu
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR} RESULT_VARIABLE failed ERROR_VARIABLE errors)
if(failed)
  message(WARNING "The CUDA back end is left out: ${LOCKSTEP_NVCC} does not work here:\n${errors}")
  return()
endif()
string(REGEX MATCH "_HERE_=([^\n]+)" here "${trace}")
set(toolkit ${CMAKE_MATCH_1}/..)
find_path(cuda_headers cublasLt.h PATHS ${toolkit}/include NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(cuda_runtime cudart_static PATHS ${toolkit}/lib64 ${toolkit}/lib
  NO_DEFAULT_PATH NO_CACHE REQUIRED)
get_filename_component(cuda_libraries ${cuda_runtime} DIRECTORY)
set(LOCKSTEP_HAS_CUDA ON)

# The static runtime loads the driver when it is first called, so a program runs without one.
add_library(lockstep_cuda_runtime INTERFACE)
target_include_directories(lockstep_cuda_runtime SYSTEM INTERFACE ${cuda_headers})
target_link_libraries(lockstep_cuda_runtime INTERFACE ${cuda_runtime} ${CMAKE_DL_LIBS} rt Threads::Threads)

# Where cuBLASLt is looked for after the system's own places.
target_compile_definitions(lockstep_cuda_runtime INTERFACE LOCKSTEP_TOOLKIT_LIBRARIES="${cuda_libraries}")

# Compiles SOURCE, and sets RESULT to the object. kernels/NAME/ keeps the PTX and the machine code.
function(lockstep_compile_kernels source result)
  # The arithmetic names each fused multiply-add, and keeps subnormals.
  set(flags -std=c++20 -O2 -DNDEBUG -fmad=false -ftz=false -prec-div=true -prec-sqrt=true
    --expt-relaxed-constexpr -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC,-ffp-contract=off
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage -Xfatbin=-compress-all)
  if(LOCKSTEP_WARNINGS_AS_ERRORS)
    list(APPEND flags -Werror=all-warnings)
  endif()
  foreach(architecture IN LISTS LOCKSTEP_CUDA_ARCHITECTURES)
    # `wgmma` needs the target 90a, whose code runs on compute capability 9.0 alone.
    if(architecture EQUAL 90 AND source MATCHES "/warpgroup_[^/]*$")
      set(architecture 90a)
    endif()
    list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  # The driver compiles this for later GPUs.
  list(GET LOCKSTEP_CUDA_ARCHITECTURES -1 last)
  list(APPEND flags -gencode=arch=compute_${last},code=compute_${last})

  get_filename_component(name ${source} NAME_WE)
  set(folder ${PROJECT_BINARY_DIR}/kernels/${name})
  string(REPLACE " " "\\ " make_target ${folder}.o)  # nvcc escapes only what it depends on.
  add_custom_command(OUTPUT ${folder}.o
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${folder}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND ${LOCKSTEP_NVCC} ${flags} -I${PROJECT_SOURCE_DIR} --keep --keep-dir ${folder}
      -MD -MT ${make_target} -MF ${folder}.d -c ${source} -o ${folder}.o
    DEPENDS ${source} DEPFILE ${folder}.d COMMENT "Building the CUDA kernels of ${name}.cu" VERBATIM)
  set(${result} ${folder}.o PARENT_SCOPE)
endfunction()
