#include "session/tuning/results.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "util/digest.h"
#include "util/file.h"
#include "util/own_files.h"
#include "util/status.h"

namespace chorus::tuning {
namespace {

// A smaller gain may be noise.
constexpr double kLeastGain = 0.05;

// Calls `visit(kernel, value)` for each member that is named after a kernel.
void ForEachKernel(const Json* object, auto visit) {
  if (object == nullptr || !object->is_object()) return;
  for (const auto& [name, value] : object->items()) {
    if (const std::optional<cuda::Kernel> kernel = cuda::FindKernel(name)) visit(*kernel, value);
  }
}

OpResults OpFromJson(const Json& json) {
  OpResults results;
  if (const Json* unit = FindMember(json, "unit"); unit != nullptr && unit->is_string())
    results.unit = *unit;
  ForEachKernel(FindMember(json, "rejected"), [&](cuda::Kernel kernel, const Json& why) {
    if (why.is_string() && kernel != cuda::Kernel::kPortable) results.rejections[kernel] = why;
  });
  const Json* sizes = FindMember(json, "seconds");
  if (sizes == nullptr || !sizes->is_object()) return results;
  for (const auto& [text, times] : sizes->items()) {
    int64_t size = 0;
    if (!absl::SimpleAtoi(text, &size)) continue;
    ForEachKernel(&times, [&](cuda::Kernel kernel, const Json& seconds) {
      if (seconds.is_number()) results.by_size[size][kernel] = seconds;
    });
  }
  return results;
}

Json OpToJson(const OpResults& results) {
  Json json = {{"unit", results.unit}, {"rejected", Json::object()}, {"seconds", Json::object()}};
  for (const auto& [kernel, why] : results.rejections)
    json["rejected"][cuda::CandidateOf(kernel).name] = why;
  for (const auto& [size, times] : results.by_size) {
    for (const auto& [kernel, seconds] : times)
      json["seconds"][std::to_string(size)][cuda::CandidateOf(kernel).name] = seconds;
  }
  return json;
}

}  // namespace

cuda::Kernel Fastest(const KernelTimes& times) {
  const auto portable = times.find(cuda::Kernel::kPortable);
  if (portable == times.end()) return cuda::Kernel::kPortable;
  const auto& [kernel, seconds] =
      *std::ranges::min_element(times, {}, &KernelTimes::value_type::second);
  return seconds <= (1 - kLeastGain) * portable->second ? kernel : cuda::Kernel::kPortable;
}

cuda::Kernel OpResults::WinnerAt(int64_t size) const {
  KernelTimes times = by_size.at(size);
  for (const auto& [kernel, why] : rejections) times.erase(kernel);
  return Fastest(times);
}

std::string OpResults::DescribeWinners() const {
  std::vector<std::string> parts;
  for (auto first = by_size.begin(); first != by_size.end();) {
    const cuda::Kernel winner = WinnerAt(first->first);
    const auto end = std::find_if(
        first, by_size.end(), [&](const auto& entry) { return WinnerAt(entry.first) != winner; });
    const int64_t last = std::prev(end)->first;
    parts.push_back(absl::StrCat(cuda::CandidateOf(winner).name, " at ", first->first,
                                 last > first->first ? absl::StrCat(" to ", last) : ""));
    first = end;
  }
  return parts.empty() ? "no timings" : absl::StrCat(absl::StrJoin(parts, ", "), " ", unit);
}

std::string ResultsKey(const cuda::OpShape& shape, int block_size) {
  const bool differs = std::holds_alternative<cuda::AttentionShape>(shape) &&
                       block_size != WorkerSetting().block_size;
  return cuda::Describe(shape) + (differs ? absl::StrCat(" in blocks of ", block_size) : "");
}

absl::StatusOr<std::string> IdentifyMachine(const cuda::Gpu& gpu) {
  // CUDA reports only the driver's API version, so read the full version from /proc.
  std::string driver;
  std::getline(std::ifstream("/proc/driver/nvidia/version"), driver);
  std::string identity = absl::StrCat(gpu.name, " ", gpu.capability, " ", gpu.multiprocessors, " ",
                                      cuda::DescribeLibraries(), " ", driver);
  ASSIGN_OR_RETURN(const std::string kernels, cuda::DescribeKernels());
  for (const std::string& path :
       {OwnFile().string(), kernels, cuda::DescribeVendorKernels().value_or("")}) {
    if (path.empty()) continue;
    ASSIGN_OR_RETURN(const std::string digest, DigestFile(path));
    absl::StrAppend(&identity, " ", digest);
  }
  return HexDigest(Digest(identity));
}

absl::StatusOr<std::filesystem::path> ResultsFile(const std::string& identity) {
  const auto variable = [](const char* name) {
    return absl::NullSafeStringView(std::getenv(name));
  };
  std::filesystem::path cache = variable("XDG_CACHE_HOME");
  if (cache.empty()) {
    if (variable("HOME").empty())
      return absl::NotFoundError("neither XDG_CACHE_HOME nor HOME is set");
    cache = std::filesystem::path(variable("HOME")) / ".cache";
  }
  return cache / "chorus/kernels" / (identity + ".json");
}

Results ReadResults(const std::filesystem::path& file) {
  Results results;
  const Json json = ReadOptionalJsonObject(file).value_or(Json::object());
  for (const auto& [shape, op] : json.items()) results[shape] = OpFromJson(op);
  return results;
}

absl::Status SaveResults(Results results, const std::filesystem::path& file) {
  for (auto& [shape, theirs] : ReadResults(file)) {
    OpResults& ours = results[shape];
    if (ours.unit.empty()) ours.unit = theirs.unit;
    ours.by_size.merge(theirs.by_size);
    ours.rejections.merge(theirs.rejections);
  }
  Json json = Json::object();
  for (const auto& [shape, op] : results) json[shape] = OpToJson(op);
  std::error_code ignored;  // the write below reports any problem
  std::filesystem::create_directories(file.parent_path(), ignored);
  return WriteFileAtomically(file, DumpJson(json, 1) + "\n");
}

}  // namespace chorus::tuning
