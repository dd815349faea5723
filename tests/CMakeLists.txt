add_subdirectory(simulator)
add_subdirectory(unit)
add_subdirectory(scenarios/programs)
add_subdirectory(bench)
