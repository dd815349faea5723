// Much of this runs in forked children and signal handlers: no allocation, no lock.
#include "fork/device_files.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <climits>

#include "device_paths.h"
#include "files.h"
#include "fork/shared_mappings.h"
#include "proc_text.h"
#include "support/host_state.h"
#include "support/log.h"
#include "support/settings.h"

namespace cudaclean::forks {
namespace {

std::atomic<const DevicePaths*> devices{nullptr};

class DescriptorSet {
 public:
  bool has(int descriptor) const {
    return fits(descriptor) && (words_[descriptor / 64] >> (descriptor % 64) & 1) != 0;
  }
  void set(int descriptor, bool is_in) {
    if (fits(descriptor) && has(descriptor) != is_in)
      words_[descriptor / 64] ^= uint64_t{1} << (descriptor % 64);
  }

 private:
  static constexpr int kMost = 1 << 20;
  static bool fits(int descriptor) { return descriptor >= 0 && descriptor < kMost; }
  std::atomic<uint64_t> words_[kMost / 64] = {};
};

// Both are left to forked children.
constinit DescriptorSet of_nvml;
constinit DescriptorSet exported;

// The latest mappings that NVML made of its own descriptors.
std::atomic<uintptr_t> nvml_mappings[256];
std::atomic<unsigned> nvml_mapping_count{0};

void* mmap_for_nvml(void* hint, size_t bytes, int access, int flags, int descriptor, off_t offset) {
  void* address = mmap(hint, bytes, access, flags, descriptor, offset);
  if (address != MAP_FAILED && of_nvml.has(descriptor)) {
    nvml_mappings[nvml_mapping_count++ % std::size(nvml_mappings)] =
        reinterpret_cast<uintptr_t>(address);
  }
  return address;
}

bool can_keep_gpu_memory(std::string_view path) {
  return path.find("/infiniband/uverbs") != path.npos || path.starts_with("/dmabuf:") ||
         path == "anon_inode:dmabuf";
}

// Visits those of CUDA's own. `visit_other` is called for each that may keep memory otherwise.
bool for_each_device_descriptor(auto visit, auto visit_other) {
  const Descriptor folder = Descriptor::open("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY);
  return for_each_entry(folder, [&](const char* name) {
    char buffer[PATH_MAX];
    const int descriptor = leading_number<int>(name);
    const std::string_view path = read_link(name, buffer, folder.get());
    if (devices.load()->name_of(path).empty()) {
      if (can_keep_gpu_memory(path)) visit_other();
    } else if (exported.has(descriptor)) {
      visit_other();
    } else if (!of_nvml.has(descriptor)) {
      visit(descriptor);
    }
  });
}

}  // namespace

void learn_device_files() {
  devices = new DevicePaths(settings().device_folder);
  if (access("/proc/thread-self/fd", R_OK) != 0) {
    log::warn("cannot read /proc, so forked children will keep the GPU's files. Mount /proc.");
  }
  // A folder that we merely failed to list shows no files either.
  const std::string control = settings().device_folder + "/nvidiactl";
  if (!devices.load()->any() && access(control.c_str(), F_OK) != 0 && errno == ENOENT) {
    log::warn(
        "%s has no nvidia* files (as on WSL2), so forked children may keep this job's GPU memory, "
        "and its holders cannot be found. Allocations are still tracked.",
        settings().device_folder.c_str());
  }
}

void note_exported_handle(int descriptor) { exported.set(descriptor, true); }

void note_open(int descriptor, const char* path, const void* caller) {
  const char* slash = std::strrchr(path, '/');
  if (!std::string_view(slash != nullptr ? slash + 1 : path).starts_with("nvidia")) return;
  const KeepErrno keep_errno;
  const auto opener = LoadedObject::containing(caller);
  const bool by_nvml = opener && opener->file_name().starts_with("libnvidia-ml.so");
  of_nvml.set(descriptor, by_nvml);
  exported.set(descriptor, false);
  static std::atomic<bool> redirecting{false};
  if (by_nvml && !redirecting.exchange(true)) {
    opener->redirect_import("mmap", reinterpret_cast<void*>(&mmap_for_nvml));
    opener->redirect_import("mmap64", reinterpret_cast<void*>(&mmap_for_nvml));
    redirecting = false;
  }
}

void close_device_files_on_exec() {
  if (devices == nullptr || !settings().drop_on_fork) return;
  for_each_device_descriptor([](int descriptor) { fcntl(descriptor, F_SETFD, FD_CLOEXEC); }, [] {});
}

// The number stays taken: the driver's code in the child may still close it.
DroppedDescriptors drop_device_descriptors() {
  const Descriptor null = Descriptor::open("/dev/null", O_RDWR);
  bool all = devices.load()->any();
  const auto drop = [&](int descriptor) { all &= dup3(null.get(), descriptor, O_CLOEXEC) >= 0; };
  bool others = false;
  const bool listed = null && for_each_device_descriptor(drop, [&] { others = true; });
  return {listed && all, others};
}

bool drop_device_mappings(std::span<const AddressRange> host_memory) {
  bool all = true;
  const auto drop = [&](const ProcMapping& mapping) {
    const AddressRange range{mapping.start, mapping.end};
    if (devices.load()->name_of(mapping.path).empty() ||
        std::ranges::any_of(nvml_mappings,
                            [&](const auto& start) { return start == range.start; })) {
      return;
    }
    all &=
        std::ranges::none_of(host_memory, [&](const auto& host) { return host.overlaps(range); }) &&
        syscall(SYS_mmap, range.start, range.end - range.start, mapping.protection,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != -1;
  };
  return for_each_shared_mapping(drop) && all;
}

}  // namespace cudaclean::forks
