#include "stacks/python_objects.h"

namespace cudaclean::stacks {
namespace {

constexpr size_t kMostTextBytes = 1024;
// From a type's deallocator. They are the same in every version.
constexpr int kToName = -24;
constexpr int kToBases = 296;  // tp_mro

std::string_view name_of_type(const Interpreter& python, const char* type) {
  return field(type, python.layout.type_deallocator + kToName);
}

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

std::string utf8_of(const Interpreter& python, const char* object) {
  const ssize_t length = object != nullptr ? python.text_length(object) : 0;
  std::string text;
  for (ssize_t at = 0; at < length && text.size() < kMostTextBytes; ++at)
    append_utf8(text, python.letter_at(object, at));
  return text;
}

std::string class_of(const Interpreter& python, const char* object) {
  if (object == nullptr) return {};
  return std::string(
      name_of_type(python, field(object, python.layout.object_type)).substr(0, kMostTextBytes));
}

bool has_base_named(const Interpreter& python, const char* object, std::string_view name) {
  const char* bases = object != nullptr ? field(field(object, python.layout.object_type),
                                                python.layout.type_deallocator + kToBases)
                                        : nullptr;
  for (ssize_t at = 0; bases != nullptr && at < python.tuple_size(bases); ++at) {
    if (name_of_type(python, python.tuple_item(bases, at)) == name) return true;
  }
  return false;
}

}  // namespace cudaclean::stacks
