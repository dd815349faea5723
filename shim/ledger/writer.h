// Appends records to a ledger. Only under the file's lock, which also makes the room.
#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <unordered_map>

#include "ledger/file.h"
#include "ledger_format.h"

namespace cudaclean::ledger {

// A store that a reader, even after SIGKILL, sees only after all the stores before it.
template <class Value>
void publish(Value& field, Value value) {
  std::atomic_ref(field).store(value, std::memory_order_release);
}

// The header of a new ledger for this process.
Header describe_this_process(const std::string& job);

class Writer {
 public:
  Writer(const std::string& folder, const Header& initial, const char* suffix = kSuffix)
      : file_(folder, initial, suffix) {}

  File& file() { return file_; }
  Header& header() const { return file_.header(); }

  // Good until the next append.
  template <class Record>
  Record& at(Ref ref) const {
    return *reinterpret_cast<Record*>(file_.base() + ref);
  }

  // Returns 0, and marks the ledger incomplete, when there is no room.
  template <class Record>
  Ref append(const Record& record, std::string_view tail = {}) {
    return append(Record::kType, &record, sizeof record, tail);
  }

  // Equal texts share a record.
  Ref intern(std::string_view text);
  size_t text_count() const { return texts_.size(); }

  bool takes_no_more_detail() const { return limit_.is_passed(); }

  // Holds the file's lock, and lets readers tell that a change is under way.
  class Change : Pinned {
   public:
    // `room` is the most that the file may gain meanwhile.
    Change(Writer& writer, size_t room) : writer_(writer) {
      writer_.file_.lock(room);
      writer_.count_change();
    }
    ~Change() {
      writer_.count_change();
      writer_.file_.unlock();
    }

   private:
    Writer& writer_;
  };

 private:
  void count_change() const {
    publish(header().sequence, header().sequence + 1);
    std::atomic_thread_fence(std::memory_order_release);
  }
  Ref append(Type type, const void* record, size_t bytes, std::string_view tail);

  File file_;
  DetailLimit limit_;
  std::unordered_map<std::string, Ref> texts_;
};

}  // namespace cudaclean::ledger
