# The system's packages. scripts/lib/packages.sh installs them.

# Never those of a conda environment that happens to be on PATH: they do not link with the rest.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(absl REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(fmt REQUIRED)
set(fmt_library fmt::fmt)
if(SKBUILD)
  # A wheel must not need these, nor share them with other modules that load other versions.
  set(CMAKE_FIND_LIBRARY_SUFFIXES .a .so)
  set(fmt_library fmt::fmt-header-only)
endif()
find_package(OpenSSL REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

if(NOT LOCKSTEP_LIBRARY_ONLY)
  find_package(CLI11 REQUIRED)
  find_package(spdlog REQUIRED)
  pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
endif()

if(NOT LOCKSTEP_CORE_ONLY)
  find_package(CURL REQUIRED)
  find_library(csv_library csv REQUIRED)
  find_package(Protobuf REQUIRED)
  find_package(prometheus-cpp REQUIRED)
  pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)
endif()

if(LOCKSTEP_TESTS)
  find_package(GTest CONFIG REQUIRED)
endif()
