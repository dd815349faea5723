#include "proc_text.h"

#include <sys/mman.h>

#include "files.h"

namespace cudaclean {

std::optional<ProcStat> parse_stat(std::string_view text) {
  // The name, in parentheses, may hold anything: only the last ')' ends it.
  const size_t name_end = text.rfind(") ");
  if (name_end == std::string_view::npos) return std::nullopt;
  ProcStat stat;
  stat.pid = leading_number<int>(text);
  text.remove_prefix(name_end + 2);
  int field = 3;
  for (; !text.empty(); ++field) {
    const std::string_view word = take_until(text, ' ');
    switch (field) {
      case 3: stat.state = word.empty() ? '?' : word[0]; break;
      case 4: stat.parent = leading_number<int>(word); break;
      case 5: stat.group = leading_number<int>(word); break;
      case 6: stat.session = leading_number<int>(word); break;
      case 7: stat.terminal = leading_number<int>(word); break;
      case 8: stat.foreground_group = leading_number<int>(word); break;
      case 9: stat.flags = leading_number(word); break;
      case 14:
      case 15: stat.cpu_ticks += leading_number(word); break;
      case 20: stat.threads = leading_number<int>(word); break;
      case 22: stat.start_ticks = leading_number(word); break;
      case 28: stat.stack_start = leading_number(word); break;
      case 32: stat.blocked = leading_number(word); break;
      case 33: stat.ignored = leading_number(word); break;
      case 34: stat.caught = leading_number(word); break;
      case 52: stat.exit_code = leading_number<int>(word); break;
      default: break;
    }
  }
  if (field <= 28) return std::nullopt;
  return stat;
}

std::optional<ProcStat> read_stat(const char* path) {
  char buffer[1280];
  return parse_stat(read_start(path, buffer));
}

std::optional<ProcStat> read_stat(int pid) {
  return read_stat(ShortText("/proc/", pid, "/stat").c_str());
}

uint64_t read_field(const char* path, std::string_view key, int base) {
  char buffer[512];
  uint64_t value = 0;
  for_each_line(Descriptor::open(path, O_RDONLY), buffer, [&](std::string_view line) {
    if (line.starts_with(key))
      value = leading_number(line.substr(line.find_last_of(" \t") + 1), base);
  });
  return value;
}

// A title overwrites it from the start, and is padded with zeros or spaces.
bool is_whole_environment(std::string_view text) {
  const std::string_view first = take_until(text, '\0');
  return first.find('=') != first.npos && !text.starts_with('\0') && !first.ends_with("  ");
}

bool proc_is_partial() {
  const auto self = read_stat("/proc/thread-self/stat");
  return self && self->stack_start == 0;
}

ProcMapping parse_mapping(std::string_view line) {
  ProcMapping mapping;
  mapping.start = leading_number(take_until(line, '-'), 16);
  mapping.end = leading_number(take_until(line, ' '), 16);
  for (const char letter : take_until(line, ' ')) {
    if (letter == 'r') mapping.protection |= PROT_READ;
    if (letter == 'w') mapping.protection |= PROT_WRITE;
    if (letter == 'x') mapping.protection |= PROT_EXEC;
  }
  const size_t path = line.find('/');
  if (path != std::string_view::npos) mapping.path = line.substr(path);
  return mapping;
}

std::string_view without_deleted_mark(std::string_view path) {
  constexpr std::string_view kMark = " (deleted)";
  if (path.ends_with(kMark)) path.remove_suffix(kMark.size());
  return path;
}

}  // namespace cudaclean
