#include "observe/user_file.h"

#include <iconv.h>

#include <system_error>

#include "files.h"

namespace cudaclean {
namespace {

constexpr size_t kMostBytes = 64U << 20;

// What PowerShell's ">" writes. Text that does not convert is left for the parser to refuse.
std::string from_utf16(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return bytes;
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  return in_left == 0 ? text.substr(0, text.size() - out_left) : bytes;
}

}  // namespace

std::string as_plain_text(std::string bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    bytes = from_utf16(std::move(bytes));
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    const auto replace = [&](std::string_view odd, std::string_view plain) {
      if (!rest.starts_with(odd)) return false;
      text += plain;
      rest.remove_prefix(odd.size());
      return true;
    };
    // Joined files have a byte-order mark in the middle, and web pages give no-break spaces.
    if (!replace("\xef\xbb\xbf", "") && !replace("\xc2\xa0", " ") && !replace("\r\n", "\n") &&
        !replace("\r", "\n")) {
      replace(rest.substr(0, 1), rest.substr(0, 1));
    }
  }
  return text;
}

std::string read_user_file(const std::string& path) {
  const auto failure = [&](int error) {
    return std::system_error(error, std::generic_category(), "cannot read " + path);
  };
  const Descriptor file = Descriptor::open(path.c_str(), O_RDONLY);
  if (!file) throw failure(errno);
  std::string bytes;
  char buffer[65536];
  for (ssize_t size = 0; (size = read(file.get(), buffer, sizeof buffer)) != 0;) {
    if (size < 0) throw failure(errno);
    bytes.append(buffer, static_cast<size_t>(size));
    if (bytes.size() > kMostBytes) throw failure(EFBIG);
  }
  return as_plain_text(std::move(bytes));
}

}  // namespace cudaclean
