#include "support/loaded_objects.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <climits>

#include "files.h"
#include "proc_text.h"
#include "support/next_symbol.h"

namespace cudaclean {
namespace {

template <class Matches>
std::optional<LoadedObject> find_object(Matches matches) {
  struct Search {
    Matches& matches;
    std::optional<LoadedObject> found;
  } search{matches, std::nullopt};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        auto* search = static_cast<Search*>(data);
        const LoadedObject object(*info);
        if (search->matches(object)) search->found = object;
        return search->found ? 1 : 0;
      },
      &search);
  return search.found;
}

constexpr size_t padded(size_t bytes) { return (bytes + 3) & ~size_t{3}; }

}  // namespace

std::string path_mapped_at(uintptr_t address) {
  std::string path;
  char buffer[PATH_MAX + 256];
  for_each_line(Descriptor::open("/proc/thread-self/maps", O_RDONLY), buffer,
                [&](std::string_view line) {
                  const ProcMapping mapping = parse_mapping(line);
                  if (AddressRange{mapping.start, mapping.end}.contains(address))
                    path = without_deleted_mark(mapping.path);
                });
  return path;
}

uint64_t count_loads() {
  uint64_t loads = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* count) {
        *static_cast<uint64_t*>(count) = info->dlpi_adds;
        return 1;
      },
      &loads);
  return loads;
}

std::vector<uintptr_t> starts_of_objects_named(std::string_view prefix) {
  std::array<uintptr_t, 4> starts{};  // nothing may throw under the loader's lock
  size_t count = 0;
  find_object([&](const LoadedObject& object) {
    if (object.file_name().starts_with(prefix)) starts[count++] = object.range().start;
    return count == starts.size();
  });
  return {starts.begin(), starts.begin() + count};
}

void* find_in_scope_of(const void* caller, const char* name) {
  if (void* global = plain_dlsym(RTLD_DEFAULT, name)) return global;
  const auto object = LoadedObject::containing(caller);
  void* handle = object ? dlopen(object->path(), RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (handle == nullptr) return nullptr;
  void* found = plain_dlsym(handle, name);
  dlclose(handle);
  return found;
}

LoadedObject::LoadedObject(const dl_phdr_info& info)
    : path_(info.dlpi_name != nullptr ? info.dlpi_name : ""),
      bias_(info.dlpi_addr),
      segments_(info.dlpi_phdr, info.dlpi_phnum) {
  for (const auto& segment : segments_) {
    if (segment.p_type != PT_LOAD) continue;
    range_.start = std::min(range_.start, bias_ + segment.p_vaddr);
    range_.end = std::max(range_.end, bias_ + segment.p_vaddr + segment.p_memsz);
  }
}

std::optional<LoadedObject> LoadedObject::containing(uintptr_t address) {
  return find_object([&](const LoadedObject& object) { return object.range().contains(address); });
}

std::optional<LoadedObject> LoadedObject::named(std::string_view prefix) {
  return find_object(
      [&](const LoadedObject& object) { return object.file_name().starts_with(prefix); });
}

std::string_view LoadedObject::file_name() const { return cudaclean::file_name(path_); }

std::span<const uint8_t> LoadedObject::build_id() const {
  for (const auto& segment : segments_) {
    if (segment.p_type != PT_NOTE) continue;
    const auto* notes = reinterpret_cast<const uint8_t*>(bias_ + segment.p_vaddr);
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
      const size_t name = at + sizeof *note;
      const size_t value = name + padded(note->n_namesz);
      at = value + padded(note->n_descsz);
      if (at <= segment.p_memsz && note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
          std::memcmp(notes + name, "GNU", 4) == 0) {
        return {notes + value, note->n_descsz};
      }
    }
  }
  return {};
}

bool LoadedObject::overwrite(void** slot, void* value) const {
  const auto page_bytes = static_cast<uintptr_t>(getpagesize());
  const uintptr_t page = reinterpret_cast<uintptr_t>(slot) & ~(page_bytes - 1);
  // The loader makes only the whole pages of this segment read-only.
  const bool read_only = std::ranges::any_of(segments_, [&](const auto& segment) {
    const uintptr_t start = bias_ + segment.p_vaddr;
    return segment.p_type == PT_GNU_RELRO && page + page_bytes > start &&
           page + page_bytes <= start + segment.p_memsz;
  });
  auto* address = reinterpret_cast<void*>(page);
  if (read_only && mprotect(address, page_bytes, PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  if (read_only) mprotect(address, page_bytes, PROT_READ);
  return true;
}

template <class Visit>
void LoadedObject::for_each_reference(const char* name, Visit visit) const {
  uintptr_t values[DT_JMPREL + 1] = {};
  for (const auto& segment : segments_) {
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(bias_ + segment.p_vaddr);
         entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag > 0 && entry->d_tag <= DT_JMPREL) values[entry->d_tag] = entry->d_un.d_val;
    }
  }
  const auto address = [&](int tag) {  // some loaders relocate these entries, some do not
    return range_.contains(values[tag]) ? values[tag] : bias_ + values[tag];
  };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
  for (const auto& [table, bytes] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
    for (const auto& relocation : std::span(reinterpret_cast<const ElfW(Rela)*>(address(table)),
                                            values[bytes] / sizeof(ElfW(Rela)))) {
      const auto symbol = ELF64_R_SYM(relocation.r_info);
      if (symbol != 0 && std::strcmp(name, names + symbols[symbol].st_name) == 0)
        visit(reinterpret_cast<void**>(bias_ + relocation.r_offset), table == DT_JMPREL);
    }
  }
}

void* LoadedObject::import_of(const char* name) const {
  void* target = nullptr;
  bool may_be_unbound = false;
  for_each_reference(name, [&](void** slot, bool may_be_lazy) {
    target = *slot;
    may_be_unbound = may_be_lazy && range_.contains(reinterpret_cast<uintptr_t>(target));
  });
  // A lazy reference leads to the object's own stub, which would write over any change of ours.
  return may_be_unbound ? find_in_scope_of(target, name) : target;
}

int LoadedObject::redirect_import(const char* name, void* replacement) const {
  int changed = 0;
  for_each_reference(name, [&](void** slot, bool /*may_be_lazy*/) {
    if (changed >= 0) changed = overwrite(slot, replacement) ? changed + 1 : -1;
  });
  return changed;
}

}  // namespace cudaclean
