// A few words about a process, left beside the ledgers for other processes. A note is the target of
// a symbolic link, so it is replaced whole, takes no page, and is read with no descriptor.
//
// Nothing here allocates, so it is safe in signal handlers and in forked and vforked children.
#pragma once

#include <sys/types.h>

#include "files.h"

namespace cudaclean {

class ProcessNote {
 public:
  using Text = ShortText<160>;

  // `number` tells the process from others that have had its PID. `kind` is one short word.
  ProcessNote(const char* folder, int pid, uint64_t number, const char* kind);

  // False if that fails, or the folder is not ours. The first write also removes the notes of
  // processes that have ended, once those are an hour old.
  bool write(const Text& text) const;
  void remove() const;
  // Empty unless it was written by `user`, or by root.
  Text read(uid_t user = geteuid()) const;

 private:
  const char* folder_;
  ShortText<> name_;
};

// A note's text is numbers, each followed by a colon.
template <class... Fields>
ProcessNote::Text text_of_fields(const Fields&... fields) {
  ProcessNote::Text text;
  (text.append(static_cast<int64_t>(fields), ":"), ...);
  return text;
}

// False unless the text has just so many.
template <class... Fields>
bool parse_fields(std::string_view text, Fields&... fields) {
  bool whole = true;
  ((whole = whole && !text.empty(),
    fields = static_cast<Fields>(leading_number<int64_t>(take_until(text, ':')))),
   ...);
  return whole && text.empty();
}

}  // namespace cudaclean
