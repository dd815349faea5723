// The file is copied with read calls and never mapped: one that shrinks must not crash us.
#include "observe/ledger_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "clock.h"
#include "files.h"

namespace cudaclean {
namespace {

using namespace ledger;  // NOLINT(google-build-using-namespace): this file is about nothing else

constexpr uint32_t kWindowBytes = 256U << 10;
constexpr int kMostAttempts = 50;
constexpr std::chrono::milliseconds kRetryTime(20);

template <size_t kSize>
void terminate(char (&text)[kSize]) {
  text[kSize - 1] = '\0';
}

Header read_header(const ReadAt& read_at, const Format& format) {
  Header header{};
  const std::span bytes(reinterpret_cast<char*>(&header), sizeof header);
  if (!read_at(0, bytes.first(16)) || header.magic != format.magic)
    throw DamagedLedger(fmt::format("it is no {}", format.name));
  if (header.version != format.version) {
    throw DamagedLedger(fmt::format("it has format {}, and this cudaclean reads format {}",
                                    header.version, format.version));
  }
  if (!read_at(0, bytes)) throw DamagedLedger("it is cut short");
  if (header.used > kMaxFileBytes) throw DamagedLedger("it claims more than the 512 MiB allowed");
  if (header.header_bytes < sizeof header || header.header_bytes > header.used ||
      header.gpu_count > kMaxGpus || header.owner.pid <= 0) {
    throw DamagedLedger("its header is not valid");
  }
  terminate(header.command);
  terminate(header.job);
  terminate(header.owner.boot_id);
  for (Gpu& gpu : header.gpus) terminate(gpu.name);
  return header;
}

// Calls `visit(ref, type, bytes)` for each record, holding only a window of the file at a time.
template <class Visit>
void for_each_record(const ReadAt& read_at, const Header& header, Visit visit) {
  std::vector<char> window(std::min(kWindowBytes, header.used));
  for (Ref start = header.header_bytes; start < header.used;) {
    std::span<char> rest(window.data(), std::min<size_t>(window.size(), header.used - start));
    if (!read_at(start, rest)) throw DamagedLedger("it is cut short");
    const bool is_last = start + rest.size() == header.used;
    while (!rest.empty() && (is_last || rest.size() >= kMostRecordBytes)) {
      const auto head = copy_of<Head>(rest);
      if (head.bytes < sizeof head || head.bytes % 8 != 0 || head.bytes > kMostRecordBytes ||
          head.bytes > rest.size()) {
        throw DamagedLedger(fmt::format("the record at byte {} is not valid", start));
      }
      visit(start, head.type, rest.first(head.bytes));
      rest = rest.subspan(head.bytes);
      start += head.bytes;
    }
  }
}

RawStack read_stack(std::span<const char> bytes) {
  const auto record = copy_of<ledger::Stack>(bytes);
  bytes = bytes.subspan(sizeof record);
  RawStack stack;
  for (size_t index = 0; index < size_t{record.native_frames} + record.python_frames; ++index) {
    (index < record.native_frames ? stack.native : stack.python)
        .push_back(copy_of<ledger::Frame>(bytes));
    bytes = bytes.subspan(sizeof(ledger::Frame));
  }
  stack.interpreter_at = std::min<size_t>(record.interpreter_at, stack.native.size());
  return stack;
}

void read_history(Ledger& ledger, Ref ref, const History& history) {
  if (history.count > kHistoryBuckets || history.shift > 53)
    throw DamagedLedger("a history is not valid");
  for (LedgerGpu& gpu : ledger.gpus) {
    if (ledger.header.gpus[gpu.ordinal].history != ref) continue;
    gpu.history.clear();
    for (uint64_t at = 0; at < history.count; ++at)
      gpu.history.push_back({at << history.shift, history.buckets[at].high_bytes});
    if (const uint64_t end = history.count; end > 0)
      gpu.history.push_back({end << history.shift, history.buckets[end - 1].last_bytes});
  }
}

std::string text_in(Bytes bytes) {
  return {bytes.data(), strnlen(bytes.data(), std::min<size_t>(bytes.size(), PATH_MAX))};
}

cudaclean::Origin read_origin(Bytes bytes) {
  auto record = copy_of<ledger::Origin>(bytes);
  const auto text = [](auto& field) {
    terminate(field);
    return std::string(field);
  };
  const std::string rank = text(record.rank);
  const int number = leading_number<int>(rank);
  return {text(record.host), text(record.slurm_job), text(record.group),
          std::to_string(number) == rank ? std::optional(number) : std::nullopt,
          text_in(bytes.subspan(sizeof record))};
}

void take_record(Ledger& ledger, Ref ref, Type type, Bytes bytes) {
  switch (type) {
    case Type::kText: ledger.texts[ref] = text_in(bytes.subspan(sizeof(Text))); break;
    case Type::kModule: ledger.modules[ref] = copy_of<Module>(bytes); break;
    case Type::kFunction: ledger.functions[ref] = copy_of<Function>(bytes); break;
    case Type::kStack: ledger.raw_stacks[ref] = read_stack(bytes); break;
    case Type::kSite: ledger.sites[ref] = copy_of<Site>(bytes, offsetof(Site, floor)); break;
    case Type::kRises: ledger.rises[ref] = copy_of<Rises>(bytes); break;
    case Type::kOwnCode: ledger.own_code = copy_of<ledger::OwnCode>(bytes).text; break;
    case Type::kOrigin: ledger.origin = read_origin(bytes); break;
    case Type::kSourceLine: {
      const auto source = copy_of<SourceLine>(bytes);
      ledger.source_lines[{source.function, source.line}] = source.text;
      break;
    }
    case Type::kHistory: read_history(ledger, ref, copy_of<History>(bytes)); break;
    case Type::kContext:
      if (const auto context = copy_of<Context>(bytes); context.state != ContextState::kUnused) {
        ledger.contexts.push_back(context);
      }
      break;
    case Type::kMark:
      if (auto mark = copy_of<Mark>(bytes); mark.time_ns != 0) {
        terminate(mark.name);
        ledger.marks.push_back(mark);
      }
      break;
    default: break;
  }
}

// An allocation that is the same in two passes was live at the moment between them. So what stays
// is whole, and was all live at once; only calls made during the reading are missing.
void keep_what_stood_still(const ReadAt& read_at, const std::vector<Ref>& slots, Ledger& ledger) {
  size_t next = 0;
  size_t kept = 0;
  for_each_record(read_at, ledger.header, [&](Ref ref, Type, std::span<const char> bytes) {
    if (next == slots.size() || slots[next] != ref) return;
    const Allocation before = ledger.allocations[next++];
    const auto now = copy_of<Allocation>(bytes);
    if (std::memcmp(&before, &now, sizeof now) == 0) ledger.allocations[kept++] = before;
  });
  ledger.allocations.resize(kept);
}

// The writer may have been killed between a record and the sums; the records decide.
void add_up(Ledger& ledger) {
  Header& header = ledger.header;
  for (auto& [ref, site] : ledger.sites) {
    if (site.peak_epoch != header.peak_epoch) site.bytes_at_peak = site.live_bytes;
  }
  std::ranges::sort(ledger.allocations, {}, &Allocation::serial);
  std::ranges::sort(ledger.marks, {}, &Mark::time_ns);
  if (!ledger.complete()) return;
  for (Total& total : header.totals) total.live_bytes = total.live_count = 0;
  for (LedgerGpu& gpu : ledger.gpus) gpu.live_bytes = 0;
  for (auto& [ref, site] : ledger.sites) site.live_bytes = site.live_count = 0;
  for (const Allocation& allocation : ledger.allocations) {
    const Account account = account_of(allocation.kind);
    Total& total = header.totals[static_cast<size_t>(account)];
    total.live_bytes += allocation.bytes;
    total.peak_bytes = std::max(total.peak_bytes, total.live_bytes);
    ++total.live_count;
    if (account == Account::kDevice && allocation.gpu < ledger.gpus.size()) {
      LedgerGpu& gpu = ledger.gpus[allocation.gpu];
      gpu.live_bytes += allocation.bytes;
      gpu.peak_bytes = std::max(gpu.peak_bytes, gpu.live_bytes);
    }
    if (const auto site = ledger.sites.find(allocation.site); site != ledger.sites.end()) {
      site->second.live_bytes += allocation.bytes;
      ++site->second.live_count;
    }
  }
}

}  // namespace

std::string format_uuid(std::span<const std::byte, 16> uuid) {
  std::string text = "GPU";
  for (size_t index = 0; index < uuid.size(); ++index) {
    if (index == 0 || (index >= 4 && index <= 10 && index % 2 == 0)) text += '-';
    text += fmt::format("{:02x}", std::to_integer<int>(uuid[index]));
  }
  return text;
}

Ledger read_records(const ReadAt& read_at, const Format& format, const VisitRecord& visit) {
  Ledger ledger;
  ledger.header = read_header(read_at, format);
  for (uint32_t ordinal = 0; ordinal < ledger.header.gpu_count; ++ordinal) {
    const Gpu& gpu = ledger.header.gpus[ordinal];
    ledger.gpus.push_back({static_cast<int>(ordinal),
                           format_uuid(std::as_bytes(std::span(gpu.uuid))), gpu.name,
                           gpu.total_bytes, gpu.live_bytes, gpu.peak_bytes});
  }
  DetailLimit limit;
  for_each_record(read_at, ledger.header, [&](Ref ref, Type type, std::span<const char> bytes) {
    if (!limit.admits(copy_of<Head>(bytes))) return;
    take_record(ledger, ref, type, bytes);
    visit(ref, type, bytes);
  });
  if (limit.is_passed()) ledger.header.flags |= kIncomplete;
  return ledger;
}

Ledger read_head(const ReadAt& read_at) {
  constexpr int kFirstRecords = 8;
  Ledger ledger;
  ledger.header = read_header(read_at, kLedgerFormat);
  std::vector<char> bytes(kMostRecordBytes);
  Ref ref = ledger.header.header_bytes;
  for (int count = 0; count < kFirstRecords && ref < ledger.header.used; ++count) {
    bytes.resize(std::min(kMostRecordBytes, ledger.header.used - ref));
    if (!read_at(ref, bytes)) throw DamagedLedger("it is cut short");
    const auto head = copy_of<Head>(bytes);
    if (head.bytes > bytes.size()) throw DamagedLedger("a record is not valid");
    if (head.type == Type::kOrigin) ledger.origin = read_origin(Bytes(bytes).first(head.bytes));
    ref += head.bytes;
  }
  return ledger;
}

Ledger read_ledger(const ReadAt& read_at, bool writer_may_run) {
  const Deadline deadline(kRetryTime);
  for (int attempt = 1;; ++attempt) {
    std::vector<Allocation> allocations;
    std::vector<Ref> slots;  // where each of them lies
    Ledger ledger = read_records(read_at, kLedgerFormat, [&](Ref ref, Type type, Bytes bytes) {
      if (type != Type::kAllocation) return;
      if (const auto allocation = copy_of<Allocation>(bytes); allocation.serial != 0) {
        allocations.push_back(allocation);
        slots.push_back(ref);
      }
    });
    ledger.allocations = std::move(allocations);
    const uint64_t sequence = ledger.header.sequence;
    if (writer_may_run &&
        (sequence % 2 != 0 || read_header(read_at, kLedgerFormat).sequence != sequence)) {
      if (attempt < kMostAttempts && !deadline.passed()) continue;
      keep_what_stood_still(read_at, slots, ledger);
    }
    add_up(ledger);
    return ledger;
  }
}

}  // namespace cudaclean
