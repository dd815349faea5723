#include "observe/moved_environment.h"

#include <gelf.h>

#include <climits>
#include <memory>
#include <optional>

#include "observe/regular_file.h"
#include "proc_text.h"

namespace cudaclean {
namespace {

// How far `environ` is from the start of the file's first mapping, if the file defines it.
std::optional<uint64_t> place_of_environ(const Descriptor& file) {
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(elf_begin(file.get(), ELF_C_READ, nullptr),
                                                     elf_end);
  GElf_Phdr first{};
  for (int index = 0; first.p_type != PT_LOAD; ++index) {
    if (gelf_getphdr(elf.get(), index, &first) == nullptr) return std::nullopt;
  }
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    GElf_Shdr header{};
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_DYNSYM) continue;
    Elf_Data* symbols = elf_getdata(section, nullptr);
    GElf_Sym symbol{};
    for (int index = 0; gelf_getsym(symbols, index, &symbol) != nullptr; ++index) {
      const char* name = elf_strptr(elf.get(), header.sh_link, symbol.st_name);
      if (symbol.st_shndx != SHN_UNDEF && name != nullptr && is_among(name, "environ __environ"))
        return symbol.st_value - (first.p_vaddr - first.p_offset);
    }
  }
  return std::nullopt;
}

// A program that uses the variable has the one that counts; otherwise it is the library's.
uint64_t address_of_environ(const Descriptor& thread) {
  char link[PATH_MAX];
  const std::string_view program = read_link("exe", link, thread.get());
  std::pair<std::string, uint64_t> files[2];
  char buffer[8192];
  for_each_line(Descriptor::open("maps", O_RDONLY, thread.get()), buffer, [&](auto line) {
    const ProcMapping mapping = parse_mapping(line);
    const std::string_view name = file_name(mapping.path);
    if (files[0].second == 0 && mapping.path == program) files[0] = {"exe", mapping.start};
    if (files[1].second == 0 && (name.starts_with("libc.so") || name.starts_with("libc-2.")))
      files[1] = {"root" + std::string(mapping.path), mapping.start};
  });
  for (const auto& [path, start] : files) {
    struct stat status {};
    if (const auto place = place_of_environ(open_regular_file(path.c_str(), status, thread.get())))
      return start + *place;
  }
  return 0;
}

}  // namespace

std::string read_moved_environment(const Descriptor& thread) {
  constexpr uint64_t kMostEntries = 8192;
  const Descriptor memory = Descriptor::open("mem", O_RDONLY, thread.get());
  if (!memory) return {};
  const auto pointer_at = [&](uint64_t address) {
    uint64_t value = 0;
    return pread(memory.get(), &value, sizeof value, static_cast<off_t>(address)) == sizeof value
               ? value
               : 0;
  };
  const uint64_t list = pointer_at(address_of_environ(thread));
  std::string text;
  for (uint64_t index = 0; index < kMostEntries; ++index) {
    const uint64_t address = pointer_at(list + index * sizeof(uint64_t));
    char entry[256] = {};
    if (address == 0 ||
        pread(memory.get(), entry, sizeof entry - 1, static_cast<off_t>(address)) <= 0) {
      break;
    }
    text.append(entry).push_back('\0');
  }
  return text;
}

}  // namespace cudaclean
