# Flags that every target shares.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# A unity build takes a whole target at once, so names that are private to a file must differ within
# its folder.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# The arithmetic names each fused multiply-add; the compiler must not add its own.
add_compile_options(-ffp-contract=off -fno-math-errno)
# Designated initializers leave fields at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# A weight format that lacks a decoder must not compile.
add_compile_options(-Werror=switch)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ reports impossible overlaps and uninitialized reads inside std::string and InlinedVector.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(LOCKSTEP_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()
if(LOCKSTEP_SANITIZE)
  add_compile_options(-fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
endif()
