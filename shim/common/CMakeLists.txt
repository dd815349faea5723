# All that the tools share with the shim. Its headers are included by their bare names.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cudaclean_common STATIC ${sources})
target_include_directories(cudaclean_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
