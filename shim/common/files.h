// File access that allocates nothing and is no cancellation point. Safe in signal handlers and
// forked children.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

namespace cudaclean {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) syscall(SYS_close, number_);
  }

  static Descriptor open(const char* path, int flags, int folder = AT_FDCWD, mode_t mode = 0) {
    return Descriptor(static_cast<int>(syscall(SYS_openat, folder, path, flags | O_CLOEXEC, mode)));
  }

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Older C libraries lack this call. Its number is the same on every architecture.
inline Descriptor open_pidfd(int pid) { return Descriptor(static_cast<int>(syscall(434, pid, 0))); }

// A short string built in place; what does not fit is cut.
template <size_t kCapacity = 96>
class ShortText {
 public:
  template <class... Parts>
  constexpr explicit ShortText(const Parts&... parts) {
    append(parts...);
  }
  template <class... Parts>
  constexpr void append(const Parts&... parts) {
    (add(parts), ...);
  }
  const char* c_str() const { return text_; }

 private:
  void add(std::string_view part) { size_ += part.copy(text_ + size_, kCapacity - 1 - size_); }
  void add(int64_t number) {
    char digits[24];
    add(std::string_view(digits, std::to_chars(digits, digits + sizeof digits, number).ptr));
  }
  char text_[kCapacity] = {};
  size_t size_ = 0;
};

// The number at the start of `text`; 0 if there is none.
template <class Number = uint64_t>
Number leading_number(std::string_view text, int base = 10) {
  Number value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, base);
  return value;
}

// Removes and returns what comes before the first `separator`.
inline std::string_view take_until(std::string_view& text, char separator) {
  const size_t end = text.find(separator);
  const std::string_view taken(text.data(), end == std::string_view::npos ? text.size() : end);
  text.remove_prefix(end == std::string_view::npos ? text.size() : end + 1);
  return taken;
}

// What follows the last slash.
inline std::string_view file_name(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

// For the target of a link in /proc/PID/fd; 0 if that is no socket.
inline uint64_t socket_inode(std::string_view link) {
  constexpr std::string_view kStart = "socket:[";
  return link.starts_with(kStart) ? leading_number(link.substr(kStart.size())) : 0;
}

// `words` are parted by spaces.
inline bool is_among(std::string_view word, std::string_view words) {
  while (!words.empty()) {
    if (take_until(words, ' ') == word) return true;
  }
  return false;
}

// The start of a small file, read in one call; empty on failure.
inline std::string_view read_start(const char* path, std::span<char> buffer) {
  const Descriptor file = Descriptor::open(path, O_RDONLY);
  const long size = file ? syscall(SYS_read, file.get(), buffer.data(), buffer.size()) : -1;
  return {buffer.data(), size < 0 ? 0 : static_cast<size_t>(size)};
}

// Empty on failure.
inline std::string_view read_link(const char* path, std::span<char> buffer, int folder = AT_FDCWD) {
  const long size = syscall(SYS_readlinkat, folder, path, buffer.data(), buffer.size());
  return {buffer.data(), size < 0 ? 0 : static_cast<size_t>(size)};
}

// False, with errno set, on failure.
inline bool write_all(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const long size = syscall(SYS_write, descriptor, content.data(), content.size());
    if (size < 0 && errno != EINTR) return false;
    if (size > 0) content.remove_prefix(static_cast<size_t>(size));
  }
  return true;
}

// Calls `visit(name)` for each entry but "." and "..". False if the listing failed.
template <class Visit>
bool for_each_entry(const Descriptor& folder, Visit visit) {
  alignas(dirent64) char buffer[2048];
  while (true) {
    const long size = syscall(SYS_getdents64, folder.get(), buffer, sizeof buffer);
    if (size <= 0) return size == 0;
    for (long at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer + at);
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") visit(entry->d_name);
      at += entry->d_reclen;
    }
  }
}

// Calls `visit(line)` for each line; one longer than `buffer` is skipped.
template <class Visit>
void for_each_line(const Descriptor& file, std::span<char> buffer, Visit visit) {
  size_t kept = 0;
  bool overlong = false;
  while (true) {
    const long size = syscall(SYS_read, file.get(), buffer.data() + kept, buffer.size() - kept);
    if (size <= 0) return;
    std::string_view text(buffer.data(), kept + static_cast<size_t>(size));
    while (text.find('\n') != std::string_view::npos) {
      const std::string_view line = take_until(text, '\n');
      if (!std::exchange(overlong, false)) visit(line);
    }
    overlong = overlong || text.size() == buffer.size();
    kept = overlong ? 0 : text.size();
    std::memmove(buffer.data(), text.data(), kept);
  }
}

}  // namespace cudaclean
