// A JSON file that a user gave us. Each mistake in it is named by file and line.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace cudaclean {

inline constexpr ptrdiff_t kMostJsonValues = 2'000'000;

class JsonFile {
 public:
  // Not ordered_json, which takes quadratic time for many keys, and recurses into deep lists.
  using Value = nlohmann::json;

  // Throws unless it is JSON of our schema. Every message ends with `advice`.
  JsonFile(std::string_view text, std::string file, const char* advice);

  const Value& top() const { return top_; }

  // The parser keeps no positions, so a reader moves through the text to the names that it reads.
  void rewind() { from_ = 0; }
  void move_to(const char* name) { from_ = find(name); }
  void move_on() { ++from_; }

  uint64_t number(const Value& object, const char* name) const;
  const Value& list(const Value& object, const char* name) const;
  // These two may be missing.
  std::string text(const Value& object, const char* name) const;
  bool flag(const Value& object, const char* name, bool otherwise) const;

  [[noreturn]] void fail(const char* name, const std::string& what) const;
  [[noreturn]] void fail_at(size_t offset, const std::string& what) const;

 private:
  size_t find(const char* name) const;

  std::string_view text_;
  std::string file_;
  const char* advice_;
  Value top_;
  size_t from_ = 0;
};

// As the text comes back from a file, where a stray byte becomes U+FFFD.
std::string as_stored(const std::string& text);

}  // namespace cudaclean
