// The binaries loaded in this process. These calls take the loader's lock.
#pragma once

#include <link.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace cudaclean {

struct AddressRange {
  uintptr_t start = 0;
  uintptr_t end = 0;
  bool contains(uintptr_t address) const { return address >= start && address < end; }
  bool overlaps(const AddressRange& other) const { return start < other.end && other.start < end; }
};

// The shim's own code. Takes no lock.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __etext[];  // NOLINT
inline AddressRange shim_range() {
  return {reinterpret_cast<uintptr_t>(__ehdr_start), reinterpret_cast<uintptr_t>(__etext)};
}

// The kernel's name for the file mapped there, which is absolute and has no links in it, unlike the
// loader's. Empty if there is none. Takes no lock.
std::string path_mapped_at(uintptr_t address);

// Changes whenever a binary is loaded.
uint64_t count_loads();

// The first few whose file names start with `prefix`.
std::vector<uintptr_t> starts_of_objects_named(std::string_view prefix);

// As the code at `caller` would find it: RTLD_DEFAULT also searches the libraries that the caller
// itself depends on.
void* find_in_scope_of(const void* caller, const char* name);

class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info);
  static std::optional<LoadedObject> containing(uintptr_t address);
  static std::optional<LoadedObject> containing(const void* address) {
    return containing(reinterpret_cast<uintptr_t>(address));
  }
  // The first whose file name starts with `prefix`.
  static std::optional<LoadedObject> named(std::string_view prefix);

  const char* path() const { return path_; }  // empty for the program itself
  std::string_view file_name() const;
  uintptr_t bias() const { return bias_; }
  AddressRange range() const { return range_; }
  std::span<const uint8_t> build_id() const;

  // What this object's calls of `name` reach; null if it has none.
  void* import_of(const char* name) const;

  // Makes this object's calls of `name` go to `replacement`, and no other object's. Returns how
  // many references were changed, or -1 if one could not be.
  int redirect_import(const char* name, void* replacement) const;

 private:
  template <class Visit>
  void for_each_reference(const char* name, Visit visit) const;
  bool overwrite(void** slot, void* value) const;

  const char* path_;
  uintptr_t bias_;
  std::span<const ElfW(Phdr)> segments_;
  AddressRange range_{UINTPTR_MAX, 0};
};

}  // namespace cudaclean
