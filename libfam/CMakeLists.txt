# SPDX-License-Identifier: MIT
# libfam.so.1, and the static parts that the tools share with it.
add_subdirectory(base)
add_subdirectory(comm)
add_subdirectory(engine)
add_subdirectory(kv)
add_subdirectory(fabric)
add_subdirectory(switch)
add_subdirectory(numa)
add_subdirectory(plan)
add_subdirectory(pool)
add_subdirectory(service)
add_subdirectory(step)
add_subdirectory(table)

add_library(fam SHARED)
target_link_libraries(fam PRIVATE fam-fabric fam-kv fam-numa fam-switch fam-table)
target_link_libraries(fam PRIVATE fam-engine fam-pool-host fam-service)
target_link_libraries(fam PRIVATE fam-comm)

set(FAM_INCLUDE_DIR "${CMAKE_CURRENT_SOURCE_DIR}/include")
set(symbols "${CMAKE_CURRENT_SOURCE_DIR}/libfam.map")
target_include_directories(fam PUBLIC "${FAM_INCLUDE_DIR}")
set_target_properties(fam PROPERTIES SOVERSION 1 LINK_DEPENDS "${symbols}")
# nodelete: mappings, and the handlers for fork and signals, outlast a dlclose().
target_link_options(fam PRIVATE "LINKER:--version-script=${symbols}" LINKER:--no-undefined-version
                    LINKER:-z,defs LINKER:-z,nodelete)

function(write_pkg_config directory prefix includedir)
  configure_file(libfam.pc.in "${directory}/libfam.pc" @ONLY)
endfunction()
write_pkg_config("${FAM_OUTPUT_DIR}/lib/pkgconfig" "${FAM_OUTPUT_DIR}" "${FAM_INCLUDE_DIR}")

# For an installation, which may be moved.
write_pkg_config("${CMAKE_BINARY_DIR}/package" [[${pcfiledir}/../..]] [[${prefix}/include]])
include(CMakePackageConfigHelpers)
write_basic_package_version_file("${CMAKE_BINARY_DIR}/package/libfam-config-version.cmake"
                                 COMPATIBILITY AnyNewerVersion)
