#include "stacks/python_objects.h"

namespace cudaclean::stacks {
namespace {

constexpr size_t kMostTextBytes = 1024;

void append_utf8(std::string& text, uint32_t code) {
  const bool escaped_byte = code >= 0xdc80 && code <= 0xdcff;
  if (escaped_byte || (code != 0 && code < 0x80)) {
    text.push_back(static_cast<char>(code & 0xff));
    return;
  }
  if (code == 0 || (code >= 0xd800 && code <= 0xdfff)) code = 0xfffd;
  const unsigned more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>(0xff80U >> more | code >> (6 * more)));
  for (unsigned left = more; left-- > 0;) {
    text.push_back(static_cast<char>(0x80 | (code >> (6 * left) & 0x3f)));
  }
}

}  // namespace

std::string utf8_of(const PythonLayout& layout, const char* object) {
  if (object == nullptr) return {};
  const auto state = field<uint32_t>(object, layout.text_state);
  const uint32_t kind = state >> layout.state_kind_bit & 7;
  if (kind != 1 && kind != 2 && kind != 4) return {};
  const bool compact = (state >> layout.state_compact_bit & 1) != 0;
  const bool ascii = (state >> layout.state_ascii_bit & 1) != 0;
  const char* data = compact ? object + (ascii ? layout.ascii_data : layout.compact_data)
                             : field(object, layout.text_data_pointer);
  const size_t length = data != nullptr ? field<size_t>(object, layout.text_length) : 0;
  std::string text;
  for (size_t at = 0; at < length && text.size() < kMostTextBytes; ++at) {
    uint32_t code = 0;
    std::memcpy(&code, data + at * kind, kind);
    append_utf8(text, code);
  }
  return text;
}

}  // namespace cudaclean::stacks
