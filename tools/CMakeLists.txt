find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libdw REQUIRED IMPORTED_TARGET libdw libelf)

file(GLOB sources CONFIGURE_DEPENDS observe/*.cpp diagnose/*.cpp act/*.cpp render/*.cpp)
add_library(cudaclean_tools STATIC ${sources})
target_include_directories(cudaclean_tools PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cudaclean_tools PUBLIC cudaclean_common fmt::fmt nlohmann_json::nlohmann_json
  PkgConfig::libdw nvidia::cuda_headers nvidia::nvml_headers Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB commands CONFIGURE_DEPENDS commands/*.cpp)
add_executable(cudaclean ${commands})
target_link_libraries(cudaclean PRIVATE cudaclean_tools CLI11::CLI11)
set_property(SOURCE commands/main.cpp PROPERTY COMPILE_DEFINITIONS CUDACLEAN_VERSION="${PROJECT_VERSION}")
# The tools wait for the kernel, not for their own code, and -O3 doubles the time to build them.
foreach(target cudaclean_tools cudaclean)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

# One program under two names.
add_custom_command(TARGET cudaclean POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  cudaclean $<TARGET_FILE_DIR:cudaclean>/cudaclean-inspect)
