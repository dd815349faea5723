// The files in page/ and the chart library, joined when cudaclean was built.
#pragma once

#include <string_view>

namespace cudaclean {

inline constexpr std::string_view kPlaceOfData = "{{report data}}";

// Has kPlaceOfData once.
std::string_view empty_report_page();

}  // namespace cudaclean
