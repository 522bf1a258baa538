#include "session/doctor/machine.h"

#include <dlfcn.h>
#include <sys/utsname.h>

#include <filesystem>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "parallel/range.h"
#include "runtime/cpu/instruction_set.h"
#include "util/console.h"
#include "util/display.h"
#include "util/file.h"
#include "util/own_files.h"

namespace chorus::doctor {
namespace {

utsname SystemNames() {
  utsname names{};
  uname(&names);
  return names;
}

// On Arm, /proc/cpuinfo has no model name.
std::string CpuModel() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with("model name")) continue;
    return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return SystemNames().machine;
}

// Where World::Join looks for the module: beside the program, then on the loader's path.
std::vector<std::filesystem::path> ModuleFolders() {
  std::vector folders = {OwnFile().parent_path()};
  void* program = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes{};
  if (dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) != 0) return folders;
  std::vector<Dl_serinfo> search(CeilDiv(sizes.dls_size, sizeof(Dl_serinfo)), sizes);
  if (dlinfo(program, RTLD_DI_SERINFO, search.data()) != 0) return folders;
  for (const Dl_serpath& path : std::span(search[0].dls_serpath, sizes.dls_cnt)) {
    folders.emplace_back(path.dls_name);
  }
  return folders;
}

}  // namespace

std::string HostName() { return SystemNames().nodename; }

std::string DescribeCpu() {
  return absl::StrCat(CpuModel(), "; instruction sets ",
                      absl::StrJoin(cpu::InstructionSets(), ", "));
}

// Only looks for the module, since loading MPI's libraries patches the process's memory functions.
std::string DescribeMpi(World& world) {
  if (world.uses_mpi()) return Counted(world.all().size(), "rank");
  for (const std::filesystem::path& folder : ModuleFolders()) {
    const std::filesystem::path module = folder / CHORUS_MPI_MODULE;
    if (PathExists(module)) return "no launcher, so 1 rank; the module is " + module.string();
  }
  return "no launcher, so 1 rank; mpirun will not work, as " CHORUS_MPI_MODULE
         " is not beside the program";
}

std::string DescribeGpu(const cuda::Gpu& gpu) {
  return absl::StrFormat("%s, sm_%d, %d multiprocessors, %.1f GiB", gpu.name, gpu.capability,
                         gpu.multiprocessors, gpu.memory_bytes / 0x1p30);
}

}  // namespace chorus::doctor
