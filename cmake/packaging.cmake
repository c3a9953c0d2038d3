# What `cmake --install` installs, and the .deb that CPack makes of it.

include(GNUInstallDirs)
install(TARGETS lockstep lockstep-grammar lockstep-compute)
install(DIRECTORY proto/lockstep DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY docs examples TYPE DOC USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
# Debian's name for it, and the one file of this folder that its slim images keep.
install(FILES LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Lockstep authors" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Serves language models for structured output")
set(CPACK_PACKAGE_DESCRIPTION "A grammar service and a compute service, with gRPC and OpenAI-compatible APIs.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# The libraries are read from the programs. Downloads need the certificates too.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
include(CPack)
