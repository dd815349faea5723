// Appends records to a ledger. Not thread-safe: its owner holds a lock.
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
  Writer(std::string folder, const Header& initial) : file_(std::move(folder), initial) {}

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

  void set_flag(Flag flag) const { std::atomic_ref(header().flags).fetch_or(flag); }

  // Tells readers that a change is under way, for as long as it lives.
  class Change : Pinned {
   public:
    explicit Change(const Writer& writer) : sequence_(writer.header().sequence) {
      publish(sequence_, sequence_ + 1);
      std::atomic_thread_fence(std::memory_order_release);
    }
    ~Change() { publish(sequence_, sequence_ + 1); }

   private:
    uint64_t& sequence_;
  };

 private:
  Ref append(Type type, const void* record, size_t bytes, std::string_view tail);

  File file_;
  std::unordered_map<std::string, Ref> texts_;
};

}  // namespace cudaclean::ledger
