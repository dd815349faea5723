// Stacks as a ledger stores them.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ledger/writer.h"
#include "stacks/python.h"

namespace cudaclean::stacks {

// A stack in terms that outlive the process.
struct Described {
  struct Module {
    uint64_t hash = 0;
    ledger::Ref stored = 0;  // if the ledger has it already; the rest is then empty
    std::string path;
    ledger::Module record{};  // all but the path
  };
  struct NativeFrame {
    int module = -1;  // index into `modules`
    uint32_t position = 0;
  };
  std::vector<Module> modules;
  std::vector<NativeFrame> native;  // with Python frames, only those inside the innermost of them
  std::vector<PythonFrame> python;

  size_t most_bytes() const;  // that it can add to a ledger
};

// Stores each distinct stack and module once, and finds it again by its hash.
class Table {
 public:
  explicit Table(ledger::Writer& writer) : writer_(writer) {}
  ledger::Ref find(uint64_t hash) const;
  // The Python frames of the stored stack `outer` follow those of `stack`.
  ledger::Ref add(uint64_t hash, const Described& stack, ledger::Ref outer = 0);

 private:
  template <class Record>
  ledger::Ref intern(const Record& record, std::string_view tail = {});

  ledger::Writer& writer_;
  std::unordered_map<uint64_t, ledger::Ref> by_hash_;
  std::unordered_map<std::string, ledger::Ref> by_content_;
};

}  // namespace cudaclean::stacks
