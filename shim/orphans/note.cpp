#include "orphans/note.h"

namespace cudaclean::orphans {
namespace {

// Calls `visit` on each field, in the order of the text.
void for_each_field(auto& note, auto visit) {
  [&](auto&... fields) { (visit(fields), ...); }(
      note.pid, note.start_ticks, note.roster, note.tie.starter, note.tie.role, note.tie.flags,
      note.tie.session, note.tie.group, note.gone_starter.pid, note.gone_starter.word);
}

}  // namespace

Note::Text Note::text() const {
  Text text(kName, "=");
  for_each_field(*this, [&](auto field) { text.append(static_cast<int64_t>(field), ":"); });
  return text;
}

std::optional<Note> Note::in(Words environment) {
  std::string_view text = value_in(environment, kName);
  Note note;
  bool whole = true;
  for_each_field(note, [&]<class Field>(Field& field) {
    whole = whole && !text.empty();
    field = static_cast<Field>(leading_number<int64_t>(take_until(text, ':')));
  });
  const bool known = note.tie.role != ledger::Role::kNone && note.tie.role <= ledger::Role::kChild;
  return whole && text.empty() && known ? std::optional(note) : std::nullopt;
}

}  // namespace cudaclean::orphans
