// What this process may use of the machine, a container's limits included (cgroups 1 and 2).
// `root` is where proc/ and sys/ are found.

#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep {

// The cores that the process may run on, or its CPU quota rounded down. At least 1.
int UsableCpuCount(const std::filesystem::path& root = "/");

// How much more memory the process could use. The page cache counts as free.
int64_t AvailableMemoryBytes(const std::filesystem::path& root = "/");

}  // namespace lockstep
