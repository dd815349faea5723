// Reads the peak back from a report or a baseline. render/diff_json.cpp writes it.
#pragma once

#include "check/json_file.h"
#include "finding/peak.h"

namespace cudaclean {

// What the files give as the role of memory that has none.
inline constexpr char kStoredDriver[] = "driver";

// From the whole file's object, or from one of its processes.
Peak read_peak(JsonFile& file, const JsonFile::Value& owner);

// The job's, or one process's. Throws at a mistake, naming the file and the line.
Peak parse_peak(std::string_view text, const std::string& name, std::optional<int> pid);

}  // namespace cudaclean
