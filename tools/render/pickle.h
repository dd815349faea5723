// Writes Python's pickle format: numbers, texts, lists and dicts, and nothing that runs code. It
// keeps to the opcodes that the reader in PyTorch's viewer knows.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

namespace cudaclean {

class Pickle {
 public:
  void number(uint64_t value) {
    out_ += '\x8a';  // LONG1, which is signed
    const bool is_small = value <= INT32_MAX;
    out_ += static_cast<char>(is_small ? 4 : 8);
    little_endian(value & INT64_MAX, is_small ? 4 : 8);
  }

  // Valid UTF-8. Equal texts are written once.
  void text(const std::string& value) {
    once(texts_[value], [&] {
      out_ += 'X';  // BINUNICODE
      little_endian(value.size(), 4);
      out_ += value;
    });
  }

  void member(const std::string& name, uint64_t value) {
    text(name);
    number(value);
  }
  void member(const std::string& name, const std::string& value) {
    text(name);
    text(value);
  }

  template <class Fill>
  void list(Fill fill) {
    out_ += "](";  // EMPTY_LIST, MARK
    fill();
    out_ += 'e';  // APPENDS
  }

  // `fill` writes keys and values in turn.
  template <class Fill>
  void dict(Fill fill) {
    out_ += "}(";  // EMPTY_DICT, MARK
    fill();
    out_ += 'u';  // SETITEMS
  }

  // Writes one value the first time, when `mark` is 0, and from then on refers to that.
  template <class Write>
  void once(uint32_t& mark, Write write) {
    const bool is_new = mark == 0;
    if (is_new) {
      write();
      mark = ++marks_;
    }
    out_ += is_new ? 'r' : 'j';  // LONG_BINPUT, LONG_BINGET
    little_endian(mark - 1, 4);
  }

  std::string finish() { return std::move(out_) + '.'; }

 private:
  void little_endian(uint64_t value, int bytes) {
    for (int at = 0; at < bytes; ++at) out_ += static_cast<char>(value >> 8 * at);
  }

  std::string out_ = "\x80\x04";  // PROTO 4
  std::unordered_map<std::string, uint32_t> texts_;
  uint32_t marks_ = 0;
};

}  // namespace cudaclean
