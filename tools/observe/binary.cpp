#include "observe/binary.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "clock.h"
#include "observe/regular_file.h"

namespace cudaclean {
namespace {

using BuildId = std::vector<uint8_t>;

BuildId build_id_of(const Descriptor& file) {
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(elf_begin(file.get(), ELF_C_READ, nullptr),
                                                     elf_end);
  const void* id = nullptr;
  const ssize_t size = elf ? dwelf_elf_gnu_build_id(elf.get(), &id) : 0;
  const auto* bytes = static_cast<const uint8_t*>(id);
  return size > 0 ? BuildId(bytes, bytes + size) : BuildId();
}

Descriptor open_with_id(const std::string& path, const BuildId& id) {
  struct stat status {};
  Descriptor file = open_regular_file(path.c_str(), status);
  return file && !id.empty() && build_id_of(file) == id ? std::move(file) : Descriptor();
}

// Under CUDACLEAN_DEBUG_DIR or /usr/lib/debug by build id, else where the debug link points. Not
// libdw's own search, which asks servers on the network and opens whatever the link names.
Descriptor open_debug_file(const BuildId& id, const std::string& binary, const char* link) {
  if (id.empty()) return {};
  std::string by_id = "/.build-id/";
  for (size_t at = 0; at < id.size(); ++at)
    by_id += fmt::format("{:02x}{}", id[at], at == 0 ? "/" : "");
  std::vector<std::string> paths{"/usr/lib/debug" + by_id + ".debug"};
  if (const char* root = std::getenv("CUDACLEAN_DEBUG_DIR"))
    paths.push_back(root + by_id + ".debug");
  const std::string folder = binary.substr(0, binary.rfind('/') + 1);
  if (link != nullptr && *link == '/') {
    paths.emplace_back(link);
  } else if (link != nullptr) {
    paths.insert(paths.end(),
                 {folder + link, folder + ".debug/" + link, "/usr/lib/debug" + folder + link});
  }
  for (const std::string& path : paths) {
    if (path == binary) continue;
    if (Descriptor file = open_with_id(path, id)) return file;
  }
  return {};
}

int find_debug_file(Dwfl_Module* module, void** /*data*/, const char* /*name*/, Dwarf_Addr /*base*/,
                    const char* binary, const char* link, GElf_Word checksum, char** /*found*/) {
  // With a link but no checksum libdw wants a shared "alt" file; see find_shared_debug_data().
  if (binary == nullptr || (link != nullptr && checksum == 0)) return -1;
  const unsigned char* id = nullptr;
  GElf_Addr where = 0;
  const int size = dwfl_module_build_id(module, &id, &where);
  return size > 0 ? open_debug_file(BuildId(id, id + size), binary, link).release() : -1;
}

// The binary that ran or, if that has been replaced, its debug file.
Descriptor open_unchanged(const std::string& path, const ledger::Module& expected) {
  const auto id_bytes = std::min<size_t>(expected.build_id_bytes, sizeof expected.build_id);
  const BuildId id(expected.build_id, expected.build_id + id_bytes);
  if (!id.empty()) {
    Descriptor file = open_with_id(path, id);
    return file ? std::move(file) : open_debug_file(id, path, nullptr);
  }
  struct stat status {};
  Descriptor file = open_regular_file(path.c_str(), status);
  const auto modified_ns = to_ns(status.st_mtim);
  const bool same = static_cast<uint64_t>(status.st_size) == expected.file_bytes &&
                    modified_ns == expected.file_modified_ns;
  return same ? std::move(file) : Descriptor();
}

std::string demangled(const char* name) {
  if (name == nullptr) return {};
  std::string_view rest = name;
  std::string plain(take_until(rest, '@'));
  if (!plain.starts_with("_Z")) return plain;  // "f" would otherwise come out as "float"
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(plain.c_str(), nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : plain;
}

std::string function_name(Dwarf_Die* function) {
  Dwarf_Attribute attribute;
  const char* name =
      dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute));
  return demangled(name != nullptr ? name : dwarf_diename(function));
}

Dwarf_Word number_in(Dwarf_Die* die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  dwarf_formudata(dwarf_attr(die, name, &attribute), &value);
  return value;
}

std::string full_path(Dwarf_Die* unit, const char* file) {
  if (file == nullptr) return {};
  Dwarf_Attribute attribute;
  const char* folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));
  const std::filesystem::path base = folder != nullptr && folder[0] == '/' ? folder : "";
  return (base / file).lexically_normal();
}

// Clang writes no address index, so the units may have to be searched.
Dwarf_Die* unit_at(Dwfl_Module* module, Dwarf_Addr address, Dwarf_Addr& bias) {
  Dwarf_Die* unit = dwfl_module_addrdie(module, address, &bias);
  if (unit != nullptr && dwarf_haspc(unit, address - bias) == 1) return unit;
  for (unit = nullptr; (unit = dwfl_module_nextcu(module, unit, &bias)) != nullptr;) {
    if (dwarf_haspc(unit, address - bias) == 1) break;
  }
  return unit;
}

// Appends the inlined calls that cover `address`, outermost first. Functions may be defined inside
// namespaces and inside other functions, as lambdas are, so those are searched too.
bool find_inlined_calls(Dwarf_Die* scope, Dwarf_Addr address, std::vector<Dwarf_Die>& calls,
                        int depth) {
  Dwarf_Die child;
  if (depth > 128 || dwarf_child(scope, &child) != 0) return false;
  do {
    const int tag = dwarf_tag(&child);
    if (dwarf_haspc(&child, address) == 1) {
      if (tag == DW_TAG_inlined_subroutine) calls.push_back(child);
      find_inlined_calls(&child, address, calls, depth + 1);
      return true;
    }
    const bool may_define_functions = tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
                                      tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
                                      tag == DW_TAG_lexical_block;
    if (may_define_functions && find_inlined_calls(&child, address, calls, depth + 1)) return true;
  } while (dwarf_siblingof(&child, &child) == 0);
  return false;
}

}  // namespace

Binary::Binary(std::string path, const ledger::Module& expected)
    : path_(std::move(path)), session_(nullptr, dwfl_end) {
  static const Dwfl_Callbacks callbacks{nullptr, find_debug_file, dwfl_offline_section_address,
                                        nullptr};
  Descriptor file = open_unchanged(path_, expected);
  if (!file) return;
  session_.reset(dwfl_begin(&callbacks));
  module_ = dwfl_report_elf(session_.get(), path_.c_str(), path_.c_str(), file.get(), 0, true);
  if (module_ != nullptr) file.release();
  dwfl_report_end(session_.get(), nullptr, nullptr);
  has_debug_data_ = module_ != nullptr && find_shared_debug_data();
}

// Left to itself libdw would open whatever path the binary names, and wait for good on a FIFO.
bool Binary::find_shared_debug_data() {
  Dwarf_Addr bias = 0;
  Dwarf* own = dwfl_module_getdwarf(module_, &bias);
  const char* link = nullptr;
  const void* id = nullptr;
  const ssize_t size = own != nullptr ? dwelf_dwarf_gnu_debugaltlink(own, &link, &id) : -1;
  if (size <= 0) return size == 0;
  const auto* bytes = static_cast<const uint8_t*>(id);
  shared_file_ = open_debug_file(BuildId(bytes, bytes + size), path_, link);
  shared_.reset(dwarf_begin(shared_file_.get(), DWARF_C_READ));
  if (shared_) dwarf_setalt(own, shared_.get());
  return shared_ != nullptr;
}

const Stack& Binary::frames_at(uint32_t address) {
  const auto [entry, is_new] = known_.try_emplace(address);
  if (is_new) entry->second = look_up(address);
  return entry->second;
}

// libdw's own search goes through the whole table for each address, and PyTorch's has half a
// million entries. In a stripped binary no symbol may cover the address.
const char* Binary::function_at(uint64_t address) {
  constexpr unsigned kStretchBits = 18;
  constexpr uint64_t kMostFunctionBytes = 16U << 20;
  if (symbols_.empty()) {
    symbols_.resize((uint64_t{UINT32_MAX} >> kStretchBits) + 1);
    for (int index = 1, count = dwfl_module_getsymtab(module_); index < count; ++index) {
      GElf_Sym symbol{};
      GElf_Addr start = 0;
      const char* name =
          dwfl_module_getsym_info(module_, index, &symbol, &start, nullptr, nullptr, nullptr);
      const int type = GELF_ST_TYPE(symbol.st_info);
      if (name == nullptr || symbol.st_size == 0 || type == STT_OBJECT || type == STT_TLS) continue;
      const uint64_t end = start + std::min(symbol.st_size, kMostFunctionBytes);
      for (uint64_t at = start >> kStretchBits; at <= end >> kStretchBits && at < symbols_.size();
           ++at)
        symbols_[at].push_back({start, end, name, GELF_ST_BIND(symbol.st_info) != STB_GLOBAL});
    }
  }
  const Symbol* best = nullptr;
  for (const Symbol& symbol : symbols_[(address >> kStretchBits) % symbols_.size()]) {
    if (address < symbol.start || address >= symbol.end) continue;
    if (best == nullptr ||
        std::pair(symbol.start, best->is_local) > std::pair(best->start, symbol.is_local))
      best = &symbol;
  }
  return best != nullptr ? best->name : nullptr;
}

Stack Binary::look_up(uint32_t address) {
  Frame frame;
  frame.module = path_;
  frame.address = address;
  frame.changed = module_ == nullptr;
  if (frame.changed) return {frame};

  const Dwarf_Addr call = address - 1;  // the return address may be on the next line
  Stack frames;
  Dwarf_Addr bias = 0;
  if (Dwarf_Die* unit = has_debug_data_ ? unit_at(module_, call, bias) : nullptr) {
    if (Dwarf_Line* line = dwarf_getsrc_die(unit, call - bias)) {
      int number = 0;
      dwarf_lineno(line, &number);
      frame.line = static_cast<uint32_t>(number);
      frame.file = full_path(unit, dwarf_linesrc(line, nullptr, nullptr));
    }
    Dwarf_Files* files = nullptr;
    dwarf_getsrcfiles(unit, &files, nullptr);
    std::vector<Dwarf_Die> calls;
    find_inlined_calls(unit, call - bias, calls, 0);
    for (auto inner = calls.rbegin(); inner != calls.rend(); ++inner) {
      frames.push_back(frame);
      frames.back().function = function_name(&*inner);
      frames.back().inlined = true;
      frame.file = full_path(
          unit, dwarf_filesrc(files, number_in(&*inner, DW_AT_call_file), nullptr, nullptr));
      frame.line = static_cast<uint32_t>(number_in(&*inner, DW_AT_call_line));
    }
  }
  frame.function = demangled(function_at(call));
  frames.push_back(frame);
  return frames;
}

}  // namespace cudaclean
