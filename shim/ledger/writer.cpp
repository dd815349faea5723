#include "ledger/writer.h"

#include <algorithm>
#include <climits>

#include "clock.h"
#include "identity.h"

namespace cudaclean::ledger {

Header describe_this_process(const std::string& job) {
  Header header{};
  header.magic = kMagic;
  header.version = kVersion;
  header.header_bytes = header.used = sizeof header;
  header.created_ns = header.ending.seen_ns = now_ns();
  header.created_unix_ns = clock_ns(CLOCK_REALTIME);
  job.copy(header.job, sizeof header.job - 1);
  header.owner = identify_this_process();

  size_t size =
      read_start("/proc/self/cmdline", {header.command, sizeof header.command - 1}).size();
  while (size > 0 && header.command[size - 1] == '\0') --size;
  std::replace(header.command, header.command + size, '\0', ' ');
  return header;
}

Ref Writer::append(Type type, const void* record, size_t bytes, std::string_view tail) {
  const Ref ref = header().used;
  const size_t whole = (bytes + tail.size() + 7) & ~size_t{7};
  const Head head{type, static_cast<uint32_t>(whole)};
  if (ref + whole > file_.capacity() || !limit_.admits(head)) {
    set_flag(header(), kIncomplete);
    return 0;
  }
  std::memcpy(file_.base() + ref, record, bytes);
  std::copy(tail.begin(), tail.end(), reinterpret_cast<char*>(file_.base() + ref + bytes));
  at<Head>(ref) = head;
  publish(header().used, static_cast<uint32_t>(ref + whole));
  return ref;
}

Ref Writer::intern(std::string_view text) {
  text = text.substr(0, PATH_MAX);
  const auto [entry, is_new] = texts_.try_emplace(std::string(text), 0);
  if (entry->second == 0) entry->second = append(Text{}, {entry->first.c_str(), text.size() + 1});
  return entry->second;
}

}  // namespace cudaclean::ledger
